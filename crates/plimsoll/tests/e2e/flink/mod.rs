//! Jobs on real Flink. The shared cluster is at [`url`]; a test that needs other settings, or kills a
//! TaskManager, starts a `testbed::flink::Cluster` of its own.

mod autoscale;
mod gateway;
mod installed;
mod kafka;
mod kept;
mod model;
mod rest;
mod run;
mod run_resumed;
mod sites;

use plimsoll_flink::{Connection, Rest};

use crate::services::FLINK;

pub fn url() -> &'static str {
    FLINK.setting("url")
}

pub fn rest(url: &str) -> Rest {
    Rest::new(&Connection { url: url.into(), ..Connection::default() }).unwrap()
}

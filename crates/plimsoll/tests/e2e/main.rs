//! Drives the real binary against real brokers. Start them with `cargo xtask services`, then run
//! `cargo test --test e2e`.

mod browser;
mod duckdb;
mod flink;
// Each test binary uses a part of the harness.
#[allow(dead_code)]
#[path = "../cli/harness.rs"]
mod harness;
mod kafka;
mod kept;
mod kills;
mod live_endings;
mod live_kafka;
mod live_page;
#[allow(dead_code)]
#[path = "../cli/autoscale/mock.rs"]
mod mock;
mod mqtt;
mod postgresql;
mod random_queries;
mod services;
mod tune_page;

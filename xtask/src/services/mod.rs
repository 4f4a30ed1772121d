//! Real brokers, PostgreSQL and Flink on loopback for the end-to-end tests, kept under `target/services`.
//!
//! `services.json` there tells the tests where they are and how to log in.

mod certificates;
mod daemon;
mod debian;
mod flink;
mod kafka;
mod mosquitto;
mod postgresql;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::{Value, json};

use self::certificates::Certificates;
use self::daemon::Daemon;
pub use self::kafka::{jars as kafka_jars, java as kafka_java};
use crate::workspace;

const LISTING: &str = "services.json";
const USER: &str = "tester";
const PASSWORD: &str = "only-on-loopback-7391";

#[derive(clap::Args)]
pub struct Options {
    #[arg(default_value = "start")]
    action: Action,
    /// All, if none is named
    services: Vec<Service>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Action {
    /// Install what is missing, and start what is not running
    Start,
    /// Stop, and keep the data and the ports
    Stop,
    Restart,
    /// Stop, and delete the data
    Reset,
}

#[derive(Clone, Copy, ValueEnum)]
enum Service {
    Kafka,
    Mosquitto,
    Postgresql,
    Flink,
}

struct Ports {
    kafka: u16,
    kafka_secure: u16,
    kafka_controller: u16,
    mosquitto: u16,
    mosquitto_secure: u16,
    postgresql: u16,
    flink: u16,
    flink_rpc: u16,
}

/// What the services share.
struct Site {
    folder: PathBuf,
    ports: Ports,
    certificates: Certificates,
}

fn folder() -> PathBuf {
    workspace::root().join("target/services")
}

/// Returns the address of the broker's open listener.
pub fn start_kafka() -> Result<String> {
    run(&Options { action: Action::Start, services: vec![Service::Kafka] })?;
    let listing: Value = serde_json::from_slice(&fs::read(folder().join(LISTING))?)?;
    Ok(format!("127.0.0.1:{}", listing["kafka"]["port"]))
}

pub fn run(options: &Options) -> Result<()> {
    let folder = folder();
    let services =
        if options.services.is_empty() { Service::value_variants() } else { &options.services[..] };
    let daemons = |service: &Service| match service {
        Service::Kafka => vec![Daemon::new("kafka", &folder)],
        Service::Mosquitto => vec![Daemon::new("mosquitto", &folder)],
        Service::Postgresql => vec![postgresql::daemon(&folder)],
        Service::Flink => flink::daemons(&folder),
    };
    if options.action != Action::Start {
        services.iter().flat_map(daemons).try_for_each(|daemon| daemon.stop())?;
    }
    match options.action {
        Action::Stop => Ok(()),
        Action::Reset => services.iter().flat_map(daemons).try_for_each(|daemon| daemon.delete_data()),
        Action::Start | Action::Restart => {
            let site = Site::prepare(&folder)?;
            for service in services.iter().filter(|service| !daemons(service).iter().all(Daemon::is_running))
            {
                match service {
                    Service::Kafka => kafka::start(&site, &daemons(service)[0])?,
                    Service::Mosquitto => mosquitto::start(&site, &daemons(service)[0])?,
                    Service::Postgresql => postgresql::start(&site)?,
                    Service::Flink => flink::start(&site)?,
                }
            }
            Ok(())
        }
    }
}

impl Site {
    fn prepare(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        debian::require(&[("openssl", "openssl")])?;
        let listing = folder.join(LISTING);
        let before = fs::read(&listing).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let site = Self {
            folder: folder.into(),
            ports: Ports::kept_or_free(&before.unwrap_or_default())?,
            certificates: Certificates::generate(&folder.join("certificates"))?,
        };
        // Tests may be reading it while one of them restarts a broker.
        let draft = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&draft, format!("{:#}\n", site.listing()?))?;
        draft.persist(&listing)?;
        Ok(site)
    }

    fn listing(&self) -> Result<Value> {
        let ports = &self.ports;
        Ok(json!({
            "xtask": env::current_exe()?,
            "host": "127.0.0.1",
            "ca_certificate": self.certificates.authority,
            "user": USER,
            "password": PASSWORD,
            "kafka": {
                "port": ports.kafka,
                "secure_port": ports.kafka_secure,
                "controller_port": ports.kafka_controller,
            },
            "mosquitto": { "port": ports.mosquitto, "secure_port": ports.mosquitto_secure },
            "postgresql": { "port": ports.postgresql },
            "flink": {
                "port": ports.flink,
                "rpc_port": ports.flink_rpc,
                "url": format!("http://127.0.0.1:{}", ports.flink),
                "home": testbed::flink::home(),
            },
        }))
    }
}

impl Ports {
    fn kept_or_free(listing: &Value) -> Result<Self> {
        // Below the range of outgoing connections, so that none takes a port while its broker is stopped.
        let mut free = (20_000 + (std::process::id() % 1000) as u16 * 10..32_768)
            .filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        let mut port = |service: &str, name: &str| {
            let kept = listing[service][name].as_u64().and_then(|port| u16::try_from(port).ok());
            kept.or_else(|| free.next()).context("no port is free")
        };
        Ok(Self {
            kafka: port("kafka", "port")?,
            kafka_secure: port("kafka", "secure_port")?,
            kafka_controller: port("kafka", "controller_port")?,
            mosquitto: port("mosquitto", "port")?,
            mosquitto_secure: port("mosquitto", "secure_port")?,
            postgresql: port("postgresql", "port")?,
            flink: port("flink", "port")?,
            flink_rpc: port("flink", "rpc_port")?,
        })
    }
}

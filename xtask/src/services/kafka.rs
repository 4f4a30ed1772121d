//! One Kafka broker in KRaft mode, with an open listener and a SASL_SSL one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::daemon::Daemon;
use super::{PASSWORD, Ports, Site, USER, debian};
use crate::process;

const VERSION: &str = "4.1.2";
const CLUSTER_ID: &str = "cGxpbXNvbGwtdGVzdHMhIQ";

pub fn start(site: &Site, daemon: &Daemon) -> Result<()> {
    debian::require(&[("java", "default-jre-headless"), ("mvn", "maven"), ("kcat", "kcat")])?;
    let (installed, jars) = (installation(), jars());
    fs::create_dir_all(&installed)?;
    let lock = fs::File::create(installed.join("lock"))?;
    lock.lock()?;
    if !jars.exists() {
        download(&installed, &jars).context("cannot fetch Kafka with Maven")?;
    }
    drop(lock);
    fs::create_dir_all(daemon.data())?;
    fs::write(daemon.config(), config(site, daemon))?;
    if !daemon.data().join("meta.properties").exists() {
        let mut format = java("warn");
        format.args(["kafka.tools.StorageTool", "format", "--cluster-id", CLUSTER_ID, "--config"]);
        process::output(format.arg(daemon.config()))?;
    }
    let mut server = java("info");
    daemon.start(server.arg("kafka.Kafka").arg(daemon.config()), "Kafka Server started", site.ports.kafka)
}

fn installation() -> PathBuf {
    testbed::downloads().join(format!("kafka-{VERSION}"))
}

/// The folder of the broker's and the clients' classes.
pub fn jars() -> PathBuf {
    installation().join("jars")
}

/// A small machine that starts quickly, with Kafka's classes.
pub fn java(log_level: &str) -> Command {
    let mut java = Command::new("java");
    java.args(["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"])
        .arg("-Dorg.slf4j.simpleLogger.showDateTime=true")
        .arg(format!("-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}"))
        .arg("-cp")
        .arg(jars().join("*"));
    java
}

fn download(folder: &Path, jars: &Path) -> Result<()> {
    eprintln!("fetching Kafka {VERSION}");
    let dependency = |group: &str, artifact: &str, version: &str| {
        format!(
            "<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>\
             <version>{version}</version></dependency>"
        )
    };
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>plimsoll</groupId>\
         <artifactId>broker</artifactId><version>0</version><dependencies>{}{}</dependencies></project>",
        dependency("org.apache.kafka", "kafka_2.13", VERSION),
        dependency("org.slf4j", "slf4j-simple", "1.7.36"),
    );
    fs::write(folder.join("pom.xml"), pom)?;
    let status = Command::new("mvn")
        .args(["--batch-mode", "--quiet", "-DoutputDirectory=fetched", "-DincludeScope=runtime"])
        .arg("org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
        .current_dir(folder)
        .status()?;
    anyhow::ensure!(status.success(), "mvn failed ({status})");
    Ok(fs::rename(folder.join("fetched"), jars)?)
}

/// Only what one node on loopback needs. A setting that differs from Kafka's default can hide a fault.
fn config(site: &Site, daemon: &Daemon) -> String {
    let Ports { kafka, kafka_secure, kafka_controller, .. } = site.ports;
    let listeners = format!("PLAINTEXT://127.0.0.1:{kafka},SASL_SSL://127.0.0.1:{kafka_secure}");
    format!(
        "process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{kafka_controller}
controller.listener.names=CONTROLLER
listeners={listeners},CONTROLLER://127.0.0.1:{kafka_controller}
advertised.listeners={listeners}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";
ssl.keystore.type=PEM
ssl.keystore.location={bundle}
log.dirs={data}
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
",
        bundle = site.certificates.server_bundle.display(),
        data = daemon.data().display(),
    )
}

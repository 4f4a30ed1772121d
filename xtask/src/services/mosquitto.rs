//! Mosquitto, with an open listener and one that wants TLS and a password.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::daemon::Daemon;
use super::{PASSWORD, Site, USER, debian};
use crate::process;

pub fn start(site: &Site, daemon: &Daemon) -> Result<()> {
    debian::require(&[("mosquitto_pub", "mosquitto-clients")])?;
    let unpacked = site.folder.join("mosquitto-package");
    let server = debian::find("mosquitto").unwrap_or(unpacked.join("usr/sbin/mosquitto"));
    let passwd = debian::find("mosquitto_passwd").unwrap_or(unpacked.join("usr/bin/mosquitto_passwd"));
    if !server.exists() {
        debian::unpack("mosquitto", &unpacked)?;
    }
    fs::create_dir_all(daemon.data())?;
    let passwords = daemon.folder.join("passwords");
    process::output(Command::new(passwd).args(["-c", "-b"]).arg(&passwords).args([USER, PASSWORD]))?;
    // `user` matters only to root, which would otherwise become a user that cannot read these files.
    let config = format!(
        "per_listener_settings true
user root
persistence true
persistence_location {data}/

listener {port} 127.0.0.1
allow_anonymous true

listener {secure_port} 127.0.0.1
allow_anonymous false
password_file {passwords}
certfile {certificate}
keyfile {key}
",
        data = daemon.data().display(),
        port = site.ports.mosquitto,
        secure_port = site.ports.mosquitto_secure,
        passwords = passwords.display(),
        certificate = site.certificates.server.display(),
        key = site.certificates.server_key.display(),
    );
    fs::write(daemon.config(), config)?;
    daemon.start(Command::new(server).arg("-c").arg(daemon.config()), " running", site.ports.mosquitto)
}

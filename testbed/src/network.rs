//! Hosts that are network namespaces, joined by a bridge. It needs root, iproute2 and socat.
//!
//! The bridge has a namespace too, so the machine's own network is not touched, and there is no route out.
//! Only relayed ports cross the border.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{Line, Owned, run, wait_for};

static NETWORKS_MADE: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Debug)]
pub struct Host {
    pub namespace: Option<String>,
    pub address: Ipv4Addr,
}

impl Host {
    /// This machine, on loopback.
    pub const LOCAL: Self = Self { namespace: None, address: Ipv4Addr::LOCALHOST };

    /// The process keeps its id as it enters the namespace.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Some(namespace) = &self.namespace else { return Command::new(program) };
        let mut command = Command::new("ip");
        command.args(["netns", "exec", namespace]).arg(program);
        command
    }
}

/// Its namespaces are deleted when it is dropped.
pub struct Network {
    /// Holds the bridge, called `bridge0`, and the far end of each host's link, called `link1`, `link2`...
    switch: String,
    hosts: Vec<String>,
    relays: Vec<Owned>,
    sockets: TempDir,
}

impl Network {
    pub fn new() -> Result<Self> {
        let switch =
            format!("plimsoll-{}-{}", std::process::id(), NETWORKS_MADE.fetch_add(1, Ordering::Relaxed));
        let sockets = tempfile::tempdir()?;
        ip(&format!("netns add {switch}")).context("network namespaces need root and iproute2")?;
        let network = Self { switch, hosts: Vec::new(), relays: Vec::new(), sockets };
        ip(&format!("-n {} link add bridge0 up type bridge", network.switch))?;
        Ok(network)
    }

    pub fn add_host(&mut self) -> Result<Host> {
        let (switch, number) = (&self.switch, u8::try_from(self.hosts.len() + 1)?);
        let (name, address) = (format!("{switch}-{number}"), Ipv4Addr::new(10, 77, 0, number));
        ip(&format!("netns add {name}"))?;
        self.hosts.push(name.clone());
        ip(&format!("-n {switch} link add link{number} type veth peer name eth0 netns {name}"))?;
        ip(&format!("-n {switch} link set link{number} master bridge0 up"))?;
        ip(&format!("-n {name} address add {address}/24 dev eth0"))?;
        ip(&format!("-n {name} link set eth0 up"))?;
        ip(&format!("-n {name} link set lo up"))?;
        Ok(Host { namespace: Some(name), address })
    }

    /// Puts a line, which can delay its frames, between the host and the bridge.
    pub fn add_line(&mut self, host: &Host) -> Result<Line> {
        let (switch, number) = (&self.switch, host.address.octets()[3]);
        let [near, far] = ["near", "far"].map(|end| format!("{end}{number}"));
        let inside = Host { namespace: Some(switch.clone()), ..Host::LOCAL };
        let line = Line::between(&inside, [&near, &far], self.sockets.path())?;
        ip(&format!("-n {switch} link add bridge{number} up type bridge"))?;
        ip(&format!("-n {switch} link set link{number} master bridge{number}"))?;
        ip(&format!("-n {switch} link set {near} master bridge{number}"))?;
        ip(&format!("-n {switch} link set {far} master bridge0"))?;
        Ok(line)
    }

    /// Makes a port on the loopback of `server` answer on that of each client, across the network.
    pub fn share(&mut self, server: &Host, port: u16, clients: &[&Host]) -> Result<()> {
        let (open, own) = (server.address, Ipv4Addr::LOCALHOST);
        for (host, from, to) in clients.iter().map(|&client| (client, own, open)).chain([(server, open, own)])
        {
            let mut socat = host.command("socat");
            socat.arg(format!("TCP-LISTEN:{port},bind={from},fork,reuseaddr,nodelay,backlog=128"));
            socat.arg(format!("TCP:{to}:{port},nodelay"));
            socat.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            self.relays.push(Owned(socat.spawn().context("cannot run socat")?));
        }
        Ok(())
    }

    /// Makes a port of `server` answer on the loopback of `client`, under the same number.
    pub fn relay(&mut self, client: &Host, server: &Host, port: u16) -> Result<()> {
        let socket = self.sockets.path().join(self.relays.len().to_string());
        let (path, address) = (socket.display(), server.address);
        let ends = [
            (server, format!("UNIX-LISTEN:{path},fork,backlog=128"), format!("TCP:{address}:{port},nodelay")),
            (
                client,
                format!("TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=128"),
                format!("UNIX-CONNECT:{path}"),
            ),
        ];
        for (host, from, to) in ends {
            let mut socat = host.command("socat");
            socat.args([from, to]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            self.relays.push(Owned(socat.spawn().context("cannot run socat")?));
            wait_for("socat", || Ok(socket.exists().then_some(())))?;
        }
        Ok(())
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.relays.clear();
        for name in self.hosts.iter().chain([&self.switch]) {
            _ = ip(&format!("netns delete {name}"));
        }
    }
}

fn ip(arguments: &str) -> Result<()> {
    run(Command::new("ip").args(arguments.split(' ')))
}

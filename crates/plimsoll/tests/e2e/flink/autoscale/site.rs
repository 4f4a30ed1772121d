//! A JobManager and two hosts, each a network namespace, with the waiting job on the first host.

use std::collections::BTreeSet;
use std::process::Command;

use plimsoll_flink::Rest;
use serde_json::{Value, json};
use testbed::flink::{self, Cluster};
use testbed::{Host, Network};

use super::traffic::Traffic;
use crate::flink::rest;
use crate::harness::Sandbox;
use crate::kafka::topic::address;
use crate::services::KAFKA;

const WAIT_MS: &str = "50";
const SLOTS_PER_PROCESS: u32 = 3;
const PROCESSES_PER_NODE: u32 = 2;

/// Whatever the autoscaler has left running is released when this is dropped.
pub struct Site {
    pub sandbox: Sandbox,
    cluster: Cluster,
    rest: Rest,
    job: String,
    _network: Network,
}

/// As Flink tells it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Footprint {
    /// Of the operator that waits.
    pub parallelism: usize,
    /// Those that have registered.
    pub processes: usize,
    /// Those on which it runs.
    pub nodes: usize,
    /// For any reason.
    pub restarts: u64,
}

impl Site {
    pub fn start(traffic: &Traffic) -> Self {
        let (sandbox, mut network) = (Sandbox::new(), Network::new().unwrap());
        let checkpoints = format!("file://{}", sandbox.path("checkpoints").display());
        let slots = SLOTS_PER_PROCESS.to_string();
        let settings = [
            ("execution.checkpointing.dir", &*checkpoints),
            ("metrics.fetcher.update-interval", "700ms"),
            ("taskmanager.memory.segment-size", "4kb"),
            ("taskmanager.numberOfTaskSlots", &slots),
        ];
        let mut cluster = Cluster::start_in(&mut network, &settings).unwrap();
        let hosts = [(); 2].map(|()| network.add_host().unwrap());
        for host in hosts.iter().chain([cluster.job_manager_host()]) {
            network.relay(host, &Host::LOCAL, KAFKA.port() as u16).unwrap();
        }
        cluster.add_task_manager(&format!("{}-first", name(&hosts[0])), &hosts[0], &[]).unwrap();
        sandbox.write("hosts.toml", provider(&cluster, &hosts));
        build_job(&sandbox);
        cluster.wait_until_ready().unwrap();

        let rest = rest(&cluster.url()).with_timeout(crate::harness::PATIENCE);
        let jar = rest.upload_jar(&sandbox.path("job.jar")).unwrap();
        let arguments = [&address(), &traffic.input.name, &traffic.output.name, WAIT_MS];
        let submitted: Value =
            rest.post(&format!("/jars/{jar}/run"), &json!({ "programArgsList": arguments })).unwrap();
        Self { job: submitted["jobid"].as_str().unwrap().into(), sandbox, cluster, rest, _network: network }
    }

    pub fn autoscale(&self, flags: &str) -> Command {
        self.sandbox.command(&format!(
            "autoscale --flink {} --provider hosts.toml --json {flags}",
            self.cluster.url()
        ))
    }

    /// Nothing while the job restarts.
    pub fn footprint(&self) -> Option<Footprint> {
        let job: Value = self.rest.get(&format!("/jobs/{}", self.job)).ok()?;
        assert_ne!(job["state"], "FAILED");
        let path = format!("/jobs/{}/vertices/{}", self.job, job["vertices"][1]["id"].as_str()?);
        let vertex: Value = self.rest.get(&path).ok()?;
        let subtasks = vertex["subtasks"].as_array()?;
        let address = |subtask: &Value| Some(subtask["endpoint"].as_str()?.split(':').next()?.to_owned());
        let footprint = Footprint {
            parallelism: subtasks.len(),
            processes: self.cluster.task_managers().ok()?.len(),
            nodes: subtasks.iter().map(address).collect::<BTreeSet<_>>().len(),
            restarts: subtasks.first()?["attempt"].as_u64()?,
        };
        subtasks.iter().all(|subtask| subtask["status"] == "RUNNING").then_some(footprint)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        _ = self.autoscale("--release").output();
    }
}

fn name(host: &Host) -> &str {
    host.namespace.as_deref().unwrap()
}

fn provider(cluster: &Cluster, hosts: &[Host; 2]) -> String {
    let [command, _] =
        hosts.each_ref().map(|host| cluster.task_manager_command(name(host), host, &[]).unwrap());
    let words = command.get_args().map(|word| word.to_str().unwrap()).skip_while(|word| *word != "java");
    let words: Vec<_> = words.map(|word| word.replace(name(&hosts[0]), "{node}")).collect();
    format!(
        "hosts = {}\nreach = ['ip', 'netns', 'exec', '{{node}}']\ntask-manager = {}\nlog-folder = {}\n\
         slots-per-process = {SLOTS_PER_PROCESS}\nprocesses-per-node = {PROCESSES_PER_NODE}\n",
        json!(hosts.each_ref().map(name)),
        json!(words),
        json!(cluster.folder()),
    )
}

fn build_job(sandbox: &Sandbox) {
    sandbox.write("WaitingJob.java", include_str!("WaitingJob.java"));
    let libraries = flink::home().join("lib/*");
    let steps: [&[&str]; 2] = [
        &[
            "javac",
            "-J-XX:TieredStopAtLevel=1",
            "-proc:none",
            "-d",
            "classes",
            "-cp",
            libraries.to_str().unwrap(),
            "WaitingJob.java",
        ],
        &["jar", "--create", "--file", "job.jar", "--main-class", "WaitingJob", "-C", "classes", "."],
    ];
    for words in steps {
        assert!(
            Command::new(words[0])
                .args(&words[1..])
                .current_dir(sandbox.path(""))
                .status()
                .unwrap()
                .success()
        );
    }
}

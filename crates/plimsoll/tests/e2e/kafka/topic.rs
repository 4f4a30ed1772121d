//! Topics, made with the admin API, and loaded and read with `kcat`.

use std::io::Write;
use std::pin::pin;
use std::process::{Command, Stdio};
use std::task::{Context, Poll, Waker};

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::harness::{PATIENCE, wait_until};
use crate::services::{KAFKA, setting, unique};

pub const BOUNDED: &str = ", 'scan.bounded.mode' = 'latest-offset'";

pub fn address() -> String {
    format!("{}:{}", setting("host"), KAFKA.port())
}

pub fn client_config() -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", address()).set("allow.auto.create.topics", "false").clone()
}

fn admin() -> AdminClient<DefaultClientContext> {
    client_config().create().unwrap()
}

fn answer<T>(request: impl Future<Output = T>) -> T {
    let (mut request, mut answer) = (pin!(request), None);
    wait_until("the broker has answered", || {
        if let Poll::Ready(ready) = request.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            answer = Some(ready);
        }
        answer.is_some()
    });
    answer.unwrap()
}

/// With its offsets, if it has any.
pub fn delete_group(group: &str) {
    let outcome = answer(admin().delete_groups(&[group], &AdminOptions::new())).unwrap().remove(0);
    assert!(matches!(outcome, Ok(_) | Err((_, RDKafkaErrorCode::GroupIdNotFound))), "{outcome:?}");
}

pub struct Topic {
    pub name: String,
}

impl Topic {
    pub fn new(partitions: i32) -> Self {
        Self::create(unique("topic"), partitions, &[])
    }

    pub fn create(name: String, partitions: i32, config: &[(&str, &str)]) -> Self {
        let new = NewTopic {
            config: config.to_vec(),
            ..NewTopic::new(&name, partitions, TopicReplication::Fixed(1))
        };
        answer(admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        Self { name }.once_it_has(partitions)
    }

    pub fn grown_to(self, partitions: i32) -> Self {
        let more = NewPartitions::new(&self.name, partitions as usize);
        answer(admin().create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.once_it_has(partitions)
    }

    fn once_it_has(self, partitions: i32) -> Self {
        let client = admin();
        wait_until("the partitions are there", || {
            let metadata = client.inner().fetch_metadata(Some(&self.name), PATIENCE).unwrap();
            metadata.topics()[0].partitions().len() == partitions as usize
        });
        self
    }

    pub fn exists(&self) -> bool {
        admin().inner().fetch_metadata(Some(&self.name), PATIENCE).unwrap().topics()[0].error().is_none()
    }

    pub fn delete(&self) {
        answer(admin().delete_topics(&[&self.name], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the topic is gone", || !self.exists());
    }

    fn first_partition_at(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, 0, offset).unwrap();
        list
    }

    /// In partition 0.
    pub fn delete_before(&self, offset: i64) {
        let before = self.first_partition_at(Offset::Offset(offset));
        let lows = answer(admin().delete_records(&before, &AdminOptions::new())).unwrap();
        assert_eq!(lows.elements()[0].offset(), Offset::Offset(offset));
    }

    /// In partition 0.
    pub fn offset_of_group(&self, group: &str) -> Offset {
        let consumer: BaseConsumer = client_config().set("group.id", group).create().unwrap();
        consumer.committed_offsets(self.first_partition_at(Offset::Invalid), PATIENCE).unwrap().elements()[0]
            .offset()
    }

    /// In partition 0.
    pub fn commit_for_group(&self, group: &str, offset: i64) {
        let consumer: BaseConsumer = client_config().set("group.id", group).create().unwrap();
        let offsets = self.first_partition_at(Offset::Offset(offset));
        wait_until("the offset is committed", || consumer.commit(&offsets, CommitMode::Sync).is_ok());
    }

    fn kcat(&self, arguments: &[&str], input: &str) -> String {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &address(), "-t", &self.name]).args(arguments);
        let mut kcat =
            kcat.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        kcat.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = kcat.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// A message for each line.
    pub fn load(&self, partition: i32, lines: &str) -> &Self {
        self.load_with(partition, &[], lines)
    }

    pub fn load_with(&self, partition: i32, flags: &[&str], lines: &str) -> &Self {
        self.kcat(&[&["-P", "-p", &partition.to_string()], flags].concat(), lines);
        self
    }

    /// The committed messages, each in kcat's `format`.
    pub fn read_as(&self, format: &str) -> Vec<String> {
        let flags = ["-C", "-e", "-X", "isolation.level=read_committed", "-X", "fetch.wait.max.ms=10", "-f"];
        self.kcat(&[&flags[..], &[&format!("{format}\n")]].concat(), "").lines().map(Into::into).collect()
    }

    pub fn read(&self) -> Vec<String> {
        self.read_as("%s")
    }

    /// A table of CSV messages. `more` options start with a comma.
    pub fn table(&self, name: &str, columns: &str, more: &str) -> String {
        format!(
            "CREATE TABLE {name} ({columns}) WITH ('connector' = 'kafka', 'topic' = '{}',
               'properties.bootstrap.servers' = '{}', 'format' = 'csv'{more});\n",
            self.name,
            address()
        )
    }

    /// A job that prints messages which are one number each.
    pub fn select_numbers(&self, more: &str) -> String {
        self.table("numbers", "n INT", more) + "SELECT n FROM numbers;"
    }
}

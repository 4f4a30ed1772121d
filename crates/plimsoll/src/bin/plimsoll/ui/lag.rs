//! The rows that a table's source holds and the job has not read. Kafka tells them; files do not.

use std::cmp::Reverse;

use plimsoll_engine::TableStatus;
use serde::{Serialize, Serializer};

use super::snapshot::PARTITIONS_SHOWN;

#[derive(Serialize)]
pub struct Lag {
    pub table: String,
    pub rows: u64,
    partition_count: usize,
    /// The name and lag of each, greatest first. The page is given only the first few.
    #[serde(serialize_with = "first_few")]
    pub partitions: Vec<(String, u64)>,
}

impl Lag {
    pub fn of(table: &TableStatus) -> Option<Self> {
        let known =
            table.partitions.iter().filter_map(|one| one.unread_rows.map(|rows| (one.name.clone(), rows)));
        let mut partitions: Vec<_> = known.collect();
        partitions.sort_by_key(|&(_, rows)| Reverse(rows));
        let rows = partitions.iter().map(|&(_, rows)| rows).reduce(u64::saturating_add)?;
        Some(Self { table: table.name.clone(), rows, partition_count: partitions.len(), partitions })
    }
}

fn first_few<S: Serializer>(partitions: &[(String, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(partitions.iter().take(PARTITIONS_SHOWN))
}

//! What a table has learned of its lags. Its partitions share it, so none of them starts from nothing, and
//! one budget holds the late rate however the rows are spread over them.

use serde::{Deserialize, Serialize};

use super::wait::Wait;
use crate::SnapshotError;
use crate::snapshot::{self, Kind};

/// It is boxed because a policy borrows it for each run of rows, which may be one row long.
#[derive(Default, Serialize, Deserialize)]
pub struct Experience(pub(super) Box<Learned>);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Learned {
    pub wait: Wait,
    /// The rows of all partitions. The wait counts its time in these.
    pub rows: u64,
    pub review_row: u64,
}

impl Experience {
    pub fn snapshot(&self) -> Vec<u8> {
        snapshot::encode(Kind::Experience, self)
    }

    pub fn restore(snapshot: &[u8]) -> Result<Self, SnapshotError> {
        snapshot::decode::<_, Self>(Kind::Experience, snapshot)
    }
}

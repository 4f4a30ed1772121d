//! What a checkpoint keeps of a table.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use plimsoll_time::{Experience, NO_WATERMARK};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::TableOrder;
use crate::error::Result;
use crate::intake::partition::SavedPartition;
use crate::source::Bookmarks;
use crate::state::KeyGroupSnapshot;

#[derive(Serialize, Deserialize)]
pub(super) struct Totals {
    pub watermark_ms: i64,
    pub rows: u64,
    pub rejected: u64,
    pub bytes: u64,
    pub first_reject: Option<String>,
    /// The times of rows stamped far ahead that the watermark has not reached.
    pub ahead: BinaryHeap<Reverse<i64>>,
}

pub(super) struct Saved {
    pub totals: Totals,
    pub partitions: BTreeMap<String, SavedPartition>,
    pub experience: Experience,
    /// For each partition that took over a policy, the first file that had it.
    pub continues: BTreeMap<String, String>,
    /// What the watermark knows of the keys, if the table names any.
    pub keys: Option<ByteBuf>,
}

impl Saved {
    /// With no part, it is that of a table that has read nothing.
    pub fn decode(part: Option<&KeyGroupSnapshot>) -> Result<Self> {
        let Some(part) = part else {
            let (first_reject, ahead, partitions, experience, continues) = Default::default();
            let totals =
                Totals { watermark_ms: NO_WATERMARK, rows: 0, rejected: 0, bytes: 0, first_reject, ahead };
            return Ok(Self { totals, partitions, experience, continues, keys: None });
        };
        let ((totals, partitions), (experience, continues, keys)): (_, (ByteBuf, _, _)) = part.decode()?;
        Ok(Self { totals, partitions, experience: Experience::restore(&experience)?, continues, keys })
    }
}

impl TableOrder {
    pub fn bookmarks(&self) -> Bookmarks {
        let dormant = self
            .dormant
            .iter()
            .filter_map(|(name, saved)| Some((name.clone(), saved.bookmark.as_ref()?.to_vec())));
        let open = self
            .partitions
            .iter()
            .filter_map(|partition| Some((partition.name.clone(), partition.bookmark()?)));
        dormant.chain(open).collect()
    }

    pub(in crate::intake) fn save(&self) -> Result<KeyGroupSnapshot> {
        let open: Vec<_> =
            self.partitions.iter().map(|partition| (&partition.name, partition.save())).collect();
        let all: BTreeMap<_, _> =
            open.iter().map(|(name, saved)| (*name, saved)).chain(&self.dormant).collect();
        let continues = self
            .partitions
            .iter()
            .filter_map(|partition| Some((&partition.name, partition.continues.as_ref()?)));
        let continues: BTreeMap<_, _> = continues.collect();
        let keys = self.keys.as_ref().map(|keys| ByteBuf::from(keys.snapshot()));
        KeyGroupSnapshot::encode(
            0,
            &((&self.totals, all), (ByteBuf::from(self.experience.snapshot()), continues, keys)),
        )
    }
}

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
use crate::state::Part;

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
}

impl Saved {
    /// With no part, it is that of a table that has read nothing.
    pub fn decode(part: Option<&Part>) -> Result<Self> {
        let fresh = || {
            let (first_reject, ahead) = Default::default();
            let totals =
                Totals { watermark_ms: NO_WATERMARK, rows: 0, rejected: 0, bytes: 0, first_reject, ahead };
            ((totals, BTreeMap::new()), None)
        };
        let ((totals, partitions), added): (_, Option<(ByteBuf, _)>) =
            part.map(Part::decode_extended).transpose()?.unwrap_or_else(fresh);
        let (experience, continues) = added.unzip();
        let experience = experience.map(|bytes| Experience::restore(&bytes)).transpose()?;
        Ok(Self {
            totals,
            partitions,
            experience: experience.unwrap_or_default(),
            continues: continues.unwrap_or_default(),
        })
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

    pub(in crate::intake) fn save(&self) -> Result<Part> {
        let open: Vec<_> =
            self.partitions.iter().map(|partition| (&partition.name, partition.save())).collect();
        let all: BTreeMap<_, _> =
            open.iter().map(|(name, saved)| (*name, saved)).chain(&self.dormant).collect();
        let continues = self
            .partitions
            .iter()
            .filter_map(|partition| Some((&partition.name, partition.continues.as_ref()?)));
        let continues: BTreeMap<_, _> = continues.collect();
        Part::encode(0, &((&self.totals, all), (ByteBuf::from(self.experience.snapshot()), continues)))
    }
}

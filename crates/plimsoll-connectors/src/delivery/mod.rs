//! What the sinks that write to a server share: their records, their guarantees, and trying again.

mod exactly_once;
mod retry;
mod spool;

use arrow::array::{Array, AsArray, RecordBatch};
use plimsoll_engine::{Context, Error, Result};

pub(crate) use self::exactly_once::{ExactlyOnce, Saved, Transactional, with_rows_kept};
pub(crate) use self::retry::{Fault, Retries, while_opening};
pub(crate) use self::spool::{Batch, Spool};
use crate::format::without_line_ending;
use crate::options::{OptionError, Options};

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub key: Option<&'a [u8]>,
    /// With none, the key is deleted.
    pub value: Option<&'a [u8]>,
}

impl Record<'_> {
    pub fn size_bytes(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }
}

/// The first column holds the values, and the second, if there is one, the keys.
pub(crate) fn records_of(batch: &RecordBatch) -> impl Iterator<Item = Record<'_>> {
    let values = batch.column(0).as_binary::<i32>();
    let keys = batch.columns().get(1).map(|keys| keys.as_binary::<i32>());
    (0..batch.num_rows()).map(move |row| Record {
        key: keys.map(|keys| without_line_ending(keys.value(row))),
        value: values.is_valid(row).then(|| without_line_ending(values.value(row))),
    })
}

#[derive(Clone, Copy)]
pub(crate) enum Guarantee {
    /// The best that the job allows.
    Best,
    AtLeastOnce,
    ExactlyOnce,
}

impl Guarantee {
    pub fn from_options(options: &Options) -> Result<Self, OptionError> {
        let choices = [
            ("exactly-once", Self::ExactlyOnce),
            ("at-least-once", Self::AtLeastOnce),
            ("none", Self::AtLeastOnce),
        ];
        Ok(options.choice("sink.delivery-guarantee", &choices)?.unwrap_or(Self::Best))
    }

    pub fn is_exactly_once(self, context: &Context, destination: &str) -> Result<bool> {
        match self {
            Self::ExactlyOnce if !context.durable => Err(Error::Connector(format!(
                "writing {destination} exactly once needs checkpoints: run with --state, \
                 or set 'sink.delivery-guarantee' = 'at-least-once'"
            ))),
            Self::ExactlyOnce | Self::Best => Ok(context.durable),
            Self::AtLeastOnce => Ok(false),
        }
    }
}

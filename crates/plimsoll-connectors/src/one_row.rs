//! The table behind `VALUES`, and behind a `SELECT` without `FROM`: one row of no columns.

use std::sync::Arc;

use arrow::datatypes::Schema;
use plimsoll_engine::source::{
    Chunk, Decoded, Nature, OpenSource, Partition, Place, Reading, Records, Source, SourceContext,
};
use plimsoll_engine::{Result, batch_of};

use crate::options::OptionError;
use crate::table::{Connector, SinkPlan, TableSpec};

const NAME: &str = "the job's own values";

pub struct OneRow;

struct Reader {
    has_given: bool,
}

impl Connector for OneRow {
    fn options(&self) -> &'static [&'static str] {
        &[]
    }

    fn source(&self, _: &TableSpec, _: &[usize], _: &[&str]) -> Result<Arc<dyn Source>, OptionError> {
        Ok(Arc::new(Self))
    }

    fn sink(&self, _table: &TableSpec) -> Result<SinkPlan, OptionError> {
        Err(OptionError::new("connector", format!("{NAME} cannot be written to")))
    }
}

impl Source for OneRow {
    fn describe(&self) -> String {
        NAME.into()
    }

    fn nature(&self) -> Nature {
        Nature::Recorded
    }

    fn open(&self, context: SourceContext) -> Result<Box<dyn OpenSource>> {
        Ok(Box::new(Reader { has_given: context.bookmarks.get(NAME) == Some(&self.bookmark(1)) }))
    }
}

impl OpenSource for Reader {
    fn discover(&mut self) -> Result<Vec<Box<dyn Partition>>> {
        Ok(vec![Box::new(Self { ..*self })])
    }
}

impl Partition for Reader {
    fn name(&self) -> String {
        NAME.into()
    }

    fn read(&mut self, _wanted_bytes: usize) -> Result<Reading> {
        Ok(if std::mem::replace(&mut self.has_given, true) {
            Reading::End
        } else {
            Reading::Chunk(Box::new(OneRow))
        })
    }
}

impl Chunk for OneRow {
    fn size_bytes(&self) -> usize {
        0
    }

    fn decode(self: Box<Self>) -> Result<Decoded> {
        let batch = batch_of(Arc::new(Schema::empty()), Vec::new(), 1)?;
        Ok(Decoded { batch, rejects: Vec::new(), records: Arc::new(Self) })
    }
}

impl Records for OneRow {
    fn text(&self, _record: usize) -> &[u8] {
        &[]
    }

    fn place(&self, _record: usize) -> Place {
        Place { input: NAME.into(), unit: "row", number: 1 }
    }

    fn bookmark(&self, record: usize) -> Vec<u8> {
        vec![record as u8]
    }
}

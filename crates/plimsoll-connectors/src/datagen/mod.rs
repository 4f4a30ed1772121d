//! The `datagen` connector: made-up rows, at a set pace.
//!
//! A row depends only on its number and on when the job first started, so a resume makes the same rows again.

mod values;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::{RecordBatch, StructArray};
use arrow::datatypes::{Schema, SchemaRef};
use plimsoll_engine::clock::now_ms;
use plimsoll_engine::source::{
    Chunk, Decoded, Nature, OpenSource, Partition, Place, Reading, Records, Source, SourceContext,
};
use plimsoll_engine::{IoContext, Result, batch_of};

use self::values::{Draw, Values};
use crate::format::json_renderer;
use crate::options::OptionError;
use crate::table::{Connector, SinkPlan, TableSpec};
use crate::text::TimeStyle;

const NAME: &str = "generated rows";
const RATE: &str = "rows-per-second";
const DEFAULT_RATE: usize = 10_000;
/// How often the job looks for rows that have become due.
const TICK: Duration = Duration::from_millis(10);

pub(crate) struct Datagen;

struct Recipe {
    schema: SchemaRef,
    columns: Vec<Values>,
    rows: Option<u64>,
    rows_per_second: u64,
    is_paced: bool,
    row_bytes: usize,
}

/// The rows from a number on.
#[derive(Clone)]
struct Cursor {
    recipe: Arc<Recipe>,
    /// The time of the first row, which is also the seed.
    start_ms: i64,
    next: u64,
}

impl Connector for Datagen {
    fn options(&self) -> &'static [&'static str] {
        &[RATE, "number-of-rows", "fields."]
    }

    fn source(
        &self,
        table: &TableSpec,
        wanted: &[usize],
        _: &[&str],
    ) -> Result<Arc<dyn Source>, OptionError> {
        let (options, all) = (&table.options, Values::of_table(table)?);
        let (stated_rate, stated_rows) = (options.count(RATE)?, options.count("number-of-rows")?);
        if stated_rate == Some(0) {
            return Err(OptionError::new(RATE, format!("'{RATE}' must be at least 1")));
        }
        let rows = all.iter().filter_map(Values::count).chain(stated_rows.map(|rows| rows as u64)).min();
        let columns = Vec::from_iter(wanted.iter().map(|&index| all[index].clone()));
        let recipe = Recipe {
            schema: Arc::new(Schema::new(Vec::from_iter(
                wanted.iter().map(|&index| table.columns[index].as_ref().clone().with_nullable(true)),
            ))),
            rows,
            rows_per_second: stated_rate.unwrap_or(DEFAULT_RATE) as u64,
            is_paced: rows.is_none() || stated_rate.is_some(),
            row_bytes: columns.iter().map(Values::bytes).sum::<usize>().max(8),
            columns,
        };
        Ok(Arc::new(Cursor { recipe: recipe.into(), start_ms: now_ms(), next: 0 }))
    }

    fn sink(&self, table: &TableSpec) -> Result<SinkPlan, OptionError> {
        Err(OptionError::new("connector", format!("table {} can be read but not written", table.name)))
    }
}

impl Cursor {
    fn bookmark(&self, ahead: u64) -> Vec<u8> {
        [self.start_ms.to_le_bytes(), (self.next + ahead).to_le_bytes()].concat()
    }
}

impl Source for Cursor {
    fn describe(&self) -> String {
        NAME.into()
    }

    fn nature(&self) -> Nature {
        match (self.recipe.rows, self.recipe.is_paced) {
            (None, _) => Nature::Live,
            (_, true) => Nature::Piped,
            (_, false) => Nature::Recorded,
        }
    }

    fn open(&self, context: SourceContext) -> Result<Box<dyn OpenSource>> {
        let mut cursor = self.clone();
        if let Some(&[start_ms, next]) = context.bookmarks.get(NAME).map(|bookmark| bookmark.as_chunks().0) {
            (cursor.start_ms, cursor.next) = (i64::from_le_bytes(start_ms), u64::from_le_bytes(next));
        }
        let pace = Arc::new((Instant::now(), cursor.next));
        if self.recipe.is_paced {
            let pace = Arc::downgrade(&pace);
            let tick = move || {
                while pace.strong_count() > 0 {
                    std::thread::sleep(TICK);
                    context.control.wake();
                }
            };
            std::thread::Builder::new().spawn(tick).doing("pace", NAME)?;
        }
        Ok(Box::new(Generator { cursor, pace }))
    }
}

#[derive(Clone)]
struct Generator {
    cursor: Cursor,
    /// When this run began, and at which row.
    pace: Arc<(Instant, u64)>,
}

impl OpenSource for Generator {
    fn discover(&mut self) -> Result<Vec<Box<dyn Partition>>> {
        Ok(vec![Box::new(self.clone())])
    }
}

impl Partition for Generator {
    fn name(&self) -> String {
        NAME.into()
    }

    fn first_bookmark(&self) -> Option<Vec<u8>> {
        Some(self.cursor.bookmark(0))
    }

    fn read(&mut self, wanted_bytes: usize) -> Result<Reading> {
        let (Cursor { recipe, next, .. }, (began, first)) = (&self.cursor, *self.pace);
        let end = recipe.rows.unwrap_or(u64::MAX);
        let made = (began.elapsed().as_secs_f64() * recipe.rows_per_second as f64) as u64;
        let due = if recipe.is_paced { first.saturating_add(made).saturating_add(1).min(end) } else { end };
        Ok(match due.saturating_sub(*next).min((wanted_bytes / recipe.row_bytes).max(1) as u64) {
            0 if *next >= end => Reading::End,
            0 => Reading::Silent,
            rows => {
                let from = self.cursor.clone();
                self.cursor.next += rows;
                Reading::Chunk(Box::new(Due { from, rows }))
            }
        })
    }
}

struct Due {
    from: Cursor,
    rows: u64,
}

impl Chunk for Due {
    fn size_bytes(&self) -> usize {
        self.rows as usize * self.from.recipe.row_bytes
    }

    fn decode(self: Box<Self>) -> Result<Decoded> {
        let Cursor { ref recipe, start_ms, next } = self.from;
        let draws = Vec::from_iter((next..next + self.rows).map(|row| Draw {
            row,
            bits: row.wrapping_add(start_ms.cast_unsigned().rotate_left(32)),
            time_ms: start_ms + (u128::from(row) * 1000 / u128::from(recipe.rows_per_second)) as i64,
        }));
        let columns = recipe.columns.iter().map(|values| values.column(&draws)).collect::<Result<_, _>>()?;
        let batch = batch_of(recipe.schema.clone(), columns, draws.len())?;
        let records = Arc::new(Made { from: self.from, batch: batch.clone(), texts: OnceLock::new() });
        Ok(Decoded { batch, rejects: Vec::new(), records })
    }
}

struct Made {
    from: Cursor,
    batch: RecordBatch,
    /// The rows as JSON, once one of them is to be logged.
    texts: OnceLock<Vec<Vec<u8>>>,
}

impl Records for Made {
    fn text(&self, record: usize) -> &[u8] {
        let texts = self.texts.get_or_init(|| {
            let rows = StructArray::from(self.batch.clone());
            let (render, mut texts) =
                (json_renderer(&rows, TimeStyle::Sql), vec![Vec::new(); self.batch.num_rows()]);
            texts.iter_mut().enumerate().for_each(|(row, text)| render(row, text));
            texts
        });
        &texts[record]
    }

    fn place(&self, record: usize) -> Place {
        Place { input: NAME.into(), unit: "row", number: self.from.next + record as u64 + 1 }
    }

    fn bookmark(&self, record: usize) -> Vec<u8> {
        self.from.bookmark(record as u64)
    }
}

//! Aggregates over windows of event time.
//!
//! A row updates one *pane*, however many windows it is in. A window closes when the watermark reaches
//! its end, and its panes are then merged.

mod assign;
mod closed;
mod front;
mod grid;
mod pane;
mod table;

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMillisecondArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use plimsoll_time::NO_WATERMARK;

pub use self::assign::AssignWindows;
use self::closed::{Closed, take_rows};
pub use self::grid::Windows;
use self::pane::Pane;
use self::table::GroupTable;
use super::aggregate::{Accumulators, Aggregate, Argument};
use crate::aside::{Verdict, format_time};
use crate::error::Result;
use crate::flow::{Flow, Mark, Rows};
use crate::keys::{KEY_GROUPS, Keys};
use crate::operator::{Blueprint, Context, Guess, Identity, Kind, Operator};
use crate::state::{Part, Signature};
use crate::zone::Zone;

/// Its output is the keys, the aggregates, and the window's start, end and time.
#[derive(Clone)]
pub struct WindowAggregate {
    pub windows: Windows,
    /// The windows lie on its clocks.
    pub zone: Zone,
    pub time_column: usize,
    pub keys: Vec<usize>,
    pub aggregates: Vec<Aggregate>,
    pub input: SchemaRef,
    pub schema: SchemaRef,
    pub signature: Signature,
}

impl Blueprint for WindowAggregate {
    fn name(&self) -> String {
        "window".into()
    }

    fn kind(&self) -> Kind {
        if self.keys.is_empty() { Kind::Serial } else { Kind::Keyed(self.keys.clone()) }
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn copies(&self, column: usize) -> Option<usize> {
        self.keys.get(column).copied()
    }

    fn signature(&self) -> Option<Signature> {
        Some(self.signature.clone())
    }

    fn guess(&self) -> Guess {
        Guess::new(15.0 + 5.0 * self.aggregates.len() as f64, 0.05)
    }

    fn create(&self, context: &Context, saved: Vec<Part>) -> Result<Box<dyn Operator>> {
        let accumulators = Accumulators::new(&self.aggregates, &self.input, false);
        let mut panes = Panes::new();
        for part in saved {
            for (start, mut table) in part.decode::<Vec<(i64, Box<GroupTable>)>>()? {
                table.restore(&accumulators)?;
                panes.entry(start).or_default().settled(&accumulators)[part.group] = Some(table);
            }
        }
        Ok(Box::new(Windower {
            plan: self.clone(),
            identity: context.identity.clone(),
            accumulators,
            panes,
            rows_per_flow: context.rows_per_flow,
            current: None,
        }))
    }
}

/// The start, end and time of the windows that end at `ends`, typed as the last three of `schema`.
fn bound_columns(windows: Windows, zone: Zone, ends: &[i64], schema: &Schema) -> [ArrayRef; 3] {
    let column = |from_last: usize, of_end: &dyn Fn(i64) -> i64| -> ArrayRef {
        let mut values = Vec::with_capacity(ends.len());
        ends.chunk_by(|a, b| a == b).for_each(|run| values.resize(values.len() + run.len(), of_end(run[0])));
        let data_type = schema.field(schema.fields().len() - from_last).data_type().clone();
        Arc::new(TimestampMillisecondArray::from(values).with_data_type(data_type))
    };
    [column(3, &|end| windows.start(end)), column(2, &|end| end), column(1, &|end| zone.passing_ms(end) - 1)]
}

fn wall_times(rows: &Rows, column: usize, zone: Zone) -> ScalarBuffer<i64> {
    let times = rows.times(column);
    if zone == Zone::Utc { times.clone() } else { times.iter().map(|&time| zone.wall_ms(time)).collect() }
}

/// By their start.
type Panes = BTreeMap<i64, Pane>;

struct Windower {
    plan: WindowAggregate,
    identity: Identity,
    accumulators: Accumulators,
    panes: Panes,
    rows_per_flow: usize,
    current: Option<Current>,
}

/// A flow that has not been answered in full.
struct Current {
    flow: Flow,
    input: Input,
    steps: Arc<[Mark]>,
    next_mark: usize,
    next_row: usize,
    /// Every window that ends before this has closed.
    open_end: i64,
    /// The least watermark that may close another.
    closes_ms: i64,
    /// A window that has given some of its rows.
    leaving: Option<Closed>,
}

/// The rows of one flow, made ready.
struct Input {
    keys: Keys,
    /// On the zone's clocks.
    times: ScalarBuffer<i64>,
    arguments: Vec<Argument>,
    rows: Rows,
}

impl Windower {
    /// The first end after `watermark_ms`, whether or not a row is in that window.
    fn next_end(&self, watermark_ms: i64) -> i64 {
        // The arithmetic needs room on both sides, and no event time is anywhere near these.
        self.plan
            .windows
            .first_end(self.plan.zone.floor_ms(watermark_ms.clamp(NO_WATERMARK / 2, i64::MAX / 2)))
    }

    /// Adds the rows before `until` that are still to be added.
    fn add(&mut self, current: &mut Current, until: usize) -> Result<()> {
        let Current { flow, input, open_end, next_row, .. } = current;
        let (windows, times, open_end) = (self.plan.windows, &input.times, *open_end);
        while *next_row < until {
            let row = *next_row;
            let span = windows.pane(times[row]);
            let run = row..row + times[row..until].iter().take_while(|time| span.contains(time)).count();
            *next_row = run.end;
            let (first_end, last_end) = (windows.first_end(span.start), windows.last_end(span.start));
            if first_end > last_end {
                continue;
            }
            if first_end < open_end {
                for late in run.clone() {
                    let (time, end) = (
                        format_time(input.rows.times(self.plan.time_column)[late]),
                        format_time(self.plan.zone.passing_ms(last_end.min(open_end - windows.step()))),
                    );
                    let rest = if last_end < open_end { "" } else { "; it counts in its later windows" };
                    let reason =
                        format!("its time is {time}, and its window that ends at {end} has closed{rest}");
                    flow.set_aside(late, Verdict::Late, &self.identity, reason)?;
                }
            }
            if last_end >= open_end {
                self.panes.entry(span.start).or_default().add(input, run, &self.accumulators);
            }
        }
        Ok(())
    }

    /// Closes the first window that has rows and ends from `open_end` to before `next_end`. Returns its end too.
    fn close(&mut self, open_end: i64, next_end: i64) -> Option<(i64, Pane)> {
        let (windows, shape, &oldest) = (self.plan.windows, &self.accumulators, self.panes.keys().next()?);
        let end = Some(windows.first_end(oldest).max(open_end)).filter(|&end| end < next_end)?;
        let spent = self.panes.first_entry().filter(|_| windows.last_end(oldest) == end);
        let mut totals = spent.map(|pane| pane.remove()).unwrap_or_default();
        for (_, pane) in self.panes.range_mut(..end) {
            for (total, table) in totals.settled(shape).iter_mut().zip(pane.settled(shape)) {
                if let Some(table) = table {
                    total.get_or_insert_default().absorb(table, shape);
                }
            }
        }
        while let Some(spent) = self.panes.first_entry().filter(|pane| windows.last_end(*pane.key()) <= end) {
            spent.remove();
        }
        Some((end, totals))
    }

    /// Goes on through the flow until a window closes.
    fn next_closed(&mut self, current: &mut Current) -> Result<Option<Closed>> {
        while let Some(&Mark { position, watermark_ms, .. }) = current.steps.get(current.next_mark) {
            if watermark_ms >= current.closes_ms {
                self.add(current, current.input.rows.positions.partition_point(|&other| other <= position))?;
                let next_end = self.next_end(watermark_ms);
                if let Some((end, totals)) = self.close(current.open_end, next_end) {
                    current.open_end = end + self.plan.windows.step();
                    return Ok(Some(Closed::new(end, position, totals, &self.accumulators)));
                }
                (current.open_end, current.closes_ms) = (next_end, self.plan.zone.passing_ms(next_end));
            }
            current.next_mark += 1;
        }
        self.add(current, current.input.rows.len()).map(|()| None)
    }

    fn answer(&mut self, mut current: Current) -> Result<Flow> {
        let mut closed = Vec::from_iter(current.leaving.take());
        let mut rows_due: usize = closed.iter().map(Closed::rows_left).sum();
        while rows_due <= self.rows_per_flow
            && let Some(window) = self.next_closed(&mut current)?
        {
            rows_due += closed.push_mut(window).rows_left();
        }
        let ranked_by = current.input.rows.ranks.is_some().then_some(&self.identity);
        let rows = take_rows(&mut closed, self.rows_per_flow, &self.plan, ranked_by)?;
        let Some(leaving) = closed.pop_if(|window| window.rows_left() > 0) else {
            return Ok(current.flow.derived(rows));
        };
        let part = current.flow.part_before(leaving.position, rows);
        self.current = Some(Current { leaving: Some(leaving), ..current });
        Ok(part)
    }
}

impl Operator for Windower {
    fn process(&mut self, flow: Flow) -> Result<Flow> {
        let rows = flow.rows.clone();
        let input = Input {
            keys: Keys::of(&rows.batch, &self.plan.keys)?,
            times: wall_times(&rows, self.plan.time_column, self.plan.zone),
            arguments: self.accumulators.arguments(&rows.batch)?,
            rows,
        };
        let (open_end, steps) = (self.next_end(flow.marks.before_ms), flow.marks.steps.clone());
        let closes_ms = self.plan.zone.passing_ms(open_end);
        self.answer(Current {
            flow,
            input,
            steps,
            next_mark: 0,
            next_row: 0,
            open_end,
            closes_ms,
            leaving: None,
        })
    }

    fn has_more(&self) -> bool {
        self.current.is_some()
    }

    fn more(&mut self) -> Result<Option<Flow>> {
        self.current.take().map(|current| self.answer(current)).transpose()
    }

    fn save(&mut self) -> Result<Vec<Part>> {
        let panes = self.panes.iter_mut().map(|(start, pane)| (start, &*pane.settled(&self.accumulators)));
        let panes: Vec<_> = panes.collect();
        let parts = (0..KEY_GROUPS).filter_map(|group| {
            let tables = panes.iter().filter_map(|(start, tables)| Some((start, tables[group].as_ref()?)));
            let tables: Vec<_> = tables.collect();
            (!tables.is_empty()).then(|| Part::encode(group, &tables))
        });
        parts.collect()
    }

    fn hand_over(&mut self, groups: Range<usize>) -> Option<Box<dyn Any + Send>> {
        let mut moved = Panes::new();
        self.panes.retain(|&start, pane| {
            pane.move_to(moved.entry(start).or_default(), groups.clone(), &self.accumulators);
            !pane.is_empty()
        });
        moved.retain(|_, pane| !pane.is_empty());
        Some(Box::new(moved))
    }

    fn adopt(&mut self, groups: Box<dyn Any + Send>) {
        for (start, mut moved) in groups.downcast::<Panes>().into_iter().flat_map(|panes| *panes) {
            moved.move_to(self.panes.entry(start).or_default(), 0..KEY_GROUPS, &self.accumulators);
        }
    }
}

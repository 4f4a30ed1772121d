//! Makes a column the event time where it was none: the clock, or any time of an input that ends.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimeUnit, TimestampMillisecondType};
use arrow::error::ArrowError;
use plimsoll_engine::EVENT_TIME_RANGE_MS;
use sqlparser::tokenizer::Span;

use super::{Operation, Plan, Relation};
use crate::column::{Column, Role, TimeLoss};
use crate::scalar::BoundExpr;
use crate::scalar::cast::cast_plain;

fn without_times(input: &Relation, step: &'static str) -> Vec<Column> {
    let loss = TimeLoss { step, advice: "use the event time before that step", span: Span::empty() };
    input.columns.iter().map(|column| Column { role: column.role.lost(loss), ..column.clone() }).collect()
}

impl Plan {
    /// The same rows under a watermark that is the clock. `column` gets the time at which each comes here.
    pub fn on_the_clock(&mut self, input: &Relation, column: usize) -> Relation {
        let mut columns = without_times(input, "a step in processing time");
        let clock = Column { role: Role::EventTime, ..input.columns[column].clone() };
        let timed = self.add(Operation::ClockWatermark, &[input], [&columns[..], &[clock]].concat());
        columns[column] = timed.columns[columns.len()].clone();
        self.calc(&timed, None, columns)
    }

    /// Whether a step's watermark is the clock, so that its event times are processing times.
    pub fn is_on_the_clock(&self, step: usize) -> bool {
        self.steps_behind(step).iter().any(|step| matches!(step.operation, Operation::ClockWatermark))
    }

    /// The same rows with no watermark before their end. One that has no time in `column` is rejected.
    pub fn held_to_the_end(&mut self, input: &Relation, column: usize) -> Result<Relation, String> {
        let mut columns = without_times(input, "a step in another time");
        let held = self.add(Operation::HoldWatermark, &[input], columns.clone());
        let time = usable_time(in_milliseconds(columns[column].value.clone())?);
        (columns[column].value, columns[column].role) = (time, Role::EventTime);
        Ok(self.calc(&held, None, columns))
    }
}

pub(crate) fn in_milliseconds(time: BoundExpr) -> Result<BoundExpr, String> {
    let zone = if let DataType::Timestamp(_, zone) = &time.data_type { zone.clone() } else { None };
    cast_plain(time, &DataType::Timestamp(TimeUnit::Millisecond, zone))
}

/// Rejects a row whose time no window could hold.
pub(crate) fn usable_time(time: BoundExpr) -> BoundExpr {
    let (data_type, text) = (time.data_type.clone(), time.text.clone());
    let checked = BoundExpr::kernel("USABLE TIME", &[time], data_type, |args| {
        let mut times = args[0].as_primitive::<TimestampMillisecondType>().iter();
        match times.all(|time| time.is_some_and(|ms| EVENT_TIME_RANGE_MS.contains(&ms))) {
            true => Ok(Arc::clone(&args[0])),
            false => Err(ArrowError::ComputeError("the time is NULL, or outside the years 0 to 9999".into())),
        }
    });
    checked.described_as(text)
}

//! The built-in operators.

mod aggregate;
mod calc;
mod changes;
mod group;
mod join;
mod keyed;
mod latest;
mod limit;
mod output;
mod over;
mod pattern;
mod rank;
mod session;
mod sort;
mod union;
mod window;

pub use aggregate::{Aggregate, Function};
pub use calc::{Calc, Expression, Projection, WatermarkColumn};
pub use changes::Changes;
pub use group::{GroupAggregate, Pace};
pub use join::{Join, JoinInput, Lookup, Pack, Reach, TemporalJoin};
pub use keyed::{Keyed, Logic, Placing};
pub use latest::{Latest, Showing};
pub use limit::Limit;
pub use output::{Output, RemovedSinks, Sink, Writer};
pub use over::{Frame, Over};
pub use pattern::{Navigation, Pattern, PatternVariable, Scope, Skip, Terms};
pub use rank::{Release, TopN};
pub use session::Sessions;
pub use sort::{DEFAULT_SORT_MEMORY_BYTES, Sort};
pub use union::Union;
pub use window::{AssignWindows, WindowAggregate, Windows};

use arrow::array::{AsArray, RecordBatch};

use crate::error::Result;
use crate::flow::Flow;
use crate::operator::Operator;

/// A replica that is no more than a function of each flow.
pub struct PerFlow<F>(pub F);

impl<F: FnMut(Flow) -> Result<Flow> + Send> Operator for PerFlow<F> {
    fn process(&mut self, flow: Flow) -> Result<Flow> {
        self.0(flow)
    }
}

/// Values on which a condition failed, and why. They come from several rows, so no one record is to blame.
type Faults = Vec<(RecordBatch, String)>;

/// Whether each row passes. One on which the condition fails does not, and is added to `faults`.
fn holds(condition: &dyn Expression, rows: &RecordBatch, faults: &mut Faults) -> Vec<bool> {
    match condition.evaluate(rows) {
        Ok(values) => values.as_boolean().iter().map(|value| value == Some(true)).collect(),
        Err(why) if rows.num_rows() == 1 => {
            faults.push((rows.clone(), why));
            vec![false]
        }
        Err(_) => {
            (0..rows.num_rows()).flat_map(|row| holds(condition, &rows.slice(row, 1), faults)).collect()
        }
    }
}

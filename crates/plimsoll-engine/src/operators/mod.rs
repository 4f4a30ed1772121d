//! The built-in operators.

pub(crate) mod aggregate;
mod analytic;
mod calc;
mod changes;
mod corrected;
pub(crate) mod group;
pub(crate) mod join;
mod key_sort;
pub(crate) mod keyed;
mod latest;
mod limit;
mod output;
pub(crate) mod over;
pub(crate) mod pattern;
mod processing_time;
mod rank;
pub(crate) mod session;
mod sort;
mod stamps;
mod union;
mod unnest;
pub(crate) mod window;

pub use aggregate::{Aggregate, Function};
pub use analytic::{Analytic, AnalyticFunctions, FrameBounds, FrameUnit, Numbering, Trigger};
pub use calc::{Calc, Expression, Projection, WatermarkColumn};
pub use changes::Changes;
pub use corrected::{CorrectedRanking, CorrectedSessions, CorrectedWindows, DelayWatermark};
pub use group::{GroupAggregate, Pace};
pub(crate) use join::all_present;
pub use join::{Join, JoinBounds, JoinInput, OuterJoin, Pack, TemporalJoin};
pub use key_sort::KeySort;
pub use keyed::{BuiltIn, ByKeyTime, KeyTime, Keyed, KeyedConfig, Logic};
pub use latest::{Latest, Showing};
pub use limit::Limit;
pub use output::{Output, RemovedSinks, Sink, Writer};
pub use over::{Frame, Over};
pub use pattern::{Navigation, Pattern, PatternVariable, Recognizer, Scope, Skip, Terms};
pub use processing_time::ProcessingTime;
pub use rank::{Release, TopN};
pub use session::Sessions;
pub use sort::{DEFAULT_SORT_MEMORY_BYTES, Sort};
pub use stamps::Stamps;
pub use union::Union;
pub use unnest::Unnest;
pub use window::overlapping::Overlapping;
pub use window::{AssignWindows, Tumbling, WindowAggregate, Windows};

use arrow::array::{AsArray, RecordBatch};

use crate::error::Result;
use crate::flow::StreamBatch;
use crate::operator::{Context, Operator};
use crate::state::KeyGroupSnapshot;

macro_rules! built_in {
    ($($logic:ty),*) => {$(
        impl BuiltIn for $logic {
            fn replica(
                &self,
                config: KeyedConfig,
                context: &Context,
                saved: &[KeyGroupSnapshot],
            ) -> Result<Box<dyn Operator>> {
                Ok(Box::new(keyed::Replica::new(self.clone(), config, context, saved)?))
            }
        }
    )*};
}

built_in!(GroupAggregate, Join, Latest, Over, Recognizer, Sessions, TemporalJoin, TopN);
built_in!(ByKeyTime<Over>, ByKeyTime<Recognizer>, ByKeyTime<Sessions>, ByKeyTime<TopN>);
built_in!(ByKeyTime<Join>, ByKeyTime<TemporalJoin>, ByKeyTime<KeySort>);
built_in!(ByKeyTime<Overlapping>, ByKeyTime<Tumbling>);
built_in!(Analytic, OuterJoin, Stamps);
built_in!(CorrectedRanking, CorrectedSessions, CorrectedWindows);

/// A replica that is no more than a function of each flow.
pub struct PerFlow<F>(pub F);

impl<F: FnMut(StreamBatch) -> Result<StreamBatch> + Send> Operator for PerFlow<F> {
    fn process(&mut self, flow: StreamBatch) -> Result<StreamBatch> {
        self.0(flow)
    }
}

/// Values on which a condition failed, and why. They come from several rows, so no one record is to blame.
pub(crate) type Faults = Vec<(RecordBatch, String)>;

/// Whether each row passes. One on which the condition fails does not, and is added to `faults`.
pub(crate) fn holds(condition: &dyn Expression, rows: &RecordBatch, faults: &mut Faults) -> Vec<bool> {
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

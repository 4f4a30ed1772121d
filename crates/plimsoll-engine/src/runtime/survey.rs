//! The first pass of an exact run, which notes for each table the earliest time still to come.

use super::Options;
use super::launch::Launch;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::intake::Foresight;
use crate::source::Nature;
use crate::status::{Outcome, Status};
use crate::tuning::Tuning;

/// It gives nothing if it was stopped.
pub(super) fn survey(
    graph: &Graph,
    options: &Options,
    control: &Control,
) -> Result<Option<Vec<Option<Foresight>>>> {
    // It has no store, but a source may keep in its folder what both passes must agree on.
    let options =
        Options { checkpoint_interval: None, is_trial: true, tuning: Tuning::Auto, ..options.clone() };
    let mut foresight = Vec::new();
    for table in &graph.tables {
        foresight.push(match table.source.nature() {
            _ if table.event_time.is_none() => None,
            Nature::Piped => Some(Foresight::Knowing(Vec::new())),
            Nature::Live => {
                let source = table.source.describe();
                return Err(Error::Connector(format!(
                    "an exact run needs an input that ends, and {source} does not"
                )));
            }
            Nature::Recorded => {
                let mut launch = Launch::fresh(
                    Graph { tables: vec![table.clone()], ..Graph::default() },
                    &options,
                    control,
                );
                launch.foresight = vec![Some(Foresight::Surveying(Vec::new()))];
                control.update(|status| status.is_surveying = true);
                let (outcome, mut sequencer) = launch.run();
                control.update(|status| {
                    *status = Status { resumed_from: status.resumed_from, ..Status::default() }
                });
                match outcome {
                    Ok(Outcome::Interrupted) => return Ok(None),
                    // The second pass meets the same bad rows, and logs them before it fails.
                    Ok(_) | Err(Error::Rejected(_)) => {}
                    Err(failure) => return Err(failure),
                }
                let surveyed = sequencer.as_mut().and_then(|sequencer| sequencer.tables[0].foresight.take());
                Some(surveyed.map_or(Foresight::Knowing(Vec::new()), Foresight::into_knowledge))
            }
        });
    }
    Ok(Some(foresight))
}

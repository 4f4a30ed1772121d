//! Turns the snapshots of format 1 into those of today. No other code knows that format.
//!
//! Format 1 saved each key's state whole, with serde. Here it is read into the shapes that it had, put into a
//! store as the operator would have, and saved from there.

mod keyed;
mod totals;
mod windows;

use std::any::Any;

use plimsoll_time::Experience;
use serde::Serialize;
use serde_bytes::ByteBuf;

use crate::custom::Stateful;
use crate::error::Result;
use crate::graph::Graph;
use crate::operators::{
    GroupAggregate, Join, Latest, Limit, Over, Recognizer, Sessions, TemporalJoin, TopN, WindowAggregate,
};
use crate::state::KeyGroupSnapshot;
use crate::store::Storage;

/// The snapshots of one operator, and where its new ones are to go.
#[derive(Clone, Copy)]
struct Old<'a> {
    snapshots: &'a [KeyGroupSnapshot],
    storage: &'a Storage,
    operator: usize,
}

fn extend(snapshots: &mut [KeyGroupSnapshot], added: &impl Serialize) -> Result<()> {
    let added = postcard::to_stdvec(added)?;
    snapshots.iter_mut().for_each(|snapshot| snapshot.bytes.extend(&added));
    Ok(())
}

/// `saved` has the snapshots of each table, and then of each operator.
pub(crate) fn from_format_1(
    graph: &Graph,
    saved: &mut [Vec<KeyGroupSnapshot>],
    storage: &Storage,
) -> Result<()> {
    let (tables, operators) = saved.split_at_mut(graph.tables.len());
    for table in tables {
        // Its partitions had learned nothing together, and none continued another.
        extend(table, &(ByteBuf::from(Experience::default().snapshot()), Vec::<()>::new(), None::<ByteBuf>))?;
    }
    for (node, snapshots) in graph.nodes.iter().zip(operators) {
        let (factory, old): (&dyn Any, _) =
            (&*node.factory, Old { snapshots, storage, operator: node.identity.index });
        let migrated = keyed::migrate::<GroupAggregate>(factory, old)
            .or_else(|| keyed::migrate::<Join>(factory, old))
            .or_else(|| keyed::migrate::<Latest>(factory, old))
            .or_else(|| keyed::migrate::<Over>(factory, old))
            .or_else(|| keyed::migrate::<Recognizer>(factory, old))
            .or_else(|| keyed::migrate::<Sessions>(factory, old))
            .or_else(|| keyed::migrate::<TemporalJoin>(factory, old))
            .or_else(|| keyed::migrate::<TopN>(factory, old))
            .or_else(|| Some(keyed::migrate_program(factory.downcast_ref::<Stateful>()?, old)))
            .or_else(|| Some(windows::migrate(factory.downcast_ref::<WindowAggregate>()?, old)));
        match migrated {
            Some(migrated) => *snapshots = migrated?,
            // It did not say where its last row had passed.
            None if factory.is::<Limit>() => extend(snapshots, &0_u64)?,
            None => {}
        }
    }
    Ok(())
}

fn misfit() -> crate::Error {
    crate::Error::State("the saved state does not fit its operator".into())
}

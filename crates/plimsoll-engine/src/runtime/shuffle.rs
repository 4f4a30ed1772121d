//! Splits a flow among keyed replicas.

use std::sync::OnceLock;

use arrow::array::BinaryArray;
use arrow::buffer::{Buffer, OffsetBuffer};

use crate::error::{Error, Result};
use crate::flow::{Rows, StreamBatch};
use crate::keys::{self, Keys};

/// A flow that every replica is given. The first to get to it works out who takes which rows.
pub(super) struct Split {
    flow: StreamBatch,
    key_columns: Vec<usize>,
    replicas: usize,
    routes: OnceLock<Result<Vec<Vec<u32>>, String>>,
}

impl Split {
    pub fn new(flow: StreamBatch, key_columns: Vec<usize>, replicas: usize) -> Self {
        Self { flow, key_columns, replicas, routes: OnceLock::new() }
    }

    fn route(&self) -> Result<Vec<Vec<u32>>> {
        let rows = &self.flow.rows;
        let keys = Keys::of(&rows.batch, &self.key_columns)?;
        let mut routes: Vec<_> =
            (0..self.replicas).map(|_| Vec::with_capacity(rows.len() * 5 / 4 / self.replicas)).collect();
        for row in 0..rows.len() {
            let group = keys::group_of(keys::hash(keys.get(row)));
            routes[keys::replica_of_group(group, self.replicas)].push(row as u32);
        }
        Ok(routes)
    }

    pub fn share(&self, replica: usize) -> Result<StreamBatch> {
        let routes = self.routes.get_or_init(|| self.route().map_err(|cause| cause.to_string())).as_ref();
        let mine = &routes
            .map_err(|cause| Error::Operator { operator: "shuffle".into(), cause: cause.clone() })?[replica];
        let StreamBatch { rows, marks, until, port, origins, aside, barrier } = &self.flow;
        // A row's place in the flow is needed only where positions alone do not order the rows.
        let ranks = if rows.positions.is_sorted_by(|a, b| a < b) {
            BinaryArray::new(OffsetBuffer::new_zeroed(mine.len()), Buffer::default(), None)
        } else {
            BinaryArray::from_iter_values(mine.iter().map(|&row| u64::from(row).to_be_bytes()))
        };
        Ok(StreamBatch {
            rows: Rows { ranks: Some(ranks), ..rows.take(mine.clone())? },
            marks: marks.clone(),
            until: *until,
            port: *port,
            origins: origins.clone(),
            aside: if replica == 0 { aside.clone() } else { Vec::new() },
            barrier: barrier.clone(),
        })
    }
}

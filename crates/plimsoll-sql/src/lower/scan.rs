//! Lowers the reading of a table.

use std::collections::BTreeSet;

use plimsoll_engine::{EventTime, Table};

use super::clock::{FIRST_STAMP, stamped};
use super::{Lowered, Lowering, projection, schema_of};
use crate::column::{Column, Role};
use crate::error::Result;
use crate::scalar::{BoundExpr, Node};
use crate::table::TableDef;

impl TableDef {
    /// Then the clock is needed before the rows are put in order.
    fn is_timed_by_the_clock(&self) -> bool {
        let time = self.event_time.iter().map(|time| &self.columns[time.column].value);
        time.chain(&self.arrival).any(|time| time.has(&Node::Clock))
    }
}

impl Lowering<'_> {
    /// The table's rows, stamped with the clock where that is needed.
    pub(super) fn table(
        &mut self,
        table: &TableDef,
        needed: Vec<usize>,
        is_ordered: bool,
    ) -> Result<Lowered> {
        let is_stamp = |&column: &usize| {
            let value = &table.columns[column].value;
            value.has(&Node::Clock) && value.columns().is_empty() && !table.is_timed_by_the_clock()
        };
        let (stamps, read): (Vec<_>, Vec<_>) = needed.iter().copied().partition(is_stamp);
        let mut rows = self.scan(table, read, is_ordered)?;
        // State expires by the watermark, so with no other it is the clock.
        let expires =
            self.settings.state_ttl_ms.is_some() && table.event_time.is_none() && !table.is_finite()?;
        if expires {
            let clock = Column::unnamed(&BoundExpr::clock());
            let schema = schema_of(rows.present.iter().map(|&column| &table.columns[column]).chain([&clock]));
            rows.stream = self.clock_watermark(rows.stream, schema, &table.spec.name);
            rows.present.push(table.columns.len());
        }
        if !stamps.is_empty() {
            let columns = needed.iter().map(|&index| match table.columns[index].clone() {
                stamp if stamps.contains(&index) => stamp,
                Column { name, value, role, .. } => {
                    Column::at(index, &name, value.data_type, value.text, role)
                }
            });
            rows = Lowered {
                stream: self.stamped_calc(rows, None, None, &Vec::from_iter(columns)),
                present: needed,
            };
        }
        Ok(rows)
    }

    pub(super) fn scan(
        &mut self,
        table: &TableDef,
        mut present: Vec<usize>,
        is_ordered: bool,
    ) -> Result<Lowered> {
        for &column in
            table.event_time.iter().flat_map(|time| [&time.column].into_iter().chain(&time.key_columns))
        {
            present.extend((!present.contains(&column)).then_some(column));
        }
        let mut columns: Vec<_> = present.iter().map(|&index| table.columns[index].clone()).collect();
        let place = |column: &usize| present.iter().take_while(|&index| index != column).count();
        let orders_rows = is_ordered || table.is_finite()?;
        let event_time = table.event_time.clone().map(|time| EventTime {
            orders_rows,
            reads_clock: table.is_timed_by_the_clock(),
            column: place(&time.column),
            key_columns: time.key_columns.iter().map(place).collect(),
            arrival_column: table.arrival.is_some().then_some(columns.len()),
            ..time
        });
        columns.extend(
            table.arrival.iter().map(|arrival| Column::new(&arrival.text, arrival.clone(), Role::Plain)),
        );

        let decoded: Vec<usize> = columns
            .iter()
            .flat_map(|column| column.value.columns())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let (wanted, metadata) =
            decoded.split_at(decoded.partition_point(|&index| index < table.spec.columns.len()));
        let metadata: Vec<_> =
            metadata.iter().map(|index| table.metadata[index - table.spec.columns.len()]).collect();
        let source =
            table.connector.source(&table.spec, wanted, &metadata).map_err(|error| table.blame(error))?;
        let mut read = decoded.clone();
        if table.is_timed_by_the_clock() {
            columns.iter_mut().for_each(|column| column.value = stamped(&column.value, &[Node::Clock]));
            read.push(FIRST_STAMP);
        }
        let columns = projection(None, &columns, &read);
        // The arrival clock rides along as a last column that no query can name.
        present.extend(table.arrival.iter().map(|_| table.columns.len()));
        let stream =
            self.graph.add_table(Table { name: table.spec.name.clone(), source, columns, event_time });
        Ok(Lowered { stream, present })
    }
}

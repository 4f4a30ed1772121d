//! `UNION`, `INTERSECT`, `EXCEPT`, `VALUES`, and rows without repeats.

use std::sync::Arc;

use arrow::array::{AsArray, ListArray, NullArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int64Type};
use arrow::error::ArrowError;
use datafusion_expr::Operator;
use plimsoll_engine::operators::{Numbering, Release};
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier, Spanned, Values};
use sqlparser::tokenizer::Span;

use super::Planner;
use super::grouping::Grouping;
use crate::binder::Binder;
use crate::column::{Column, Role, TimeLoss};
use crate::error::{Result, SqlError};
use crate::functions;
use crate::plan::{Operation, Plan, RankPlan, Relation};
use crate::scalar::cast::unify;
use crate::scalar::operators::{binary_plain, is_not_null, is_null, only_if};
use crate::scalar::zone::zone_of;
use crate::scalar::{BoundExpr, bounded_text, nested};
use crate::types::array_of;

/// An array of that many nothings.
pub(super) fn times(count: BoundExpr) -> BoundExpr {
    BoundExpr::kernel("TIMES", &[count], array_of(DataType::Null), |args| {
        let counts =
            args[0].as_primitive::<Int64Type>().iter().map(|count| count.unwrap_or(0).max(0) as usize);
        let offsets = OffsetBuffer::<i32>::try_from_lengths(counts);
        let offsets =
            offsets.map_err(|_| ArrowError::ComputeError("a row would be repeated too often".into()))?;
        let nothings = Arc::new(NullArray::new(offsets[offsets.len() - 1] as usize));
        Ok(Arc::new(ListArray::try_new(
            Field::new_list_field(DataType::Null, true).into(),
            offsets,
            nothings,
            None,
        )?))
    })
}

impl Plan {
    pub fn union(&mut self, [left, right]: [Relation; 2]) -> Result<Relation, String> {
        self.check_size()?;
        if left.columns.len() != right.columns.len() {
            let [left, right] =
                [left, right].map(|side| side.columns.iter().filter(|it| !it.is_outer()).count());
            return Err(format!("one side of the union has {left} columns, and the other {right}"));
        }
        let (mut lefts, mut rights, mut merged, zone) = (Vec::new(), Vec::new(), Vec::new(), self.job_zone);
        for (a, b) in left.columns.iter().zip(&right.columns) {
            let values = unify(vec![a.value.clone(), b.value.clone()], zone)
                .map_err(|why| format!("in column `{}`: {why}", a.name))?;
            let role = match (a.role, b.role) {
                _ if zone_of(&a.value.data_type, zone) != zone_of(&b.value.data_type, zone) => Role::Plain,
                (a, b) if a == b => a,
                (a, b) if a.is_event_time() && b.is_event_time() => Role::EventTime,
                (lost @ Role::LostTime(_), _) | (_, lost @ Role::LostTime(_)) => lost,
                (a, b) if a.is_event_time() || b.is_event_time() => Role::LostTime(TimeLoss {
                    step: "a UNION ALL that has it on one side only",
                    advice: "give the other side's table a WATERMARK too",
                    span: Span::empty(),
                }),
                _ => Role::Plain,
            };
            let text = bounded_text(format!("({} or {})", values[0].text, values[1].text));
            let value = BoundExpr::column(merged.len(), values[0].data_type.clone(), text);
            merged.push(Column { value, role, table: a.table.clone().filter(|_| a.is_outer()), ..a.clone() });
            lefts.push(Column::new(&a.name, values[0].clone(), role));
            rights.push(Column::new(&a.name, values[1].clone(), role));
        }
        let (left, right) = (self.calc(&left, None, lefts), self.calc(&right, None, rights));
        Ok(self.add(Operation::Union, &[&left, &right], merged))
    }

    /// These columns, with each row once. If rows are only added to the input, they are only added to this.
    pub fn distinct(&mut self, input: &Relation, columns: Vec<Column>) -> Relation {
        let (rows, width) = (self.calc(input, None, columns.clone()), columns.len());
        if self.steps[rows.step].unique.is_some() {
            return rows;
        }
        if self.updates(&rows) {
            return self.add(Operation::Group { keys: width, aggregates: Vec::new() }, &[&rows], columns);
        }
        let first = RankPlan {
            numbering: Numbering::RowNumber,
            keys: (0..width).collect(),
            order: Vec::new(),
            later_wins_ties: false,
            release: Release::EachRow,
            limit: Some(1),
            span: Span::empty(),
        };
        let firsts = self.ranked(&rows, first);
        self.calc(&firsts, None, firsts.columns[..width].to_vec())
    }

    /// `INTERSECT` or `EXCEPT`, by counting each row on each side.
    fn compare_sets(
        &mut self,
        sides: [Relation; 2],
        op: SetOperator,
        keeps_repeats: bool,
    ) -> Result<Relation> {
        let [left, right] = sides;
        let [left, right] = [(left, true), (right, false)].map(|(side, is_left)| {
            let tag = Column::unnamed(&BoundExpr::literal(is_left.into()));
            self.calc(&side, None, [&side.columns[..], &[tag]].concat())
        });
        let mut both = self.union([left, right])?;
        let (tag, columns) = both
            .columns
            .split_last()
            .map(|(tag, rest)| (tag.value.clone(), rest.to_vec()))
            .ok_or_else(String::new)?;
        both.columns.iter_mut().for_each(|column| column.role = Role::Plain);
        let mut grouping = Grouping::of_columns(&both.columns[..columns.len()], self.job_zone);
        let [on_left, on_right] =
            [tag.clone(), crate::scalar::operators::not(tag.clone())?].map(|is_of_side| {
                let value = only_if(is_of_side, tag.clone());
                // Whether there is any changes less often than how many there are.
                if keeps_repeats { grouping.calls.count_of(value) } else { grouping.calls.greatest_of(value) }
            });
        let (columns, groups) = (grouping.keys_as(&columns), grouping.plan(self, &both, None)?);
        if !keeps_repeats {
            let of_right =
                if op == SetOperator::Intersect { is_not_null(on_right) } else { is_null(on_right) };
            return Ok(self.calc(
                &groups,
                Some(binary_plain(is_not_null(on_left), Operator::And, of_right)?),
                columns,
            ));
        }
        let count = match op {
            SetOperator::Intersect => functions::call("LEAST", vec![on_left, on_right], self.job_zone)?,
            _ => binary_plain(on_left, Operator::Minus, on_right)?,
        };
        let (repeated, _) = self.unnest(&groups, times(count), false);
        Ok(self.calc(&repeated, None, columns))
    }
}

impl Planner<'_> {
    pub(super) fn body(&mut self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, &[]).map(|selection| self.finish(selection)),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation {
                left,
                op,
                set_quantifier:
                    quantifier @ (SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None),
                right,
            } => {
                let (sides, keeps_repeats) =
                    ([self.body(left)?, self.body(right)?], *quantifier == SetQuantifier::All);
                let rows = match (op, keeps_repeats) {
                    (SetOperator::Union, true) => self.plan.union(sides).map_err(SqlError::from),
                    (SetOperator::Union, false) => self
                        .plan
                        .union(sides)
                        .map(|all| self.plan.distinct(&all, all.columns.clone()))
                        .map_err(SqlError::from),
                    _ => self.plan.compare_sets(sides, *op, keeps_repeats),
                };
                rows.map_err(|error| error.or_at(|| right.span()))
            }
            SetExpr::Values(values) => self.values(values).map_err(|error| error.or_at(|| body.span())),
            _ => Err(SqlError::unsupported(body.span(), "this kind of query")),
        }
    }

    fn values(&mut self, values: &Values) -> Result<Relation> {
        let input = self.joined(&[], &mut Vec::new())?;
        let mut binder = Binder::new(&input.columns, &self.context);
        let rows = values.rows.iter().map(|row| binder.all(row.iter())).collect::<Result<Vec<_>>>()?;
        let names =
            Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(|index| format!("EXPR${index}")));
        self.rows_of(&input, &names, rows)
    }

    /// Rows of strings, as a statement that shows something gives them.
    pub fn table_of_text(&mut self, names: &[&str], rows: Vec<Vec<Option<String>>>) -> Result<Relation> {
        let (input, is_empty) = (self.one_row()?, rows.is_empty());
        let rows = if is_empty { vec![vec![None; names.len()]] } else { rows };
        let rows = rows.into_iter().map(|row| {
            Vec::from_iter(
                row.into_iter().map(|text| BoundExpr::literal(datafusion_common::ScalarValue::Utf8(text))),
            )
        });
        let rows = self.rows_of(&input, names, rows.collect())?;
        Ok(self.plan.filter(rows, is_empty.then(|| BoundExpr::literal(false.into()))))
    }

    fn rows_of(
        &mut self,
        input: &Relation,
        names: &[impl AsRef<str>],
        rows: Vec<Vec<BoundExpr>>,
    ) -> Result<Relation> {
        if rows.iter().any(|row| row.len() != names.len()) {
            return Err("the rows of VALUES must all have the same number of columns".to_owned().into());
        }
        let columns = (0..names.len())
            .map(|index| unify(rows.iter().map(|row| row[index].clone()).collect(), self.context.zone));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let rows = (0..rows.len())
            .map(|row| nested::row(&Vec::from_iter(columns.iter().map(|column| column[row].clone()))));
        let (unnested, [row, _]) =
            self.plan.unnest(input, nested::array(rows.collect(), self.context.zone)?, false);
        let own = names
            .iter()
            .zip(nested::fields(&row))
            .map(|(name, (_, value))| Column::new(name.as_ref(), value, Role::Plain));
        Ok(self.plan.calc(
            &unnested,
            None,
            own.chain(input.columns.iter().filter(|it| it.is_outer()).cloned()).collect(),
        ))
    }
}

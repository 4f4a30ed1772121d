//! What is known of a step's rows: how checkpoints call them, which times they keep, and what tells them apart.

use plimsoll_engine::operators::{JoinBounds, Numbering, Release, Trigger};
use sqlparser::tokenizer::Span;

use super::{AnalyticPlan, JoinKind, JoinPlan, Operation, OverPlan, RankPlan, Relation, Step, Windowing};
use crate::column::{Column, Role, TimeLoss, texts};
use crate::scalar::BoundExpr;

/// Words, and the values that a step computes, each with its text.
pub(super) type Fingerprint = (String, Vec<Option<(String, BoundExpr)>>);

impl Operation {
    pub(super) fn rows(&self, input_rows: String, inputs: &[&Relation], columns: &[Column]) -> String {
        let named = |keys: &[usize]| texts(keys.iter().map(|&key| &inputs[0].columns[key]));
        match self {
            Self::Scan(table) => table.spec.name.clone(),
            Self::Calc { filter: Some(filter), .. } => format!("{input_rows} WHERE {}", filter.text),
            Self::Watermark | Self::Calc { .. } => input_rows,
            Self::AssignWindows { windows, keys, .. } if keys.is_empty() => {
                format!("{input_rows} in {windows}")
            }
            Self::AssignWindows { windows, keys, .. } => {
                format!("{input_rows} in {windows} ({})", named(keys))
            }
            Self::Aggregate { windows, keys, .. } => {
                format!("{input_rows} by {windows} ({})", texts(&columns[3..3 + keys]))
            }
            Self::Group { keys, .. } => format!("{input_rows} by ({})", texts(&columns[..*keys])),
            Self::Sort { .. } => format!("{input_rows} sorted"),
            Self::Limit { rows, offset: 0 } => format!("{input_rows} LIMIT {rows}"),
            Self::Limit { rows, offset } => format!("{input_rows} LIMIT {rows} OFFSET {offset}"),
            Self::ClockWatermark => format!("{input_rows} on the clock"),
            Self::HoldWatermark => format!("{input_rows} at the end"),
            Self::Unnest { keeps_empty } => {
                let array = named(&[inputs[0].columns.len() - 1]);
                format!("{input_rows} with each{} of {array}", if *keeps_empty { " or none" } else { "" })
            }
            Self::Analytic(analytic) => format!("{input_rows} OVER ({})", named(&analytic.keys)),
            Self::Custom { operator, keys, .. } => {
                format!("{input_rows} through {} ({})", operator.name, named(keys))
            }
            Self::Union => format!("({input_rows})"),
            Self::Join(join) => format!("({input_rows}) {}", join.describe()),
            Self::Rank(rank) => format!("{input_rows} {}", rank.describe(columns)),
            Self::Over(over) => format!("{input_rows} OVER ({})", named(&over.keys)),
            Self::Pattern(pattern) => format!("{input_rows} MATCH {}", pattern.text),
        }
    }

    /// Whether a row may leave long after the watermark has passed it.
    pub(super) fn holds_rows_back(&self) -> bool {
        match self {
            Self::Analytic(AnalyticPlan { trigger: Trigger::Time(_), functions, .. }) => {
                functions.look_ahead()
            }
            other => matches!(other, Self::Rank(RankPlan { release: Release::AtEnd, .. })),
        }
    }

    /// Whether the watermark still speaks of an event time that it passes on. A step that holds rows back by
    /// one time leaves their other times behind.
    pub(super) fn keeps_time(&self, column: usize, inputs: &[&Relation]) -> bool {
        match self {
            Self::Calc { values, .. } => {
                let copied = values[column].as_column().and_then(|copied| inputs[0].columns.get(copied));
                copied.is_none_or(|copied| copied.role.is_event_time())
            }
            Self::Sort { time, .. } | Self::Over(OverPlan { time: Some(time), .. }) => column == *time,
            Self::Rank(RankPlan { release: Release::WindowEnd(_), .. }) => false,
            Self::Analytic(AnalyticPlan { trigger, .. }) => *trigger == Trigger::Time(column),
            Self::Rank(rank) => rank.order.first().is_none_or(|&(time, _)| column == time),
            Self::Join(JoinPlan { kind: JoinKind::Temporal, times: Some([time, _]), .. }) => {
                time.as_column() == Some(column)
            }
            Self::Join(JoinPlan { kind: JoinKind::Symmetric(JoinBounds::Window), .. })
            | Self::AssignWindows { windows: Windowing::Sessions { .. }, .. } => false,
            _ => true,
        }
    }

    /// The role of a column that this step does not keep as an event time.
    pub(super) fn role_without_time(&self, role: Role, column: usize, inputs: &[&Relation]) -> Role {
        let (step, span) = match self {
            Self::Calc { values, .. } => {
                let copied = values[column].as_column().and_then(|copied| inputs[0].columns.get(copied));
                match copied.map(|copied| copied.role) {
                    Some(lost @ Role::LostTime(_)) => return lost,
                    _ => ("a step whose result is updated", Span::empty()),
                }
            }
            Self::Rank(rank) => ("this ranking", rank.span),
            Self::Analytic(_) if self.holds_rows_back() => {
                ("a window that waits for later rows", Span::empty())
            }
            Self::Sort { .. } | Self::Over(_) => ("the rows are ordered by another time", Span::empty()),
            Self::AssignWindows { .. } => ("a SESSION", Span::empty()),
            _ => ("a step whose result is updated", Span::empty()),
        };
        let advice = match self {
            Self::AssignWindows { .. } | Self::Rank(RankPlan { release: Release::WindowEnd(_), .. }) => {
                "use window_time"
            }
            _ => "use the time before that step",
        };
        role.lost(TimeLoss { step, advice, span })
    }

    pub(super) fn unique(&self, input: Option<&Step>, width: usize) -> Option<Vec<usize>> {
        match self {
            Self::Group { keys, .. } => Some((0..*keys).collect()),
            Self::Rank(rank @ RankPlan { numbering: Numbering::RowNumber, .. }) => {
                Some(rank.keys.iter().copied().chain((rank.limit? > 1).then_some(width - 1)).collect())
            }
            Self::Calc { values, .. } => {
                let copy_of = |&key: &usize| values.iter().position(|value| value.as_column() == Some(key));
                input?.unique.as_ref()?.iter().map(copy_of).collect()
            }
            _ => None,
        }
    }

    /// Equal for two steps over one input only if they give the same rows.
    pub(super) fn fingerprint(&self) -> Option<Fingerprint> {
        Some(match self {
            Self::Calc { filter, values } => {
                let values = values.iter().map(Some).chain([filter.as_ref()]);
                (
                    String::new(),
                    values.map(|value| value.map(|value| (value.text.clone(), value.clone()))).collect(),
                )
            }
            Self::AssignWindows { windows, time, keys } => (format!("{windows} {time} {keys:?}"), Vec::new()),
            Self::Aggregate { windows, keys, aggregates } => {
                (format!("{windows} by {keys} {aggregates:?}"), Vec::new())
            }
            _ => return None,
        })
    }
}

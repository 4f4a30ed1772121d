//! What a step does to the rows of its inputs.

use std::fmt;
use std::rc::Rc;

use plimsoll_engine::Zone;
use plimsoll_engine::keys::Direction;
use plimsoll_engine::operators::{
    Aggregate, AnalyticFunctions, Frame, JoinBounds, Navigation, Numbering, Release, Skip, Trigger, Windows,
};
use sqlparser::ast::Ident;
use sqlparser::tokenizer::Span;

use crate::column::{Column, order_text, texts, texts_of};
use crate::extensions::CustomOperator;
use crate::scalar::BoundExpr;
use crate::table::TableDef;

/// How rows are divided in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Windowing {
    Grid(Windows),
    Sessions { gap_ms: i64 },
}

impl Windowing {
    /// Checkpoints hold these words.
    pub fn describe(self, zone: Zone) -> String {
        if zone == Zone::Utc { self.to_string() } else { format!("{self} in {zone}") }
    }
}

impl fmt::Display for Windowing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grid(windows) => windows.fmt(f),
            Self::Sessions { gap_ms } => write!(f, "SESSION {gap_ms} ms"),
        }
    }
}

#[derive(Clone)]
pub(crate) enum JoinKind {
    /// Its time to live is filled in from the job's settings.
    Symmetric(JoinBounds),
    Temporal,
    /// The right side is this table, and is no input of the step.
    Lookup(Rc<TableDef>),
}

/// Its output is the left's columns, and then the right's.
#[derive(Clone)]
pub(crate) struct JoinPlan {
    pub kind: JoinKind,
    /// Each over its own side, as are the times.
    pub keys: [Vec<BoundExpr>; 2],
    pub times: Option<[BoundExpr; 2]>,
    /// Over the output.
    pub condition: Option<BoundExpr>,
    pub keeps_unmatched: [bool; 2],
    /// What a rewrite has moved into it, over each side.
    pub filters: [Option<BoundExpr>; 2],
}

/// It appends each row's number within its key.
#[derive(Clone)]
pub(crate) struct RankPlan {
    pub numbering: Numbering,
    pub keys: Vec<usize>,
    pub order: Vec<(usize, Direction)>,
    pub later_wins_ties: bool,
    /// As it would be with a limit of one.
    pub release: Release,
    /// Set by the query around it.
    pub limit: Option<usize>,
    pub span: Span,
}

/// It appends each row's number within its key, the earlier values and the aggregates.
#[derive(Clone)]
pub(crate) struct OverPlan {
    pub keys: Vec<usize>,
    pub time: Option<usize>,
    pub frame: Frame,
    pub lags: Vec<(usize, usize)>,
    pub aggregates: Vec<Aggregate>,
}

/// An expression's terms: these navigations, and then the aggregates of all scopes.
pub(crate) type Navigations = Vec<(Navigation, BoundExpr)>;

pub(crate) struct Variable {
    pub name: Ident,
    pub least: u32,
    pub most: Option<u32>,
    pub is_reluctant: bool,
    /// As on Flink, `A?` tries both ways.
    pub is_greedy: bool,
    pub own_condition: Option<usize>,
    pub condition: Option<(Navigations, BoundExpr)>,
}

/// Its output is the keys, and then the terms of the measures.
pub(crate) struct PatternPlan {
    pub keys: Vec<usize>,
    pub time: Option<usize>,
    pub then_by: Vec<(usize, Direction)>,
    pub held: Vec<usize>,
    pub variables: Vec<Variable>,
    pub scopes: Vec<(Option<usize>, Vec<Aggregate>)>,
    pub aggregates: Vec<BoundExpr>,
    pub measures: Navigations,
    pub skip: Skip,
    pub within_ms: Option<i64>,
    /// Says which rows match. Checkpoints hold it.
    pub text: String,
}

/// It appends the functions' results.
#[derive(Clone)]
pub(crate) struct AnalyticPlan {
    pub keys: Vec<usize>,
    pub functions: AnalyticFunctions,
    pub trigger: Trigger,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a plan has few steps, and patterns look into joins")]
pub(crate) enum Operation {
    Scan(Rc<TableDef>),
    /// Appends the watermark.
    Watermark,
    Calc {
        filter: Option<BoundExpr>,
        values: Vec<BoundExpr>,
    },
    /// Appends a window's start, end and time. Only sessions have keys.
    AssignWindows {
        windows: Windowing,
        time: usize,
        keys: Vec<usize>,
    },
    /// The input is the time, then the keys, then the aggregates' arguments. The output is the window's
    /// start, end and time, then the keys, then the aggregates.
    Aggregate {
        windows: Windowing,
        keys: usize,
        aggregates: Vec<Aggregate>,
    },
    /// The same without the time and the window.
    Group {
        keys: usize,
        aggregates: Vec<Aggregate>,
    },
    Sort {
        time: usize,
        then_by: Vec<(usize, Direction)>,
    },
    Limit {
        rows: u64,
        offset: u64,
    },
    /// Appends the clock, which becomes the watermark.
    ClockWatermark,
    /// Lets no watermark through but the end.
    HoldWatermark,
    /// Its input's last column is an array. In place of that it gives each element, and that one's place.
    Unnest {
        keeps_empty: bool,
    },
    Union,
    Join(JoinPlan),
    Rank(RankPlan),
    Over(OverPlan),
    Analytic(AnalyticPlan),
    Pattern(Rc<PatternPlan>),
    Custom {
        operator: CustomOperator,
        keys: Vec<usize>,
        time: Option<usize>,
    },
}

impl JoinPlan {
    /// Checkpoints hold these words.
    pub fn describe(&self) -> String {
        let side = ["INNER", "RIGHT", "LEFT", "FULL"]
            [2 * usize::from(self.keeps_unmatched[0]) + usize::from(self.keeps_unmatched[1])];
        let times = texts_of(self.times.iter().flatten());
        let kind = match &self.kind {
            JoinKind::Symmetric(JoinBounds::Always { .. }) => String::new(),
            JoinKind::Symmetric(JoinBounds::Interval { least_ms, most_ms }) => {
                format!(" with ({times}) from {least_ms} to {most_ms} ms apart")
            }
            JoinKind::Symmetric(JoinBounds::Window) => " in one window".into(),
            JoinKind::Temporal => format!(" as of ({times})"),
            JoinKind::Lookup(table) => format!(" with {}", table.spec.name),
        };
        let condition =
            self.condition.as_ref().map(|condition| format!(" AND {}", condition.text)).unwrap_or_default();
        let filter = |side: usize| {
            self.filters[side].as_ref().map(|filter| format!(", side {side} WHERE {}", filter.text))
        };
        let filters: String = (0..2).filter_map(filter).collect();
        format!(
            "{side} JOIN{kind} ON ({}) = ({}){condition}{filters}",
            texts_of(&self.keys[0]),
            texts_of(&self.keys[1])
        )
    }
}

impl RankPlan {
    /// Whether it keeps a fixed number of rows for each key.
    pub fn is_top_n(&self) -> bool {
        self.limit.is_some() && self.numbering == Numbering::RowNumber
    }

    pub fn release(&self) -> Release {
        match self.release {
            Release::FirstByTime(_) if self.is_top_n() && self.limit != Some(1) => Release::EachRow,
            release => release,
        }
    }

    pub fn describe(&self, columns: &[Column]) -> String {
        let (keys, order) =
            (texts(self.keys.iter().map(|&key| &columns[key])), order_text(&self.order, columns));
        let ties = if self.later_wins_ties { ", latest first" } else { "" };
        let manner = if self.numbering == Numbering::RowNumber {
            String::new()
        } else {
            format!(" by {:?}", self.numbering)
        };
        format!("PARTITION BY ({keys}) ORDER BY ({order}){ties}{manner}")
            + &self.limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default()
    }

    /// With no order but that of arrival, the first rows are never overtaken.
    pub fn updates(&self) -> bool {
        self.release() == Release::EachRow && (self.later_wins_ties || !self.order.is_empty())
    }
}

//! The kinds of change that each step of a plan gives and takes.

use plimsoll_engine::operators::{JoinBounds, Release, Trigger};

use super::{AnalyticPlan, JoinKind, JoinPlan, Operation, Plan, Step, Windowing};

/// Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ChangeKind {
    Appends,
    /// A window's row may change until the watermark is the allowed lateness past it. The event time is kept.
    Corrections,
    /// Any row may change at any time, so there is no event time.
    Updates,
}

impl Operation {
    /// What it gives, if `input` is the widest kind among its inputs, and the job `corrects` its windows or not.
    pub(crate) fn gives(&self, input: ChangeKind, corrects: bool) -> ChangeKind {
        let of_window = if corrects { ChangeKind::Corrections } else { ChangeKind::Appends };
        let is_changed = input != ChangeKind::Appends;
        match self {
            Self::Group { .. } => ChangeKind::Updates,
            Self::Aggregate { .. } => of_window,
            Self::Rank(rank) => match rank.release() {
                Release::WindowEnd(_) => of_window,
                Release::AtEnd => ChangeKind::Appends,
                _ if is_changed || rank.updates() => ChangeKind::Updates,
                _ => ChangeKind::Appends,
            },
            Self::Analytic(AnalyticPlan { trigger: Trigger::EachRow, .. }) => ChangeKind::Updates,
            Self::Analytic(AnalyticPlan { trigger: Trigger::WindowEnd(_), .. }) => of_window,
            Self::Join(JoinPlan {
                kind: JoinKind::Symmetric(JoinBounds::Always { .. }),
                keeps_unmatched,
                ..
            }) if is_changed || keeps_unmatched.contains(&true) => ChangeKind::Updates,
            _ => input,
        }
    }

    /// Its name, if it goes by the event time and cannot take a row back.
    fn takes_only_appends(&self) -> Option<&'static str> {
        Some(match self {
            Self::Watermark => "CURRENT_WATERMARK",
            Self::Sort { .. } => "ORDER BY without LIMIT",
            Self::Aggregate { windows: Windowing::Sessions { .. }, .. } => "SESSION",
            Self::Join(JoinPlan { kind: JoinKind::Temporal, .. }) => "a temporal join",
            _ => return None,
        })
    }
}

impl Step {
    /// Whether rows may be taken back.
    pub(crate) fn updates(&self) -> bool {
        self.changes != ChangeKind::Appends
    }
}

impl Plan {
    /// Why the step cannot be part of this job, if it cannot.
    pub(crate) fn refusal_of_changes(&self, step: &Step) -> Option<String> {
        if self.corrects
            && matches!(step.operation, Operation::AssignWindows { windows: Windowing::Sessions { .. }, .. })
        {
            let message = "sessions are corrected only where they are grouped by their own key, with no WHERE; \
                           filter in a view before the SESSION";
            return Some(message.into());
        }
        let is_changed = step.inputs.iter().any(|&input| self.steps[input].updates());
        let construct = step.operation.takes_only_appends().filter(|_| is_changed)?;
        Some(format!(
            "{construct} over windows that are corrected is not supported; use it before the windows, or unset \
             'table.exec.emit.late-fire.enabled'"
        ))
    }
}

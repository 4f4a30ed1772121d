//! Moves each condition towards the tables: through projections and unions, and into joins as a key or a filter.
//!
//! Every step keeps the words by which checkpoints know it. Only a join that takes a condition holds other rows than
//! before, and says so in its signature. A job whose saved state is of the joins as written goes on with those.

use plimsoll_engine::operators::JoinBounds;

use super::join_terms::Sides;
use super::{JoinKind, JoinPlan, Operation, Plan};
use crate::scalar::BoundExpr;
use crate::scalar::operators::all_of;

/// A condition that has grown to this size on its way down costs more than it saves.
const MAX_PUSHED_SIZE: usize = 1000;

struct Pushdown<'a> {
    plan: &'a mut Plan,
    /// For each step, how many steps and outputs read it.
    readers: Vec<usize>,
    has_changed_a_join: bool,
}

fn and(filter: &mut Option<BoundExpr>, condition: &BoundExpr) {
    *filter = all_of(&Vec::from_iter(filter.iter().chain([condition]).cloned()));
}

impl Pushdown<'_> {
    /// Has the step give only rows that pass `condition`, if it can, and says whether it does.
    fn push(&mut self, index: usize, condition: &BoundExpr) -> bool {
        if self.readers[index] > 1 || condition.size > MAX_PUSHED_SIZE || condition.is_volatile() {
            return false;
        }
        let inputs = self.plan.steps[index].inputs.clone();
        match &self.plan.steps[index].operation {
            // A condition that can fail must not meet the rows that a filter keeps from it.
            Operation::Calc { filter: Some(_), .. } if condition.may_fail() => false,
            Operation::Calc { values, .. } => {
                let below = condition.replaced(&mut |part| Some(values[part.as_column()?].clone()));
                let is_cheap = below.size == condition.size && !below.is_volatile();
                let is_pushed = self.push(inputs[0], &below);
                if let (Operation::Calc { filter, .. }, true) =
                    (&mut self.plan.steps[index].operation, is_cheap && !is_pushed)
                {
                    and(filter, &below);
                }
                is_pushed || is_cheap
            }
            Operation::Union => inputs.iter().filter(|&&input| !self.push(input, condition)).count() == 0,
            Operation::Join(join @ JoinPlan { kind: JoinKind::Symmetric(JoinBounds::Always { .. }), .. })
                if join.keys[0].is_empty() || !condition.may_fail() =>
            {
                self.push_into_join(index, join.clone(), condition)
            }
            _ => false,
        }
    }

    fn push_into_join(&mut self, index: usize, mut join: JoinPlan, condition: &BoundExpr) -> bool {
        let inputs = self.plan.steps[index].inputs.clone();
        let sides = Sides([0, 1].map(|side| &self.plan.steps[inputs[side]].columns[..]));
        match (
            sides.key(condition, true).filter(|_| join.keeps_unmatched == [false; 2]),
            sides.side_of(condition),
        ) {
            (Some(pair), _) => join.keys.iter_mut().zip(pair).for_each(|(keys, key)| keys.push(key)),
            (None, Some((side, own))) if !join.keeps_unmatched[1 - side] && !own.may_fail() => {
                // Wherever it ends up, the join holds fewer rows.
                self.push(inputs[side], &own);
                and(&mut join.filters[side], &own);
            }
            _ => return false,
        }
        self.plan.steps[index].operation = Operation::Join(join);
        self.has_changed_a_join = true;
        true
    }
}

impl Plan {
    /// The plan of `outputs` with its conditions moved down, and whether that has changed what some join holds.
    pub fn rewritten(&self, outputs: &[usize]) -> (Self, bool) {
        let (mut plan, mut readers) = (self.clone(), vec![0; self.steps.len()]);
        outputs.iter().for_each(|&output| readers[output] += 1);
        for (index, step) in self.steps.iter().enumerate().rev() {
            let is_used = readers[index] > 0;
            step.inputs.iter().filter(|_| is_used).for_each(|&input| readers[input] += 1);
        }
        let mut pushdown = Pushdown { plan: &mut plan, readers, has_changed_a_join: false };
        for (index, step) in self.steps.iter().enumerate() {
            let Operation::Calc { filter: Some(condition), .. } = &step.operation else { continue };
            let (mut parts, is_used) = (condition.conjuncts(), pushdown.readers[index] > 0);
            // One part may guard another that can fail, so those keep their order and their place.
            let is_guarded = |part: &BoundExpr| condition != part && part.may_fail();
            let count = parts.len();
            parts.retain(|part| !is_used || is_guarded(part) || !pushdown.push(step.inputs[0], part));
            if let (Operation::Calc { filter, .. }, true) =
                (&mut pushdown.plan.steps[index].operation, parts.len() < count)
            {
                *filter = all_of(&parts);
            }
        }
        let has_changed_a_join = pushdown.has_changed_a_join;
        (plan, has_changed_a_join)
    }
}

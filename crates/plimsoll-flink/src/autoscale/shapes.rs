//! The first step: tries the job on a spare node in each shape, and measures what that node carries.

use std::time::Instant;

use plimsoll_tuning::elasticity::{Action, Decision, Shape, ShapeResult};

use super::census::Census;
use super::job::Parallelism;
use super::rates::{Interval, source_rows_per_s};
use super::record::Item;
use super::session::{Session, Sight};
use super::task_managers::TaskManager;
use crate::{Error, Result};

/// Below this, the node's threads hardly contend, and the figure flatters the shapes with many.
const SATURATED: f64 = 0.8;

impl Session {
    /// With no shapes, it tries the present one and those that suit the node's cores. The results are kept.
    pub fn benchmark_shapes(mut self, shapes: &[Shape]) -> Result<Vec<ShapeResult>> {
        let mut waiting = if shapes.is_empty() { vec![self.hands.settings.shape] } else { shapes.to_vec() };
        let mut results: Vec<ShapeResult> = Vec::new();
        while let Some(&shape) = waiting.get(results.len()) {
            self.hands.settings.shape = shape;
            let (rows_per_s, cores) = self.experiment(Self::try_shape)?;
            results.push(ShapeResult { shape, rows_per_s });
            if shapes.is_empty() && results.len() == 1 {
                waiting.extend(Shape::candidates(cores).into_iter().filter(|other| *other != shape));
            }
        }
        self.store.write_shapes(&results)?;
        Ok(results)
    }

    /// The rows per second that the node carries, and its cores.
    fn try_shape(&mut self, before: Sight) -> Result<(f64, u32)> {
        let node = self.add_node_in_shape(&before)?;
        let slots = self.hands.settings.shape.slots_per_node();
        let sight = self.wait_until("the node's TaskManagers have registered", |session, sight| {
            session.hosted_on(&node, sight).iter().map(|task_manager| task_manager.slots).sum::<u32>()
                >= slots
        })?;
        // Flink chooses the slots, so the only way to fill the node's is to fill them all.
        let parallelism = filling_every_slot(&sight, self.hands.settings.limits.max_parallelism)?;
        self.rescale(&parallelism, "The job takes every slot, so that those of the new node are at work.")?;
        let (since, settle, window) =
            (Instant::now(), self.hands.settings.settle, self.hands.settings.window);
        let first = self.wait_until("the job has settled", |_, _| since.elapsed() >= settle)?;
        let last =
            self.wait_until("the job has been measured", |_, _| first.reading.taken.elapsed() >= window)?;
        let interval = Interval::between(&first.reading, &last.reading)
            .ok_or_else(|| Error::Failed("the job restarted while it was measured".into()))?;
        let hosted = self.hosted_on(&node, &last);
        Ok((carried(&interval, &hosted)?, hosted.first().map_or(1, |task_manager| task_manager.cores)))
    }

    fn hosted_on<'a>(&self, node: &str, sight: &'a Sight) -> Vec<&'a TaskManager> {
        Census::new(&sight.task_managers, self.hands.fleet.as_ref()).on(node)
    }

    fn add_node_in_shape(&mut self, sight: &Sight) -> Result<String> {
        let Shape { slots_per_process: slots, processes_per_node: processes } = self.hands.settings.shape;
        let before = self.hands.recorded();
        let mut run = |actions: Vec<Action>| {
            for action in actions {
                let reason = format!("The shape {processes}x{slots} is to be measured.");
                self.hands.carry_out(&mut self.job, &sight.task_managers, &Decision { action, reason })?;
            }
            let takes_processes = self.hands.fleet.iter().any(|fleet| fleet.provider().starts_processes());
            match self.hands.finish().pop() {
                Some(failure) => Err(Error::Failed(failure)),
                None => Ok((self.hands.recorded(), takes_processes)),
            }
        };
        let (after, takes_processes) = run(vec![Action::AddNode])?;
        let Some(Item::Node(node)) = after.into_iter().find(|item| !before.contains(item)) else {
            return Err(Error::Failed("no node was added".into()));
        };
        if takes_processes {
            run(vec![Action::StartProcess { node: node.clone(), slots }; processes as usize])?;
        }
        Ok(node)
    }
}

fn filling_every_slot(sight: &Sight, limit: u32) -> Result<Parallelism> {
    let vertices = &sight.reading.vertices;
    let own_slots =
        |task_manager: &TaskManager| task_manager.slots.saturating_sub(task_manager.foreign_slots);
    let slots: u32 = sight.task_managers.iter().map(own_slots).sum();
    let groups: std::collections::BTreeSet<_> = vertices.iter().map(|vertex| &vertex.slot_group).collect();
    let each = (slots / groups.len().max(1) as u32).max(1);
    if each > limit || vertices.iter().all(|vertex| vertex.max_parallelism < each) {
        return Err(Error::Failed(format!(
            "the job's greatest parallelism is too low to fill {slots} slots"
        )));
    }
    Ok(vertices.iter().map(|vertex| (vertex.id.clone(), each.min(vertex.max_parallelism))).collect())
}

/// The node's share of what the sources read, had its slowest vertex always been busy.
fn carried(interval: &Interval, hosted: &[&TaskManager]) -> Result<f64> {
    let read_per_s = source_rows_per_s(&interval.vertices());
    let mut busiest = (0.0, f64::NAN);
    for (index, vertex) in interval.after.vertices.iter().enumerate() {
        let (mut rows, mut own_rows, mut own_busy, mut own_count) = (0.0, 0.0, 0.0, 0.0);
        for (subtask, rates) in vertex.subtasks.iter().zip(interval.subtasks(index)) {
            let handled = if vertex.inputs.is_empty() { rates.rows_out_per_s } else { rates.rows_in_per_s };
            rows += handled;
            if hosted.iter().any(|task_manager| task_manager.id == subtask.task_manager) {
                (own_rows, own_busy, own_count) =
                    (own_rows + handled, own_busy + rates.busy, own_count + 1.0);
            }
        }
        // A vertex that is both source and sink tells no rows for each subtask.
        let share = if rows > 0.0 { own_rows / rows } else { own_count / vertex.subtasks.len() as f64 };
        let busy = own_busy / own_count;
        if busy > busiest.0 {
            busiest = (busy, read_per_s * share / busy);
        }
    }
    let (busy, rows_per_s) = busiest;
    if !rows_per_s.is_normal() {
        return Err(Error::Failed("the node handled no rows, or its metrics are missing".into()));
    }
    if busy < SATURATED {
        tracing::warn!(
            "the node was only {:.0}% busy; give the job a backlog for a true figure",
            100.0 * busy
        );
    }
    Ok(rows_per_s)
}

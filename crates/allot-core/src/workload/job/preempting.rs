//! What of a job can be preempted: each slot by itself, unless the profile fixes the size of its executors.

use super::{JobChange, JobView, Order};
use crate::workload::{Activity, Part, RunningPart};
use crate::{Cause, Grant, TaskSet};

impl JobView<'_> {
    pub(crate) fn running_parts(self) -> Vec<RunningPart> {
        let mut parts = Vec::new();
        for (&index, assignment) in &self.progress.assignments {
            let (executor, profile) = (self.executor(index), &self.job.stages()[assignment.stage].profile);
            if !self.app.can_be_preempted(executor) {
                continue;
            }
            let now = self.app.cx.now;
            let ran_for = now.awake.saturating_sub(assignment.last_start).min(now.wall.since(executor.placed_at));
            let activity =
                if assignment.turnover.has_short_tasks(now.awake) { Activity::TurningOver } else { Activity::Busy };
            let part = |part, grant, activity| RunningPart {
                part,
                grants: vec![(executor.worker.clone(), grant)],
                ran_for,
                activity,
            };
            if !profile.is_sum_of_slots() {
                parts.push(part(Part::Executor(index), executor.grant.clone(), activity));
                continue;
            }
            let needs = profile.task_request();
            let slot = |task, devices: &Grant, activity| {
                let grant = Grant {
                    cores: needs.cores,
                    memory: needs.memory,
                    resources: devices.resources.clone(),
                    ports: Vec::new(),
                };
                part(Part::Slot { executor: index, task }, grant, activity)
            };
            let running = assignment.running.iter().filter(|(task, _)| !assignment.preempted.contains(**task));
            parts.extend(running.map(|(task, devices)| slot(Some(*task), devices, activity)));
            let mut pool =
                profile.pool(&executor.grant, self.ledger(index).inventory()).beside(assignment.running.values());
            let vacant =
                (assignment.running.len()..assignment.slots as usize).map_while(|_| pool.acquire(&needs.resources));
            parts.extend(vacant.map(|devices| slot(None, &devices, Activity::TurningOver)));
        }
        parts
    }

    /// What the executor still holds once its preempted tasks have ended and its vacant slots are given back.
    pub(crate) fn grant_after_yielding(self, index: u32) -> Grant {
        let (assignment, grant) = (&self.progress.assignments[&index], &self.executor(index).grant);
        let staying = || assignment.running.iter().filter(|(task, _)| !assignment.preempted.contains(**task));
        let profile = &self.job.stages()[assignment.stage].profile;
        match staying().count() as u32 {
            0 => Grant::default(),
            count => profile.shrink(
                (grant, self.ledger(index).inventory()),
                staying().map(|(_, devices)| devices),
                profile.slots_kept_for(count),
            ),
        }
    }
}

impl JobChange<'_, '_> {
    pub(crate) fn preempt(&mut self, part: Part) {
        match part {
            Part::Slot { executor, task: Some(task) } => {
                self.order(executor, Order::Preempt(TaskSet::range(task, task)))
            }
            Part::Executor(index) => self.stop(index, Cause::Preempted),
            Part::Slot { task: None, .. } | Part::Gang => {}
        }
    }
}

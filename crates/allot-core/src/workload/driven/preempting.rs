//! Preempting a driver's executors. The driver is asked to give each up, so that its tasks and its data can move.

use super::{Driving, is_service};
use crate::Cause;
use crate::workload::{Action, Activity, AppView, Part, RunningPart, Step};

impl Driving {
    /// A service stays, since the files that it serves would have to be computed again.
    pub(in crate::workload) fn running_parts(&self, app: AppView<'_>) -> Vec<RunningPart> {
        let executors = (0..).zip(app.executors).filter(|(_, it)| app.can_be_preempted(it) && !is_service(it));
        let parts = executors.map(|(index, executor)| RunningPart {
            part: Part::Executor(index),
            grants: vec![(executor.worker.clone(), executor.grant.clone())],
            ran_for: app.cx.now.wall.since(executor.placed_at),
            activity: if self.idle.contains(&index) { Activity::Idle } else { Activity::Busy },
        });
        parts.collect()
    }

    pub(super) fn stop_overdue_victims(&mut self, step: &mut Step<'_>) {
        let (now, timeout) = (step.cx.now.awake, step.cx.policy.preemption.decommission_timeout);
        let earlier = std::mem::take(&mut self.decommission_deadlines);
        for index in 0..step.executors.len() as u32 {
            let executor = &step.executors[index as usize];
            if !executor.is_wanted() || executor.cause != Some(Cause::Preempted) {
                continue;
            }
            let deadline = earlier.get(&index).copied().unwrap_or(now.saturating_add(timeout));
            if deadline <= now {
                self.stop(step, index, Cause::Preempted);
            } else {
                self.decommission_deadlines.insert(index, deadline);
                step.act(Action::ReconcileAt(deadline));
            }
        }
    }
}

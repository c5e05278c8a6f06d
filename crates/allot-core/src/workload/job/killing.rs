//! Killing some of a job's tasks. One that an executor has stays that executor's until it is given back, so its slot
//! and its devices are counted for as long as its processes live.

use super::{JobChange, Order, TaskSet};
use crate::attempt::Attempt;

impl JobChange<'_, '_> {
    /// Tasks that have a result keep it.
    pub(crate) fn kill_tasks(&mut self, stage: usize, tasks: &TaskSet) {
        let (all, ours) = (&self.job.stages()[stage].tasks, &mut self.progress.stages[stage]);
        let Some(last) = tasks.iter().next_back() else { return };
        // Fresh tasks are all those from some number on, so the ones up to the last that is killed are no longer fresh.
        let passed = all.slice(ours.next, u64::MAX).within(0..=last);
        if !passed.is_empty() {
            ours.next = u64::from(last) + 1;
            ours.fresh -= passed.len();
            ours.put_back([(Attempt::default(), passed)]);
        }
        ours.kill_requested.add(tasks);

        let mut orders = Vec::new();
        for (index, assignment) in self.view().serving(stage) {
            let mut theirs = TaskSet::default();
            for granted in assignment.tasks.values() {
                theirs.add(&granted.clone().extract(tasks));
            }
            orders.extend((!theirs.is_empty()).then_some((index, Order::Kill(theirs))));
        }
        for (index, order) in orders {
            self.order(index, order);
        }
    }

    /// Records as killed those that no executor has any more. This comes before any task is granted.
    pub(super) fn close_killed_tasks(&mut self) {
        for ours in self.progress.stages.iter_mut().filter(|ours| !ours.kill_requested.is_empty()) {
            for tasks in ours.returned.values_mut() {
                ours.killed.add(&tasks.extract(&ours.kill_requested));
            }
            ours.kill_requested.extract(&ours.killed);
            ours.returned.retain(|_, tasks| !tasks.is_empty());
            ours.lone_since.retain(|attempt, _| ours.returned.contains_key(attempt));
            ours.not_before.retain(|attempt, _| ours.returned.contains_key(attempt));
        }
    }
}

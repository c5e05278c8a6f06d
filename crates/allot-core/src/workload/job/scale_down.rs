//! Slots that their stage has no task for. They pass to another stage if the profile allows, or else are given back.

use std::time::Duration;

use super::JobChange;
use super::scale_up::Shortfall;
use crate::attempt::Cause;
use crate::workload::{Action, Assignment, Order, StageState};

/// Idle slots are kept this long for a stage that could use them and has to wait for the last tasks of another.
const LINGER: Duration = Duration::from_secs(2);

impl JobChange<'_, '_> {
    /// Executors that take a stage beyond its limit on running tasks give up their slots as those fall idle.
    pub(super) fn mark_excess(&mut self, active: &[usize]) {
        for &stage in active {
            let Some(mut left) = self.job.stages()[stage].max_running else { continue };
            let counted = self.view().serving(stage).map(|(index, _)| index);
            for index in counted.filter(|index| !self.view().is_written_off(*index)).collect::<Vec<_>>() {
                let assignment = self.assignment(index);
                assignment.is_excess = assignment.slots > left;
                left = left.saturating_sub(assignment.slots);
            }
        }
    }

    pub(super) fn release_idle_slots(&mut self, states: &[StageState]) {
        let mut served: Vec<_> = self.progress.assignments.values().map(|it| it.stage).collect();
        served.sort_unstable();
        served.dedup();
        for stage in served {
            let is_waiting = self.awaits_recall(stage);
            for index in self.view().open_indices(stage) {
                match self.assignment(index) {
                    busy if busy.idle() == 0 => busy.lingers_until = None,
                    _ if is_waiting => {}
                    _ => self.release(index, states),
                }
            }
        }
    }

    fn release(&mut self, index: u32, states: &[StageState]) {
        let (stages, now) = (self.job.stages(), self.now());
        let Assignment { stage, slots, .. } = *self.assignment(index);
        let (load, room) = (
            self.assignment(index).load() as u32,
            self.view().ledger(index).within(&self.view().executor(index).grant),
        );
        let worker = &self.view().executor(index).worker;
        let successors: Vec<_> = (0..stages.len())
            .filter(|it| !self.view().is_gang(*it))
            // An executor gets its ports when it is placed.
            .filter(|it| stages[*it].ports == 0)
            .filter(|it| *it != stage && matches!(states[*it], StageState::Active | StageState::Blocked))
            .filter(|it| {
                stages[*it].profile.can_follow(&stages[stage].profile) && stages[*it].profile.slots_in(&room) > 0
            })
            .filter(|it| !self.progress.stages[*it].failed_starts.0.contains_key(worker))
            .filter(|it| !self.view().pauses(*it).is_blamed(worker))
            .collect();
        for &next in successors.iter().filter(|next| load == 0 && states[**next] == StageState::Active) {
            let headroom = self.view().headroom(next);
            let Some(Shortfall { slots: wanted, retries: None }) =
                self.view().shortfall(next).filter(|_| headroom.cores >= room.cores.into())
            else {
                continue;
            };
            if !self.view().is_shrinking(index) {
                let slots = stages[next].profile.slots_for(wanted, &room, headroom.slots);
                self.assignment(index).lingers_until = None;
                let (from, to) = (self.view().key(stage), self.view().key(next));
                self.step.act(Action::Reassign { executor: index, from, to });
                self.order(index, Order::Begin(next));
                self.order(index, Order::Keep(slots));
                self.dispatch(next);
            }
            return;
        }
        let is_next = |next: &usize| states[*next] == StageState::Blocked && self.job.before(*next).contains(&stage);
        if successors.iter().any(is_next) && self.progress.stages[stage].retries().next().is_none() {
            let until = *self.assignment(index).lingers_until.get_or_insert(now + LINGER);
            if now < until {
                self.step.act(Action::ReconcileAt(until));
                return;
            }
        }
        match stages[stage].profile.slots_kept_for(load) {
            _ if load == 0 => self.stop(index, Cause::Released),
            kept if kept < slots => self.order(index, Order::Keep(kept)),
            _ => {}
        }
    }
}

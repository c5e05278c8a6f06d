//! Slots that their stage has no task for. They pass to another stage if the profile allows, or else are given back.

use super::Tending;
use crate::application::Timestamp;
use crate::job::{Assignment, Order, StageState};

/// Idle slots are kept this long for a stage that could use them and has to wait for the last tasks of another.
const LINGER_MS: u64 = 2000;

impl Tending<'_> {
    pub(super) fn release_idle_slots(&mut self, states: &[StageState]) {
        let mut served: Vec<_> = self.progress.assignments.values().map(|it| it.stage).collect();
        served.sort_unstable();
        served.dedup();
        for stage in served {
            let is_waiting = self.awaits_recall(stage);
            for index in self.open_indices(stage) {
                match self.assignment(index) {
                    busy if busy.idle() == 0 => busy.lingers_until = None,
                    _ if is_waiting => {}
                    _ => self.release(index, states),
                }
            }
        }
    }

    /// Whether an order is on its way that may take something from its grant, so that what is left is not known.
    pub(super) fn is_shrinking(&self, index: u32) -> bool {
        let (assignment, grant) = (&self.progress.assignments[&index], &self.executor(index).grant);
        let profile = &self.job.stages()[assignment.stage].profile;
        assignment.orders.iter().any(|order| matches!(order, Order::Keep(_)))
            && profile.shrink((grant, self.ledger(index).inventory()), std::iter::empty(), assignment.slots) != *grant
    }

    fn release(&mut self, index: u32, states: &[StageState]) {
        let (stages, now) = (self.job.stages(), self.now);
        let Assignment { stage, slots, .. } = *self.assignment(index);
        let (load, room) =
            (self.assignment(index).load() as u32, self.ledger(index).within(&self.executor(index).grant));
        let worker = &self.executor(index).worker;
        let heirs: Vec<_> = (0..stages.len())
            .filter(|it| *it != stage && matches!(states[*it], StageState::Active | StageState::Blocked))
            .filter(|it| {
                stages[*it].profile.can_follow(&stages[stage].profile) && stages[*it].profile.slots_in(&room) > 0
            })
            .filter(|it| !self.progress.stages[*it].strikes.contains_key(worker))
            .collect();
        for &heir in heirs.iter().filter(|heir| load == 0 && states[**heir] == StageState::Active) {
            let headroom = self.headroom(heir);
            let Some((wanted, None)) = self.shortfall(heir).filter(|_| headroom.cores >= room.cores.into()) else {
                continue;
            };
            if !self.is_shrinking(index) {
                let slots = stages[heir].profile.slots_for(wanted, &room, headroom.slots);
                self.assignment(index).lingers_until = None;
                self.order(index, Order::Begin(heir));
                self.order(index, Order::Keep(slots));
                self.deal(heir);
            }
            return;
        }
        let is_next = |heir: &usize| states[*heir] == StageState::Blocked && self.job.before(*heir).contains(&stage);
        if heirs.iter().any(is_next) && self.progress.stages[stage].choosy().next().is_none() {
            let until = *self.assignment(index).lingers_until.get_or_insert(Timestamp(now.0 + LINGER_MS));
            // The second test is for a clock that has been set back.
            if now < until && until.0 <= now.0 + LINGER_MS {
                self.cluster.alarms.insert((until, self.app.id.clone()));
                return;
            }
        }
        match stages[stage].profile.slots_kept_for(load) {
            _ if load == 0 => self.stop(index),
            kept if kept < slots => self.order(index, Order::Keep(kept)),
            _ => {}
        }
    }
}

//! Granting tasks to executors, ahead of need, and taking them back for a slot that would otherwise be idle.

use super::JobChange;
use super::retries::IdleSlots;
use crate::attempt::Cause;
use crate::workload::{Assignment, Order};

/// An executor is granted this many reports' worth of tasks ahead, and never more than the limit.
const REPORTS_AHEAD: u64 = 4;
const MOST_AHEAD: u64 = 4096;
/// The text that may go with the tasks of one order.
const ORDER_BYTES: u64 = 1 << 20;

fn is_recalling(assignment: &Assignment) -> bool {
    assignment.orders.iter().any(|order| matches!(order, Order::Recall(_)))
}

impl JobChange<'_, '_> {
    pub(super) fn dispatch(&mut self, stage: usize) {
        let open = self.view().open_indices(stage);
        if self.dispatch_retries(stage, &open) == IdleSlots::MakeWay {
            return;
        }
        self.fill(stage, &open);
        if self.view().idle_slots(stage) > 0 && self.supersede_written_off(stage) {
            self.fill(stage, &open);
        }
        match self.view().idle_slots(stage) {
            // While retries wait for a certain slot, executors get nothing ahead, or no slot would ever be seen idle.
            0 if self.progress.stages[stage].retries().next().is_some() => {}
            0 => self.grant_ahead(stage, &open),
            idle => self.recall(stage, idle),
        }
    }

    /// Whether tasks may be on their way back for the idle slots.
    pub(super) fn awaits_recall(&self, stage: usize) -> bool {
        self.view().open(stage).any(|(_, it)| is_recalling(it))
    }

    pub(super) fn largest_order(&self, stage: usize) -> u64 {
        (ORDER_BYTES / u64::from(self.job.stages()[stage].entry_bytes).max(1)).max(1)
    }

    fn grant(&mut self, stage: usize, index: u32, mut count: u64) {
        let (all, largest) = (&self.job.stages()[stage].tasks, self.largest_order(stage));
        while count > 0
            && let Some((attempt, tasks)) = self.progress.stages[stage].take_unrestricted(all, count.min(largest))
        {
            count -= tasks.len();
            self.order(index, Order::Run(tasks, attempt));
        }
    }

    fn fill(&mut self, stage: usize, open: &[u32]) {
        for &index in open {
            let idle = self.assignment(index).idle();
            self.grant(stage, index, idle);
        }
    }

    /// Near the end each gets a smaller part of what is left, so that little has to be taken back. One that may be
    /// about to be paused gets none, since it would fail them all before they could be taken back.
    fn grant_ahead(&mut self, stage: usize, open: &[u32]) {
        let part = self.progress.stages[stage].unrestricted().div_ceil(2 * open.len().max(1) as u64);
        let most = MOST_AHEAD.min(4 * self.largest_order(stage));
        for &index in open {
            let view = self.view();
            let worker = &view.executor(index).worker;
            if view.pauses(stage).is_in_doubt(view.app.workers(), worker)
                || view.app.cx.entitlement.is_reserved_for_other(worker)
            {
                continue;
            }
            let it = self.assignment(index);
            // Until its first result, it may be on a bad machine.
            let ahead = if it.pace == 0 { 1 } else { (REPORTS_AHEAD * it.pace).max(it.slots.into()).min(most) };
            let count = if is_recalling(it) { 0 } else { ahead.saturating_sub(it.surplus()).min(part) };
            self.grant(stage, index, count);
        }
    }

    /// An executor that may not go on gives back the tasks that wait there and the slots that fall idle, and ends with
    /// the last task that runs.
    pub(super) fn leave_if_unfit(&mut self, index: u32) {
        if !self.view().executor(index).is_wanted() || self.view().may_go_on(index) {
            return;
        }
        let stages = self.job.stages();
        match self.assignment(index) {
            empty if empty.load() == 0 => self.stop(index, Cause::Released),
            busy if is_recalling(busy) => {}
            busy if busy.surplus() == 0 => {
                let kept = stages[busy.stage].profile.slots_kept_for(busy.load() as u32);
                if kept < busy.slots {
                    self.order(index, Order::Keep(kept));
                }
            }
            busy => {
                let tasks = busy.unstarted().iter().rev().take(busy.surplus() as usize).collect();
                self.order(index, Order::Recall(tasks));
            }
        }
    }

    /// Asks those with the most tasks waiting. The tasks stay theirs until they answer.
    fn recall(&mut self, stage: usize, mut idle: u64) {
        if self.awaits_recall(stage) {
            return;
        }
        let mut donors: Vec<_> = self.view().open(stage).map(|(index, it)| (it.surplus(), index)).collect();
        donors.sort_unstable();
        while idle > 0
            && let Some((surplus @ 1.., index)) = donors.pop()
        {
            let count = idle.max(surplus / 2).min(surplus);
            let tasks = self.assignment(index).unstarted().iter().rev().take(count as usize).collect();
            self.order(index, Order::Recall(tasks));
            idle = idle.saturating_sub(count);
        }
    }
}

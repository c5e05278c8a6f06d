//! Granting tasks to executors, ahead of need, and taking them back for a slot that would otherwise be idle.

use super::Tending;
use crate::{Assignment, Attempt, Avoid, Order, Request, TaskPool};

/// An executor is granted this many reports' worth of tasks ahead, and never more than the limit.
const REPORTS_AHEAD: u64 = 4;
const MOST_AHEAD: u64 = 4096;
/// The text that may go with the tasks of one order.
const ORDER_BYTES: u64 = 1 << 20;

fn is_recalling(assignment: &Assignment) -> bool {
    assignment.orders.iter().any(|order| matches!(order, Order::Recall(_)))
}

impl Tending<'_> {
    pub(super) fn deal(&mut self, stage: usize) {
        let open = self.open_indices(stage);
        let retries: Vec<_> = self.progress.stages[stage].choosy().map(|(attempt, _)| attempt.clone()).collect();
        retries.iter().for_each(|attempt| self.deal_retries(stage, &open, attempt));
        self.fill(stage, &open);
        if self.idle_slots(stage) > 0 && self.give_up_on_lost(stage) {
            self.fill(stage, &open);
        }
        match self.idle_slots(stage) {
            // While retries wait for a certain slot, executors get nothing ahead, or no slot would ever be seen idle.
            0 if self.progress.stages[stage].choosy().next().is_some() => {}
            0 => self.grant_ahead(stage, &open),
            idle => self.recall(stage, idle),
        }
    }

    pub(super) fn idle_slots(&self, stage: usize) -> u64 {
        self.open(stage).map(|(_, it)| it.idle()).sum()
    }

    /// Whether tasks may be on their way back for the idle slots.
    pub(super) fn awaits_recall(&self, stage: usize) -> bool {
        self.open(stage).any(|(_, it)| is_recalling(it))
    }

    fn largest_order(&self, stage: usize) -> u64 {
        (ORDER_BYTES / u64::from(self.job.stages()[stage].entry_bytes).max(1)).max(1)
    }

    fn grant(&mut self, stage: usize, index: u32, mut count: u64) {
        let (all, largest) = (&self.job.stages()[stage].tasks, self.largest_order(stage));
        while count > 0
            && let Some((attempt, tasks)) = self.progress.stages[stage].take_plain(all, count.min(largest))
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

    /// Near the end each gets a smaller part of what is left, so that little has to be taken back.
    fn grant_ahead(&mut self, stage: usize, open: &[u32]) {
        let part = self.progress.stages[stage].plain().div_ceil(2 * open.len().max(1) as u64);
        let most = MOST_AHEAD.min(4 * self.largest_order(stage));
        for &index in open {
            let it = self.assignment(index);
            let ahead = (REPORTS_AHEAD * it.pace).max(it.slots.into()).min(most);
            let count = if is_recalling(it) { 0 } else { ahead.saturating_sub(it.surplus()).min(part) };
            self.grant(stage, index, count);
        }
    }

    /// Asks those with the most tasks waiting. The tasks stay theirs until they answer.
    fn recall(&mut self, stage: usize, mut idle: u64) {
        if self.awaits_recall(stage) {
            return;
        }
        let mut donors: Vec<_> = self.open(stage).map(|(index, it)| (it.surplus(), index)).collect();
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

    /// How many of `limit` tasks the pool of this executor takes, away from where they failed.
    fn room_away(&self, index: u32, mut pool: TaskPool, avoid: &Avoid, limit: u64) -> u64 {
        let (worker, stage) = (&self.executor(index).worker, self.progress.assignments[&index].stage);
        let amounts = &self.job.stages()[stage].profile.task().resources;
        let mut acquire = || pool.acquire_avoiding(amounts, |name, address| avoid.covers(worker, name, address));
        (0..limit).take_while(|_| !avoid.covers_all_of(worker) && acquire().is_some()).count() as u64
    }

    /// Whether an executor of the stage has another place for the task, even if that is busy now.
    pub(super) fn has_other_place(&self, stage: usize, avoid: &Avoid) -> bool {
        self.open(stage)
            .any(|(index, _)| self.room_away(index, TaskPool::new(&self.executor(index).grant), avoid, 1) > 0)
    }

    /// What will be free in the executor once all its tasks have started.
    fn free_pool(&self, index: u32) -> TaskPool {
        let (executor, assignment) = (self.executor(index), &self.progress.assignments[&index]);
        let amounts = &self.job.stages()[assignment.stage].profile.task().resources;
        let mut pool = TaskPool::new(&executor.grant);
        assignment.running.values().for_each(|task| pool.hold(task));
        for (attempt, tasks) in assignment.tasks.iter().rev() {
            for _ in tasks.iter().filter(|task| !assignment.running.contains_key(task)) {
                pool.acquire_preferring(amounts, |name, address| attempt.avoid.covers(&executor.worker, name, address));
            }
        }
        pool
    }

    /// A broken device fails its tasks at once, and so is always the one that is free. So a retry waits for another
    /// place for as long as the job holds one or the cluster has one free.
    fn deal_retries(&mut self, stage: usize, open: &[u32], attempt: &Attempt) {
        if !self.has_other_place(stage, &attempt.avoid) {
            let mut wanted = self.job.stages()[stage].profile.smallest_executor();
            if attempt.avoid.0.values().any(|devices| !devices.is_empty()) {
                // The cores for another device may be those that the failed attempt is about to give back.
                wanted = Request { resources: wanted.resources, ..Request::default() };
            }
            if self.idle_slots(stage) > 0 && self.place(stage, &wanted, &attempt.avoid).is_none() {
                self.progress.stages[stage].relent(attempt);
            }
            return;
        }
        for &index in open {
            let idle = self.assignment(index).idle().min(self.largest_order(stage));
            let count = if idle > 0 { self.room_away(index, self.free_pool(index), &attempt.avoid, idle) } else { 0 };
            let tasks = self.progress.stages[stage].take_returned(attempt, count);
            if !tasks.is_empty() {
                self.order(index, Order::Run(tasks, attempt.clone()));
            }
        }
    }
}

//! Getting a retry away from where it failed.
//!
//! A broken device fails its tasks at once, and so is always the one that is free. So a retry waits for another place
//! while the job holds one or the cluster has one free, and is granted only for a slot there that is idle now.

use super::Tending;
use crate::application::Timestamp;
use crate::job::{Attempt, Order};
use crate::placement::Avoid;
use crate::resources::{Mib, Request, TaskPool};

/// One failure says little against a device, so a retry waits only this long unless more have failed there.
const LONE_RETRY_WAITS_MS: u64 = 60_000;

/// What is to become of the slots that the retries have left idle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum IdleSlots {
    Fill,
    /// They are given back, because a retry needs their cores, or their part of a limit, on another device.
    MakeWay,
}

/// An executor with idle slots, and what will be free in it once all its tasks have started.
struct Vacancy {
    index: u32,
    pool: TaskPool,
}

impl Tending<'_> {
    pub(super) fn deal_retries(&mut self, stage: usize, open: &[u32]) -> IdleSlots {
        let ours = &mut self.progress.stages[stage];
        for (attempt, since) in ours.lone_since.clone() {
            match Timestamp(since.0 + LONE_RETRY_WAITS_MS) {
                until if until <= self.now => drop(ours.relent(&attempt, Avoid::default())),
                until => _ = self.cluster.alarms.insert((until, self.app.id.clone())),
            }
        }
        let waiting: Vec<_> = ours.choosy().map(|(attempt, _)| attempt.clone()).collect();
        let idle = open.iter().filter(|index| !waiting.is_empty() && self.progress.assignments[index].idle() > 0);
        let mut vacancies: Vec<_> =
            idle.filter(|index| !self.is_shrinking(**index)).map(|index| self.vacancy(*index)).collect();
        let mut verdict = IdleSlots::Fill;
        for attempt in waiting {
            if vacancies.is_empty() {
                break;
            }
            let (avoid, slots) = (attempt.avoid.choices())
                .find_map(|avoid| self.prospect(stage, &avoid, &vacancies).map(|slots| (avoid, slots)))
                .unwrap_or((Avoid::default(), IdleSlots::Fill));
            verdict = if slots == IdleSlots::MakeWay { slots } else { verdict };
            let attempt =
                if avoid == attempt.avoid { attempt } else { self.progress.stages[stage].relent(&attempt, avoid) };
            for at in (0..vacancies.len()).rev() {
                let Some(waiting) =
                    self.progress.stages[stage].returned.get(&attempt).filter(|_| !attempt.avoid.is_empty())
                else {
                    break;
                };
                if !self.offer(stage, (&attempt, waiting.len()), &mut vacancies[at]) {
                    vacancies.swap_remove(at);
                }
            }
        }
        verdict
    }

    /// Whether the stage has or can get a place that avoids this, and what that takes.
    fn prospect(&self, stage: usize, avoid: &Avoid, vacancies: &[Vacancy]) -> Option<IdleSlots> {
        let profile = &self.job.stages()[stage].profile;
        let (mut wanted, headroom) = (profile.smallest_executor(), self.headroom(stage));
        if self.has_other_place(stage, avoid)
            || self.is_about_to_free(stage)
            || (headroom.allows(&wanted) && self.place(stage, &wanted, avoid).is_some())
        {
            return Some(IdleSlots::Fill);
        }
        if avoid.0.values().any(|devices| !devices.is_empty()) {
            wanted = Request { cores: 0, memory: Mib(0), ..wanted };
        }
        let may_add = headroom.executors > 0;
        let would_shrink = |Vacancy { index, .. }: &Vacancy| match &self.progress.assignments[index] {
            empty if empty.load() == 0 => true,
            busy => may_add && profile.slots_kept_for(busy.load() as u32) < busy.slots,
        };
        (vacancies.iter().any(would_shrink) && self.place(stage, &wanted, avoid).is_some())
            .then_some(IdleSlots::MakeWay)
    }

    /// Whether an executor of the stage has a place that avoids this, even if that is busy now.
    pub(super) fn has_other_place(&self, stage: usize, avoid: &Avoid) -> bool {
        self.open(stage).any(|(index, _)| self.acquire(index, &mut self.pool(index), avoid))
    }

    /// Whether the stage is giving back devices, which are then neither its own nor free.
    pub(super) fn is_about_to_free(&self, stage: usize) -> bool {
        self.serving(stage).any(|(index, _)| self.is_leaving(index))
    }

    fn pool(&self, index: u32) -> TaskPool {
        let profile = &self.job.stages()[self.progress.assignments[&index].stage].profile;
        profile.pool(&self.executor(index).grant, self.ledger(index).inventory())
    }

    fn acquire(&self, index: u32, pool: &mut TaskPool, avoid: &Avoid) -> bool {
        let (worker, stage) = (&self.executor(index).worker, self.progress.assignments[&index].stage);
        let amounts = &self.job.stages()[stage].profile.task().resources;
        !avoid.covers_all_of(worker)
            && pool.acquire_avoiding(amounts, |name, at| avoid.covers(worker, name, at)).is_some()
    }

    fn vacancy(&self, index: u32) -> Vacancy {
        let (executor, assignment) = (self.executor(index), &self.progress.assignments[&index]);
        let amounts = &self.job.stages()[assignment.stage].profile.task().resources;
        let mut pool = self.pool(index).beside(assignment.running.values());
        // With a slot idle, every task that it has heard of is running. The others start in the order given.
        for order in &assignment.orders {
            let Order::Run(tasks, attempt) = order else { continue };
            for _ in tasks.iter().take(assignment.slots as usize) {
                pool.acquire_preferring(amounts, |name, address| attempt.avoid.covers(&executor.worker, name, address));
            }
        }
        Vacancy { index, pool }
    }

    /// Grants as many of the retries as have a place there. Returns whether slots are still idle.
    fn offer(
        &mut self,
        stage: usize,
        (attempt, waiting): (&Attempt, u64),
        Vacancy { index, pool }: &mut Vacancy,
    ) -> bool {
        let idle = self.progress.assignments[index].idle();
        let most = idle.min(waiting).min(self.largest_order(stage));
        let count = (0..most).take_while(|_| self.acquire(*index, pool, &attempt.avoid)).count() as u64;
        if count > 0 {
            let tasks = self.progress.stages[stage].take_returned(attempt, count);
            self.order(*index, Order::Run(tasks, attempt.clone()));
        }
        count < idle
    }
}

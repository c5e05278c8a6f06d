//! Getting a retry away from where it failed.
//!
//! A broken device fails its tasks at once, and so is always the one that is free. So a retry waits for another place
//! while the job holds one or the cluster has one free, and is granted only for a slot there that is idle now.

use super::JobChange;
use crate::attempt::{Attempt, WAIT_FOR_ANOTHER_PLACE};
use crate::placement::Avoid;
use crate::resources::{Mib, Request, TaskPool};
use crate::time::Uptime;
use crate::workload::{Action, JobView, Order};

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

impl JobView<'_> {
    /// What a retry may settle for avoiding, best first. It does not go back to a place that could not start it, or
    /// is suspected of failing the stage, while the cluster has another.
    pub(super) fn acceptable_choices(self, stage: usize, attempt: &Attempt) -> Vec<Avoid> {
        let mut choices = attempt.avoid.choices();
        let is_blamed = !attempt.failed_starts.0.is_empty()
            || attempt.avoid.places.keys().any(|worker| self.pauses(stage).is_blamed(worker));
        let is_suspected = self.suspicion_ends(stage, attempt).is_some();
        let is_worth_waiting_for = |choice: &Avoid| {
            (is_blamed && self.could_start_without(stage, choice))
                || (is_suspected && self.has_room_when_idle(stage, choice))
        };
        match choices.iter().position(is_worth_waiting_for) {
            Some(mildest) => choices.truncate(mildest + 1),
            None => choices.push(Avoid::default()),
        }
        choices
    }

    /// Until when the places where the attempt has failed are suspected, if any is.
    fn suspicion_ends(self, stage: usize, attempt: &Attempt) -> Option<Uptime> {
        let ends = attempt.avoid.places.keys().filter_map(|worker| self.pauses(stage).suspected_until(worker));
        ends.max().filter(|end| self.app.cx.now.awake < *end)
    }

    /// Whether the stage has or can get a place that avoids this, and what that takes.
    fn prospect(self, stage: usize, avoid: &Avoid, vacancies: &[Vacancy]) -> Option<IdleSlots> {
        let profile = &self.job.stages()[stage].profile;
        let (mut wanted, headroom) = (profile.smallest_executor(), self.headroom(stage));
        if self.has_other_place(stage, avoid)
            || self.is_about_to_free(stage)
            || (headroom.allows(&wanted) && self.place(stage, &wanted, avoid).is_some())
        {
            return Some(IdleSlots::Fill);
        }
        if !avoid.whole_workers && avoid.places.values().any(|devices| !devices.is_empty()) {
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
    pub(super) fn has_other_place(self, stage: usize, avoid: &Avoid) -> bool {
        self.open(stage).any(|(index, _)| self.acquire(index, &mut self.pool(index), avoid))
    }

    /// Whether the stage is giving back devices, which are then neither its own nor free.
    pub(super) fn is_about_to_free(self, stage: usize) -> bool {
        self.serving(stage).any(|(index, _)| self.is_leaving(index))
    }

    fn pool(self, index: u32) -> TaskPool {
        let profile = &self.job.stages()[self.progress.assignments[&index].stage].profile;
        profile.pool(&self.executor(index).grant, self.ledger(index).inventory())
    }

    fn acquire(self, index: u32, pool: &mut TaskPool, avoid: &Avoid) -> bool {
        let (worker, stage) = (&self.executor(index).worker, self.progress.assignments[&index].stage);
        let amounts = &self.job.stages()[stage].profile.task().resources;
        !avoid.covers_all_of(worker)
            && pool.acquire_avoiding(amounts, |name, at| avoid.covers(worker, name, at)).is_some()
    }

    fn vacancy(self, index: u32) -> Vacancy {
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
}

impl JobChange<'_, '_> {
    pub(super) fn end_backoffs(&mut self, stage: usize) {
        let now = self.now();
        let not_before = &mut self.progress.stages[stage].not_before;
        not_before.retain(|_, until| now < *until);
        self.step.actions.extend(not_before.values().min().copied().map(Action::ReconcileAt));
    }

    /// One failure says little against a place, so a retry waits for another only so long, unless more have failed there.
    fn relax_lone_retries(&mut self, stage: usize) {
        for (attempt, since) in self.progress.stages[stage].lone_since.clone() {
            let until = since + WAIT_FOR_ANOTHER_PLACE;
            if self.now() < until {
                self.step.act(Action::ReconcileAt(until));
            } else if let Some(mildest) = self.view().acceptable_choices(stage, &attempt).pop() {
                self.progress.stages[stage].relax(&attempt, mildest);
            }
        }
    }

    pub(super) fn dispatch_retries(&mut self, stage: usize, open: &[u32]) -> IdleSlots {
        self.relax_lone_retries(stage);
        let waiting: Vec<_> = self.progress.stages[stage].retries().map(|(attempt, _)| attempt.clone()).collect();
        let suspicion_ends = waiting.iter().filter_map(|attempt| self.view().suspicion_ends(stage, attempt)).min();
        self.step.actions.extend(suspicion_ends.map(Action::ReconcileAt));
        let idle = open.iter().filter(|index| !waiting.is_empty() && self.progress.assignments[index].idle() > 0);
        let mut vacancies: Vec<_> =
            idle.filter(|index| !self.view().is_shrinking(**index)).map(|index| self.view().vacancy(*index)).collect();
        let mut verdict = IdleSlots::Fill;
        for attempt in waiting {
            if vacancies.is_empty() {
                break;
            }
            let mut choices = self.view().acceptable_choices(stage, &attempt);
            let mildest = choices.pop().expect("there is always a choice");
            let prospect = |avoid: &Avoid| self.view().prospect(stage, avoid, &vacancies);
            let (avoid, slots) =
                match choices.into_iter().find_map(|avoid| prospect(&avoid).map(|slots| (avoid, slots))) {
                    Some(better) => better,
                    None if mildest.is_empty() => (mildest, IdleSlots::Fill),
                    None => (mildest.clone(), prospect(&mildest).unwrap_or(IdleSlots::Fill)),
                };
            verdict = if slots == IdleSlots::MakeWay { slots } else { verdict };
            let attempt =
                if avoid == attempt.avoid { attempt } else { self.progress.stages[stage].relax(&attempt, avoid) };
            for at in (0..vacancies.len()).rev() {
                let Some(waiting) =
                    self.progress.stages[stage].returned.get(&attempt).filter(|_| !attempt.avoid.is_empty())
                else {
                    break;
                };
                if !self.offer(stage, &attempt, waiting.len(), &mut vacancies[at]) {
                    vacancies.swap_remove(at);
                }
            }
        }
        verdict
    }

    /// Grants as many of the retries as have a place there. Returns whether slots are still idle.
    fn offer(&mut self, stage: usize, attempt: &Attempt, waiting: u64, Vacancy { index, pool }: &mut Vacancy) -> bool {
        let idle = self.progress.assignments[index].idle();
        let most = idle.min(waiting).min(self.largest_order(stage));
        let count = (0..most).take_while(|_| self.view().acquire(*index, pool, &attempt.avoid)).count() as u64;
        if count > 0 {
            let tasks = self.progress.stages[stage].take_returned(attempt, count);
            self.order(*index, Order::Run(tasks, attempt.clone()));
        }
        count < idle
    }
}

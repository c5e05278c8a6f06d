//! Questions about one job's executors. Scheduling and `allot why` ask the same ones.

use crate::attempt::{Attempt, Executor, ExecutorState, Next};
use crate::ids::WorkerId;
use crate::pauses::{PausesOfWork, WorkKey};
use crate::placement::{Avoid, Members};
use crate::resources::Ledger;
use crate::workers::Presence;
use crate::workload::{AppView, Assignment, Job, Order, Progress, StageState};

#[derive(Clone, Copy)]
pub(crate) struct JobView<'a> {
    pub(crate) app: AppView<'a>,
    pub(crate) job: &'a Job,
    pub(crate) progress: &'a Progress,
}

impl<'a> JobView<'a> {
    pub(super) fn executor(self, index: u32) -> &'a Executor {
        self.app.executor(index)
    }

    pub(super) fn ledger(self, index: u32) -> &'a Ledger {
        &self.app.workers().known(&self.executor(index).worker).ledger
    }

    fn is_connected(self, index: u32) -> bool {
        self.app.workers().presence(&self.executor(index).worker) == Presence::Connected
    }

    pub(super) fn key(self, stage: usize) -> WorkKey {
        WorkKey::Stage(self.app.id.number(), stage)
    }

    pub(super) fn key_of(self, index: u32) -> WorkKey {
        self.key(self.progress.assignments[&index].stage)
    }

    pub(crate) fn pauses(self, stage: usize) -> PausesOfWork<'a> {
        self.app.cx.pauses.of(&self.key(stage))
    }

    /// Whether it starts no more tasks, because it was killed or too many have failed.
    pub(crate) fn is_halted(self) -> bool {
        self.app.is_killed || self.progress.has_failed_enough(self.job)
    }

    pub(crate) fn active_stages(self, states: &[StageState]) -> Vec<usize> {
        let is_halted = self.is_halted();
        (0..states.len()).filter(|stage| !is_halted && states[*stage] == StageState::Active).collect()
    }

    /// Whether its place is in service, not paused for its stage and not reserved for someone else, and the job is
    /// neither held nor beyond its limit.
    pub(super) fn may_go_on(self, index: u32) -> bool {
        let executor = self.executor(index);
        self.app.workers().known(&executor.worker).may_go_on(&executor.grant)
            && !self.app.is_held
            && !self.progress.assignments[&index].is_excess
            && !self.app.cx.entitlement.must_leave(index, executor)
            && !self.could_outstay_reservation(index)
            && !self.app.cx.pauses.of(&self.key_of(index)).turns_out(&self.app.executor_id(index), executor)
    }

    /// A task that waits inside an executor would start later than its time limit was reckoned from.
    fn could_outstay_reservation(self, index: u32) -> bool {
        self.app.spec.task_time_limit.is_some()
            && self.progress.assignments[&index].surplus() > 0
            && self.app.cx.entitlement.is_reserved_for_other(&self.executor(index).worker)
    }

    pub(super) fn serving(self, stage: usize) -> impl Iterator<Item = (u32, &'a Assignment)> {
        self.progress.assignments.iter().filter(move |(_, it)| it.stage == stage).map(|(index, it)| (*index, it))
    }

    /// The stage's executors that can be given tasks now.
    pub(super) fn open(self, stage: usize) -> impl Iterator<Item = (u32, &'a Assignment)> {
        self.serving(stage).filter(move |(index, assignment)| {
            !assignment.closing
                && self.executor(*index).is_wanted()
                && self.is_connected(*index)
                && self.may_go_on(*index)
        })
    }

    pub(super) fn open_indices(self, stage: usize) -> Vec<u32> {
        self.open(stage).map(|(index, _)| index).collect()
    }

    pub(super) fn idle_slots(self, stage: usize) -> u64 {
        self.open(stage).map(|(_, assignment)| assignment.idle()).sum()
    }

    /// Whether the executor has been told to stop, and its worker is there to say when it has.
    pub(super) fn is_leaving(self, index: u32) -> bool {
        self.executor(index).state == ExecutorState::Stopping && self.is_connected(index)
    }

    /// If its worker is lost, what follows for a task of its that has no past.
    pub(super) fn after_loss(self, index: u32) -> Option<Next> {
        let executor = self.executor(index);
        let ending = executor.ending(self.app.out_of_reach(executor)?);
        Some(self.app.retry_policy(0).next(&Attempt::default(), &ending, |_| true))
    }

    /// Whether its worker is lost, and tasks wait for that to return.
    pub(super) fn is_awaited(self, index: u32) -> bool {
        self.after_loss(index) == Some(Next::AwaitWorker)
            && self.progress.assignments[&index].load() > 0
            && !self.is_halted()
    }

    /// Whether its worker is lost, and nothing waits for that to return.
    pub(super) fn is_written_off(self, index: u32) -> bool {
        self.app.out_of_reach(self.executor(index)).is_some() && !self.is_awaited(index)
    }

    /// How many tasks were granted ahead to executors that are awaited, and so wait with them.
    pub(crate) fn awaited_surplus(self, stage: usize) -> u64 {
        self.serving(stage).filter(|(index, _)| self.is_awaited(*index)).map(|(_, it)| it.surplus()).sum()
    }

    /// That of each executor that is awaited.
    pub(crate) fn awaited_workers(self) -> impl Iterator<Item = &'a WorkerId> {
        let awaited = self.progress.assignments.keys().filter(move |index| self.is_awaited(**index));
        awaited.map(move |index| &self.executor(*index).worker)
    }

    /// Whether an order is on its way that may take something from its grant, so that what is left is not known.
    pub(super) fn is_shrinking(self, index: u32) -> bool {
        let (assignment, grant) = (&self.progress.assignments[&index], &self.executor(index).grant);
        let profile = &self.job.stages()[assignment.stage].profile;
        assignment.orders.iter().any(|order| matches!(order, Order::Keep(_)))
            && profile.shrink((grant, self.ledger(index).inventory()), std::iter::empty(), assignment.slots) != *grant
    }

    /// Whether workers in service could hold an executor of the stage without these places.
    pub(super) fn has_room_when_idle(self, stage: usize, avoid: &Avoid) -> bool {
        let request = self.job.stages()[stage].profile.smallest_executor();
        self.app.has_room_when_idle(Members { request: &request, size: 1 }, avoid)
    }

    /// The same, with the workers that are worth waiting for.
    pub(super) fn could_start_without(self, stage: usize, avoid: &Avoid) -> bool {
        let request = self.job.stages()[stage].profile.smallest_executor();
        self.app.could_start_without(Members { request: &request, size: 1 }, &self.key(stage), avoid)
    }
}

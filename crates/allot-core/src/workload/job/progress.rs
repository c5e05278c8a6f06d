//! How far a job has come.
//!
//! Invariant: each task is in exactly one place. It is fresh, in its stage's `returned`, in one assignment, counted as
//! finished, in `failed` or in `killed`. A result counts only if it comes from the assignment that has the task.

use std::collections::BTreeMap;

use crate::attempt::{Attempt, FailedStarts, RunAgain};
use crate::ids::{AppId, WorkerId};
use crate::placement::Avoid;
use crate::time::Uptime;
use crate::workload::{Assignment, Job, Order, TaskFailure, TaskSet};

/// Failures beyond these are recorded by their numbers alone.
const FAILURES_KEPT: usize = 20;

/// The tasks of one stage that no executor has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StageProgress {
    /// The stage's tasks from this number on are fresh: they have never been granted.
    pub next: u64,
    /// How many those are.
    pub fresh: u64,
    /// Tasks to be granted again. No set is empty.
    pub returned: BTreeMap<Attempt, TaskSet>,
    /// How many have succeeded.
    pub finished: u64,
    /// Those whose last attempt failed.
    pub failed: TaskSet,
    /// How many attempts failed and were followed by another.
    pub retried: u64,
    /// Since when a retry has waited that is the only one to have failed in its place. Need not be stored.
    pub lone_since: BTreeMap<Attempt, Uptime>,
    /// Retries that pause before their next attempt. Need not be stored.
    pub not_before: BTreeMap<Attempt, Uptime>,
    /// Workers on which its executors ended with nothing to show.
    pub failed_starts: FailedStarts,
    /// What the last of those said.
    pub why_not_started: String,
    /// Set if no worker can start its command or if its gang has failed, and says why.
    pub abandoned: Option<String>,
    /// Those that were killed by their numbers.
    pub killed: TaskSet,
    /// Those that are killed as soon as their executors give them back.
    pub kill_requested: TaskSet,
    /// Set once the gang of the stage has been submitted.
    pub gang: Option<StageGang>,
}

/// The application that runs a stage which is a gang.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StageGang {
    pub app: AppId,
    pub has_ended: bool,
}

/// A task that failed for good.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub stage: usize,
    /// Where its last attempt ran.
    pub worker: WorkerId,
    /// How often it failed.
    pub attempts: u32,
    /// That last attempt.
    pub last: TaskFailure,
}

/// Where a stage stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StageState {
    /// A stage that it follows has not ended.
    Blocked,
    /// Its tasks may run.
    Active,
    /// All its tasks have succeeded.
    Finished,
    /// It has ended, and not all have.
    Failed,
    /// A stage that it follows has failed.
    Skipped,
}

/// Tasks by what has become of them. The rest have yet to run, or never will.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TaskCounts {
    /// All of them.
    pub total: u64,
    /// Those that succeeded.
    pub finished: u64,
    /// Those that failed for good.
    pub failed: u64,
    /// Those that were killed by their numbers.
    pub killed: u64,
    /// Those that are known to run.
    pub running: u64,
    /// Attempts that failed and were followed by another.
    pub retried: u64,
}

/// The state of a job's tasks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// One for each stage of the job.
    pub stages: Vec<StageProgress>,
    /// One for each live executor, by its index.
    pub assignments: BTreeMap<u32, Assignment>,
    /// The first few.
    pub failures: Vec<Failure>,
    /// The first stage that could use more slots, and how many. Need not be stored.
    pub wanted: Option<(usize, u64)>,
}

impl StageProgress {
    /// How many tasks have failed for good. A gang is one task.
    fn failures(&self) -> u64 {
        self.failed.len() + u64::from(self.gang.is_some() && self.abandoned.is_some())
    }

    /// Whether its command has ever run, so that a worker which cannot start it may have only a passing fault.
    pub(super) fn has_run(&self) -> bool {
        self.finished + self.failed.len() + self.retried > 0
    }

    pub(crate) fn put_back(&mut self, batches: impl IntoIterator<Item = (Attempt, TaskSet)>) {
        for (attempt, tasks) in batches {
            self.returned.entry(attempt).or_default().add(&tasks);
        }
    }

    /// Queues tasks for their next attempt.
    pub(super) fn queue_again(&mut self, now: Uptime, next: Attempt, tasks: TaskSet, again: &RunAgain) {
        if again.uses_retry {
            self.retried += 1;
            if self.returned.contains_key(&next) {
                self.lone_since.remove(&next);
            } else {
                self.lone_since.insert(next.clone(), now + again.after);
            }
        }
        if !again.after.is_zero() {
            self.not_before.entry(next.clone()).or_insert(now + again.after);
        }
        self.put_back([(next, tasks)]);
    }

    /// The waiting tasks that have failed somewhere, and prefer not to run there again, unless they pause.
    pub(crate) fn retries(&self) -> impl Iterator<Item = (&Attempt, &TaskSet)> {
        self.returned.iter().filter(|(attempt, _)| !attempt.avoid.is_empty() && !self.not_before.contains_key(attempt))
    }

    /// How many waiting tasks take any place.
    pub(crate) fn unrestricted(&self) -> u64 {
        self.fresh + self.returned.iter().filter(|(it, _)| it.avoid.is_empty()).map(|(_, it)| it.len()).sum::<u64>()
    }

    pub(crate) fn take_returned(&mut self, attempt: &Attempt, count: u64) -> TaskSet {
        let taken = self.returned.get_mut(attempt).map(|tasks| tasks.take(count)).unwrap_or_default();
        if self.returned.get(attempt).is_some_and(TaskSet::is_empty) {
            self.returned.remove(attempt);
            self.lone_since.remove(attempt);
        }
        taken
    }

    /// Up to `count` of the tasks that take any place, all with the same past. Fresh ones come last.
    pub(crate) fn take_unrestricted(&mut self, all: &TaskSet, count: u64) -> Option<(Attempt, TaskSet)> {
        if let Some(attempt) = self.returned.keys().find(|attempt| attempt.avoid.is_empty()).cloned() {
            let tasks = self.take_returned(&attempt, count);
            return Some((attempt, tasks));
        }
        let tasks = all.slice(self.next, count);
        self.next = u64::from(tasks.iter().next_back()?) + 1;
        self.fresh -= tasks.len();
        Some((Attempt::default(), tasks))
    }

    /// Lets these tasks avoid less.
    pub(crate) fn relax(&mut self, attempt: &Attempt, avoid: Avoid) -> Attempt {
        self.lone_since.remove(attempt);
        let tasks = self.returned.remove(attempt);
        let milder = Attempt { avoid, ..attempt.clone() };
        self.put_back(tasks.map(|tasks| (milder.clone(), tasks)));
        milder
    }
}

impl Progress {
    pub(crate) fn new(job: &Job) -> Self {
        let stages = job.stages().iter().map(|stage| StageProgress { fresh: stage.tasks.len(), ..Default::default() });
        Self { stages: stages.collect(), ..Self::default() }
    }

    /// Whether it could be the progress of this job.
    pub fn suits(&self, job: &Job) -> bool {
        let count = job.stages().len();
        let stages = || self.stages.iter().zip(job.stages());
        self.stages.len() == count
            && stages().all(|(ours, stage)| ours.fresh == stage.tasks.slice(ours.next, u64::MAX).len())
            && self.failures.iter().all(|failure| failure.stage < count)
            && self.assignments.values().all(|it| {
                it.stage < count
                    && it.orders.iter().all(|order| !matches!(order, Order::Begin(stage) if *stage >= count))
            })
    }

    /// The state of each stage.
    pub fn states(&self, job: &Job) -> Vec<StageState> {
        let mut states = vec![StageState::Blocked; self.stages.len()];
        for &stage in &job.order {
            let (ours, earlier) = (&self.stages[stage], || job.before(stage).iter().map(|it| states[*it]));
            states[stage] = match job.stages[stage].tasks.len().saturating_sub(ours.finished) {
                _ if earlier().any(|it| matches!(it, StageState::Failed | StageState::Skipped)) => StageState::Skipped,
                _ if earlier().any(|it| it != StageState::Finished) => StageState::Blocked,
                0 => StageState::Finished,
                rest if rest <= ours.failed.len() + ours.killed.len() || ours.abandoned.is_some() => StageState::Failed,
                _ => StageState::Active,
            };
        }
        states
    }

    /// The counts of one stage, or else of all.
    pub fn counts(&self, job: &Job, stage: Option<usize>) -> TaskCounts {
        let is_meant = |index: usize| stage.is_none_or(|stage| stage == index);
        let running = self.assignments.values().filter(|it| is_meant(it.stage)).map(|it| it.running.len() as u64);
        let mut counts = TaskCounts { running: running.sum(), ..TaskCounts::default() };
        let (first, count) = stage.map_or((0, usize::MAX), |stage| (stage, 1));
        for (index, ours) in self.stages.iter().enumerate().skip(first).take(count) {
            counts.total += job.stages[index].tasks.len();
            counts.finished += ours.finished;
            counts.failed += ours.failures();
            counts.killed += ours.killed.len();
            counts.retried += ours.retried;
        }
        counts
    }

    /// The stage's tasks that have not succeeded.
    pub fn unfinished(&self, job: &Job, stage: usize) -> TaskSet {
        let ours = &self.stages[stage];
        let mut tasks = job.stages[stage].tasks.slice(ours.next, u64::MAX);
        let assigned = self.assignments.values().filter(|it| it.stage == stage).flat_map(|it| it.tasks.values());
        for more in assigned.chain(ours.returned.values()).chain([&ours.failed, &ours.killed]) {
            tasks.add(more);
        }
        tasks
    }

    /// Whether as many tasks have failed as the job puts up with.
    pub(crate) fn has_failed_enough(&self, job: &Job) -> bool {
        job.stop_after().is_some_and(|limit| self.stages.iter().map(StageProgress::failures).sum::<u64>() >= limit)
    }

    pub(crate) fn live_gangs(&self) -> impl Iterator<Item = &AppId> {
        self.stages.iter().flat_map(|stage| &stage.gang).filter(|gang| !gang.has_ended).map(|gang| &gang.app)
    }

    /// Records the result of a task that has failed for good.
    pub(crate) fn record_failure(&mut self, failure: Failure) {
        self.stages[failure.stage].failed.insert(failure.last.task);
        if self.failures.len() < FAILURES_KEPT {
            self.failures.push(failure);
        }
    }
}

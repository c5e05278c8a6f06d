//! Jobs: stages of tasks, which Allot runs itself. An array is a job of one stage.
//!
//! Reconciling a job grants tasks to slots, gives back the slots that have no task, and asks for executors or ends it.

mod assignment;
mod dispatch;
mod gang_stages;
mod killing;
mod preempting;
mod progress;
mod results;
mod retries;
mod scale_down;
mod scale_up;
mod stages;
mod task_set;
mod turnover;
mod view;

use std::sync::Arc;

pub use self::assignment::{Assignment, Order, TaskFailure, TaskReport};
pub use self::progress::{Failure, Progress, StageGang, StageProgress, StageState, TaskCounts};
pub(crate) use self::scale_up::{Growth, TaskSlots};
pub use self::stages::{Job, JobError, Stage};
pub use self::task_set::{TaskSet, TaskSetError};
pub(crate) use self::turnover::SHORT_TASK;
pub(crate) use self::view::JobView;
use crate::attempt::{Cause, Executor, Exit};
use crate::time::Uptime;
use crate::workload::{Action, AppView, Blocked, Need, Status, Step};

/// A job and how far it has come.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobRun {
    pub job: Arc<Job>,
    pub progress: Progress,
}

impl JobRun {
    pub(super) fn check(&self, executors: &[Executor]) -> Result<(), &'static str> {
        let live = (0..).zip(executors).filter(|(_, executor)| executor.is_live()).map(|(index, _)| index);
        if self.progress.suits(&self.job) && self.progress.assignments.keys().copied().eq(live) {
            Ok(())
        } else {
            Err("the record of its tasks does not match its stages and executors")
        }
    }

    pub(crate) fn view<'a>(&'a self, app: AppView<'a>) -> JobView<'a> {
        JobView { app, job: &self.job, progress: &self.progress }
    }

    pub(crate) fn change<'a, 's>(&'a mut self, step: &'a mut Step<'s>) -> JobChange<'a, 's> {
        JobChange { step, job: &self.job, progress: &mut self.progress }
    }
}

/// One job while it changes.
pub(crate) struct JobChange<'a, 's> {
    step: &'a mut Step<'s>,
    job: &'a Job,
    progress: &'a mut Progress,
}

impl JobChange<'_, '_> {
    fn view(&self) -> JobView<'_> {
        JobView { app: self.step.view(), job: self.job, progress: self.progress }
    }

    fn now(&self) -> Uptime {
        self.step.cx.now.awake
    }

    fn assignment(&mut self, index: u32) -> &mut Assignment {
        self.progress.assignments.get_mut(&index).expect("a live executor of a job has an assignment")
    }

    fn order(&mut self, index: u32, order: Order) {
        let assignment = self.assignment(index);
        match &order {
            Order::Begin(stage) => (assignment.stage, assignment.pace) = (*stage, 0),
            Order::Keep(slots) => assignment.slots = *slots,
            Order::Run(tasks, attempt) => assignment.tasks.entry(attempt.clone()).or_default().add(tasks),
            Order::Preempt(tasks) => assignment.preempted.add(tasks),
            Order::Recall(_) | Order::Kill(_) => {}
        }
        let first = assignment.heard + assignment.orders.len() as u64;
        assignment.orders.push_back(order);
        self.step.act(Action::SendOrders { executor: index, first });
    }

    fn stop(&mut self, index: u32, cause: Cause) {
        let key = self.view().key_of(index);
        self.step.stop(index, &key, cause);
    }

    pub(super) fn reconcile(&mut self) -> Status {
        self.fail_what_is_lost();
        self.close_killed_tasks();
        let states = self.progress.states(self.job);
        let active = self.view().active_stages(&states);
        let live: Vec<_> = self.progress.assignments.keys().copied().collect();
        self.reconcile_gangs(&active);
        if active.is_empty() {
            let cause = if self.step.is_killed { Cause::Killed } else { Cause::Released };
            for &index in &live {
                self.stop(index, cause);
            }
        } else {
            self.mark_excess(&active);
            for &index in &live {
                self.leave_if_unfit(index);
            }
            for &stage in &active {
                self.end_backoffs(stage);
                self.dispatch(stage);
            }
            self.release_idle_slots(&states);
        }
        self.progress.wanted = active.iter().find_map(|stage| Some((*stage, self.view().need(*stage)?.slots)));

        let view = self.view();
        let backoffs = active.iter().flat_map(|stage| view.progress.stages[*stage].not_before.values());
        let need = match (view.awaited_workers().next(), backoffs.min()) {
            _ if view.progress.wanted.is_some() => Need::Executors,
            (Some(_), _) => Need::Blocked(Blocked::AwaitingWorker),
            (None, Some(until)) => Need::Blocked(Blocked::BackingOff { until: *until }),
            (None, None) => Need::Nothing,
        };
        if live.iter().any(|index| !view.is_written_off(*index)) {
            Status::Running(need)
        } else if active.is_empty() && self.progress.live_gangs().next().is_none() {
            Status::Ended(self.conclude(&states))
        } else {
            Status::Waiting(need)
        }
    }

    /// Every executor is gone, or out of reach and told to stop.
    fn conclude(&mut self, states: &[StageState]) -> Exit {
        for assignment in self.progress.assignments.values_mut() {
            assignment.running.clear();
            self.progress.stages[assignment.stage].put_back(std::mem::take(&mut assignment.tasks));
        }
        let mut stages = self.job.stages().iter().zip(&self.progress.stages);
        let abandoned = stages.find_map(|(stage, ours)| Some(stage.about(ours.abandoned.as_ref()?)));
        match (abandoned, self.progress.failures.first()) {
            _ if states.iter().all(|state| *state == StageState::Finished) => Exit::Code(0),
            _ if self.step.is_killed => Exit::Cancelled,
            (Some(reason), _) => Exit::Failed(reason),
            (_, Some(only)) if self.progress.counts(self.job, None).total == 1 => only.last.exit.clone(),
            _ => Exit::Code(1),
        }
    }
}

//! What becomes of tasks when their executor reports, ends, or is lost.

use super::super::lifecycle::MAX_ATTEMPTS;
use super::Tending;
use crate::application::{ExecutorState, Exit, OnWorkerLost};
use crate::job::{Assignment, Attempt, TaskFailure, TaskReport};
use crate::resources::Grant;
use crate::task_set::TaskSet;
use crate::workers::Presence;

impl Tending<'_> {
    pub(in crate::cluster) fn take_in(&mut self, index: u32, report: TaskReport) {
        self.app.executors[index as usize].output_bytes = report.output_bytes;
        let worker = self.executor(index).worker.clone();
        let assignment = self.progress.assignments.get_mut(&index).expect("the report was checked");
        let (stage, results) = (assignment.stage, report.finished.len() + report.failures.len() as u64);
        let heard = report.heard.saturating_sub(assignment.heard).min(assignment.orders.len() as u64);
        assignment.orders.drain(..heard as usize);
        assignment.heard += heard;
        assignment.results_bytes = report.bytes.end;
        assignment.closing |= report.closing;
        if results > 0 {
            assignment.pace = results.max(assignment.pace * 3 / 4);
            self.progress.stages[stage].strikes.remove(&worker);
        }
        let ours = &mut self.progress.stages[stage];
        ours.finished += assignment.remove(&report.finished).iter().map(|(_, tasks)| tasks.len()).sum::<u64>();
        ours.put_back(assignment.remove(&report.returned));
        let is_ours = |task: &u32| assignment.tasks.values().any(|tasks| tasks.contains(*task));
        assignment.running.extend(report.started.into_iter().filter(|(task, _)| is_ours(task)));
        report.failures.into_iter().for_each(|failure| self.fail(index, failure));
        if self.assignment(index).closing {
            self.return_unstarted(index);
            self.assignment(index).slots = self.assignment(index).load() as u32;
        }
        if let Some(kept) = report.kept {
            self.shrink(index, kept);
        }
    }

    fn shrink(&mut self, index: u32, kept: Grant) {
        let executor = &mut self.app.executors[index as usize];
        if executor.grant != kept && executor.grant.includes(&kept) {
            self.cluster.give_back(&self.app.user, &executor.worker, &executor.grant, &kept);
            executor.shrink(self.now, kept);
        }
    }

    fn fail(&mut self, index: u32, failure: TaskFailure) {
        if let Some((past, _)) = self.assignment(index).remove(&TaskSet::range(failure.task, failure.task)).pop() {
            self.record_failure(index, past, failure);
        }
    }

    fn record_failure(&mut self, index: u32, past: Attempt, failure: TaskFailure) {
        let stage = self.assignment(index).stage;
        self.cluster.outcome.milestones.push(crate::Milestone::TaskFailed);
        self.progress.fail(self.now, self.job, stage, &self.app.executors[index as usize].worker, past, failure);
    }

    fn return_unstarted(&mut self, index: u32) {
        let assignment = self.assignment(index);
        let (stage, unstarted) = (assignment.stage, assignment.remove(&assignment.unstarted()));
        self.progress.stages[stage].put_back(unstarted);
    }

    /// Takes every task from the executor. The running ones end with `exit`, unless they may run again.
    fn empty(&mut self, index: u32, exit: &Exit) {
        self.return_unstarted(index);
        let stage = self.assignment(index).stage;
        for (task, grant) in self.assignment(index).running.clone() {
            let only = TaskSet::range(task, task);
            let Some((past, _)) = self.assignment(index).remove(&only).pop() else { continue };
            let losses = past.losses.saturating_add(1);
            let may_rerun = self.app.on_worker_lost == OnWorkerLost::Rerun && (losses as usize) < MAX_ATTEMPTS;
            match exit {
                Exit::Cancelled => self.progress.stages[stage].put_back([(past, only)]),
                Exit::Lost(_) if may_rerun => {
                    self.progress.stages[stage].put_back([(Attempt { losses, ..past }, only)])
                }
                _ => {
                    let failure = TaskFailure::new(task, exit.clone(), grant);
                    self.record_failure(index, past, failure);
                }
            }
        }
    }

    /// The executor's last process is gone, and all its results have been taken in.
    pub(in crate::cluster) fn executor_ended(&mut self, index: u32, exit: &Exit) {
        let (worker, stage) = (self.executor(index).worker.clone(), self.assignment(index).stage);
        let was_idle = self.assignment(index).running.is_empty();
        match exit {
            _ if self.executor(index).state == ExecutorState::Stopping => self.empty(index, &Exit::Cancelled),
            Exit::NotStarted(reason) | Exit::Failed(reason) if was_idle => {
                self.empty(index, exit);
                let until = self.progress.stages[stage].strike(self.now, worker, reason.clone());
                self.cluster.alarms.insert((until, self.app.id.clone()));
            }
            Exit::NotStarted(_) | Exit::Failed(_) | Exit::Lost(_) | Exit::Cancelled => self.empty(index, exit),
            _ => self.empty(index, &Exit::Lost(format!("its executor on {worker} was told to end"))),
        }
        self.progress.assignments.remove(&index);
        self.abandon_if_hopeless(stage);
    }

    /// A program or directory that no worker has is one failure of the stage, and not one for each task.
    fn abandon_if_hopeless(&mut self, stage: usize) {
        let (ours, wanted) = (&self.progress.stages[stage], self.job.stages()[stage].profile.smallest_executor());
        let Some((_, last)) = ours.strikes.iter().find(|(worker, _)| ours.has_given_up_on(worker)) else { return };
        let groups = self.cluster.fleet.groups(&wanted);
        let able =
            groups.filter(|it| it.availability().presence != Presence::Lost && it.availability().total.fits(&wanted));
        let has_hope = able.flat_map(|equals| equals.iter()).any(|(_, worker)| !ours.has_given_up_on(worker));
        // An executor that has yet to start a task is only one more try.
        let is_at_work = |(index, it): (u32, &Assignment)| {
            !self.is_written_off(index)
                && (!it.running.is_empty() || !ours.has_given_up_on(&self.executor(index).worker))
        };
        if !has_hope && !self.serving(stage).any(is_at_work) {
            self.progress.stages[stage].abandoned = Some(last.reason.clone());
        }
    }

    pub(in crate::cluster) fn executor_out_of_reach(&mut self, index: u32) {
        if self.app.on_worker_lost == OnWorkerLost::Fail && self.executor(index).is_wanted() {
            self.write_off(index);
        }
    }

    fn write_off(&mut self, index: u32) {
        self.empty(index, &self.executor(index).lost_with_its_worker());
        self.stop(index);
    }

    /// Tasks on a lost worker may well be running still, so they are given up only when there is room for them
    /// elsewhere. Returns whether there were any.
    pub(super) fn give_up_on_lost(&mut self, stage: usize) -> bool {
        let lost: Vec<_> = (self.serving(stage).map(|(index, _)| index))
            .filter(|index| self.is_written_off(*index) && self.executor(*index).is_wanted())
            .collect();
        lost.iter().for_each(|index| self.write_off(*index));
        !lost.is_empty()
    }
}

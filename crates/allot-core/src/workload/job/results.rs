//! What becomes of tasks when their executor reports, ends, or is lost.

use std::time::Duration;

use super::JobChange;
use crate::attempt::{Cause, Ending, Exit, Next, Processes, QUICK};
use crate::pauses::Verdict;
use crate::placement::{Avoid, devices_in};
use crate::workload::{Action, Assignment, Failure, JobView, TaskFailure, TaskReport, TaskSet};

/// Until a worker has failed to start a stage this often, the stage's other executors there are waited for.
const TRIES_HEARD_OUT: u32 = 4;

impl JobChange<'_, '_> {
    pub(crate) fn take_in(&mut self, index: u32, report: TaskReport) {
        self.step.executors[index as usize].output_bytes = report.output_bytes;
        self.note_served(index, &report);
        self.judge_place(index, &report);
        let assignment = self.progress.assignments.get_mut(&index).expect("the report was checked");
        let ours = &mut self.progress.stages[assignment.stage];
        let heard = report.heard.saturating_sub(assignment.heard).min(assignment.orders.len() as u64);
        assignment.orders.drain(..heard as usize);
        assignment.heard += heard;
        assignment.results_bytes = report.bytes.end;
        assignment.closing |= report.closing;
        if let results @ 1.. = report.finished.len() + report.failures.len() as u64 {
            assignment.pace = results.max(assignment.pace * 3 / 4);
            assignment.turnover.note_ends(self.step.cx.now.awake, results, assignment.slots);
            ours.failed_starts.0.remove(&self.step.executors[index as usize].worker);
        }
        ours.finished += assignment.remove(&report.finished).iter().map(|(_, tasks)| tasks.len()).sum::<u64>();
        let mut preempted = assignment.remove(&assignment.preempted.clone().extract(&report.returned));
        for (attempt, _) in &mut preempted {
            attempt.starts = attempt.starts.saturating_add(1);
        }
        ours.put_back(preempted);
        ours.put_back(assignment.remove(&report.returned));
        if !report.started.is_empty() {
            assignment.last_start = self.step.cx.now.awake;
        }
        let is_ours = |task: &u32| assignment.tasks.values().any(|tasks| tasks.contains(*task));
        assignment.running.extend(report.started.into_iter().filter(|(task, _)| is_ours(task)));
        for failure in report.failures {
            self.end_task(index, Cause::of(&failure.exit), Processes::Gone, failure);
        }
        if self.assignment(index).closing {
            self.return_unstarted(index, false);
            self.assignment(index).slots = self.assignment(index).load() as u32;
        }
        let grant = &self.step.executors[index as usize].grant;
        if let Some(kept) = report.kept.filter(|kept| kept != grant && grant.includes(kept)) {
            self.step.act(Action::Shrink { executor: index, kept });
        }
    }

    fn note_served(&mut self, index: u32, report: &TaskReport) {
        if report.started.is_empty() && report.finished.is_empty() && report.failures.is_empty() {
            return;
        }
        let stage = self.assignment(index).stage as u32;
        let served = self.step.executors[index as usize].served.get_or_insert_default();
        served.stages.insert(stage);
        served.devices.extend(report.succeeded_on.iter().cloned());
        for grant in report.started.values().chain(report.failures.iter().map(|failure| &failure.grant)) {
            served.devices.extend(devices_in(grant));
        }
    }

    /// A report does not say in which order its tasks ended, so a success speaks only for a device that had no failure
    /// meanwhile.
    fn judge_place(&mut self, index: u32, report: &TaskReport) {
        let (key, executor) = (self.view().key_of(index), self.view().executor(index));
        let assignment = &self.progress.assignments[&index];
        let (mut verdicts, mut unblamed) = (Vec::new(), report.succeeded_on.clone());
        for (_, grant) in assignment.running.iter().filter(|(task, _)| report.finished.contains(**task)) {
            unblamed.extend(devices_in(grant));
        }
        let has_devices = executor.grant.devices().next().is_some();
        let (stage, here) = (assignment.stage, &executor.worker);
        let has_other_worker =
            !report.failures.is_empty() && self.view().has_room_when_idle(stage, &Avoid::workers([here.clone()]));
        for failure in &report.failures {
            let devices = devices_in(&failure.grant);
            unblamed.retain(|device| !devices.contains(device));
            verdicts.push(match failure.ran_for < QUICK && Cause::of(&failure.exit) != Cause::TimeLimit {
                true => Verdict::FailedQuickly { devices, exit: failure.exit.clone(), has_other_worker },
                false => Verdict::Worked(devices),
            });
        }
        let is_all_blamed = has_devices && unblamed.is_empty();
        if !report.finished.is_empty() && !is_all_blamed {
            verdicts.push(Verdict::Worked(unblamed));
        }
        for verdict in verdicts {
            self.step.act(Action::Judge(index, key.clone(), verdict));
        }
    }

    /// Takes a task that has not succeeded from its executor, and does what the policy says.
    fn end_task(&mut self, index: u32, cause: Cause, processes: Processes, last: TaskFailure) {
        let only = TaskSet::range(last.task, last.task);
        let Some((attempt, _)) = self.assignment(index).remove(&only).pop() else { return };
        let (stage, worker) = (self.assignment(index).stage, self.view().executor(index).worker.clone());
        let has_started = !cause.is_failed_start();
        let ending = Ending {
            cause,
            exit: last.exit.clone(),
            processes,
            worker: &worker,
            grant: &last.grant,
            ran_for: last.ran_for,
            has_started,
        };
        let (view, now) = (self.view(), self.now());
        let policy = view.app.retry_policy(self.job.stages()[stage].retries);
        match policy.next(&attempt, &ending, |avoid| view.could_start_without(stage, avoid)) {
            Next::RunAgain(again) => {
                let mut next = attempt.followed_by(&ending, &again);
                if !has_started {
                    next.avoid.merge(&next.failed_starts.all());
                }
                if again.uses_retry {
                    self.step.act(Action::CountTaskFailure);
                }
                self.progress.stages[stage].queue_again(now, next, only, &again);
            }
            Next::Finish(exit) => {
                self.step.act(Action::CountTaskFailure);
                self.step.act(Action::StoreFailure { stage, task: last.task });
                let (attempts, last) = (attempt.failures.saturating_add(1), TaskFailure { exit, ..last });
                self.progress.record_failure(Failure { stage, worker, attempts, last });
            }
            Next::AwaitWorker => unreachable!("tasks are left with an executor that is awaited"),
        }
    }

    /// With `may_have_started`, their next attempt gets the next number, so that it keeps what the last one wrote.
    fn return_unstarted(&mut self, index: u32, may_have_started: bool) {
        let assignment = self.assignment(index);
        let (stage, mut unstarted) = (assignment.stage, assignment.remove(&assignment.unstarted()));
        for (attempt, _) in &mut unstarted {
            attempt.starts = attempt.starts.saturating_add(may_have_started.into());
        }
        self.progress.stages[stage].put_back(unstarted);
    }

    /// Takes every task from the executor. The running ones end with this cause.
    fn empty(&mut self, index: u32, cause: Cause, processes: Processes, exit: &Exit) {
        self.return_unstarted(index, matches!(exit, Exit::Lost(_)));
        for (task, grant) in self.assignment(index).running.clone() {
            let last = TaskFailure { ran_for: Duration::MAX, ..TaskFailure::new(task, exit.clone(), grant) };
            self.end_task(index, cause, processes, last);
        }
    }

    /// The executor's last process is gone, and all its results have been taken in.
    pub(crate) fn executor_ended(&mut self, index: u32) {
        let (stage, was_idle) = (self.assignment(index).stage, self.assignment(index).running.is_empty());
        let executor = self.view().executor(index).clone();
        let ending = executor.ending(Processes::Gone);
        match (ending.cause, &ending.exit) {
            // A job that is over leaves its tasks unfinished, and not failed.
            (Cause::Killed, exit) => self.empty(index, Cause::Released, Processes::Gone, exit),
            (Cause::Exited | Cause::FailedToStart, Exit::NotStarted(_) | Exit::Failed(_)) if was_idle => {
                self.return_unstarted(index, false);
                self.note_failed_start(index, &Ending { cause: Cause::FailedToStart, ..ending.clone() });
            }
            // It was waiting for its other tasks after one could not start, and has vanished before they ended.
            (Cause::FailedToStart, Exit::NotStarted(_)) => {
                let exit = Exit::Lost(format!("its executor on {} has gone without its result", executor.worker));
                self.empty(index, Cause::Lost, Processes::Gone, &exit);
            }
            (Cause::HandedBack, exit) => {
                self.empty(index, Cause::Released, Processes::Gone, exit);
                if self.assignment(index).results_bytes == 0 {
                    self.note_failed_start(index, &ending);
                }
            }
            (Cause::Exited | Cause::TimeLimit, Exit::Code(_) | Exit::Signal(_) | Exit::TimedOut(_)) => {
                let exit = Exit::Lost(format!("its executor on {} was told to end", executor.worker));
                self.empty(index, Cause::Lost, Processes::Gone, &exit);
            }
            (cause, exit) => self.empty(index, cause, Processes::Gone, exit),
        }
        self.progress.assignments.remove(&index);
        self.abandon_if_hopeless(stage);
    }

    fn note_failed_start(&mut self, index: u32, ending: &Ending<'_>) {
        let (key, stage) = (self.view().key_of(index), self.assignment(index).stage);
        let ours = &mut self.progress.stages[stage];
        ours.failed_starts.add(ending.worker, ending.cause, ours.has_run());
        ours.why_not_started = ending.why_not_started();
        self.step.actions.extend(Verdict::of(ending, || false).map(|verdict| Action::Judge(index, key, verdict)));
    }

    /// A program or directory that no worker has is one failure of the stage, and not one for each task.
    fn abandon_if_hopeless(&mut self, stage: usize) {
        let (view, hopeless) = (self.view(), self.progress.stages[stage].failed_starts.hopeless());
        let ours = &self.progress.stages[stage];
        // An executor that has yet to report may have started tasks. After several failures it is only one more try.
        let is_at_work = |(index, it): (u32, &Assignment)| {
            let failed = ours.failed_starts.0.get(&view.executor(index).worker);
            !view.is_written_off(index)
                && (!it.running.is_empty() || failed.is_none_or(|it| !it.is_hopeless || it.tries < TRIES_HEARD_OUT))
        };
        let has_tried_enough = !ours.has_run() && ours.failed_starts.has_tried_enough_workers();
        if !hopeless.is_empty()
            && (has_tried_enough || !view.could_start_without(stage, &hopeless))
            && !view.serving(stage).any(is_at_work)
        {
            let ours = &mut self.progress.stages[stage];
            ours.abandoned = Some(ours.why_not_started.clone());
            self.step.act(Action::LiftPauses(self.view().key(stage)));
        }
    }

    /// Takes the tasks from an executor on a lost worker, and stops it.
    fn give_up(&mut self, index: u32, tasks_end_by: Cause, executor_ends_by: Cause) {
        let (key, exit) = (self.view().key_of(index), self.view().executor(index).exit_or_loss());
        self.empty(index, tasks_end_by, Processes::OnLostWorker, &exit);
        self.step.give_up(index, &key, executor_ends_by);
    }

    fn executors_where(&self, is_meant: impl Fn(JobView<'_>, u32) -> bool) -> Vec<u32> {
        self.progress.assignments.keys().copied().filter(|index| is_meant(self.view(), *index)).collect()
    }

    pub(super) fn fail_what_is_lost(&mut self) {
        let must_fail = |view: JobView<'_>, index| {
            matches!(view.after_loss(index), Some(Next::Finish(_)))
                && view.progress.assignments[&index].load() > 0
                && !view.is_halted()
        };
        for index in self.executors_where(must_fail) {
            self.give_up(index, Cause::Lost, Cause::Lost);
        }
    }

    /// Tasks on a lost worker may well be running still, so they are given up only when there is room for them
    /// elsewhere. Returns whether there were any.
    pub(super) fn supersede_written_off(&mut self, stage: usize) -> bool {
        let lost = self.executors_where(|view, index| {
            let assignment = &view.progress.assignments[&index];
            assignment.stage == stage
                && view.is_written_off(index)
                && (view.executor(index).is_wanted() || assignment.load() > 0)
        });
        for &index in &lost {
            self.give_up(index, Cause::Lost, Cause::Superseded);
        }
        !lost.is_empty()
    }

    pub(crate) fn requeue(&mut self) {
        let lost = self.executors_where(|view, index| {
            view.app.out_of_reach(view.executor(index)).is_some() && view.progress.assignments[&index].load() > 0
        });
        for &index in &lost {
            self.give_up(index, Cause::Superseded, Cause::Superseded);
        }
        if lost.is_empty() {
            for index in self.executors_where(|_, _| true) {
                self.stop(index, Cause::Requeued);
            }
            for stage in 0..self.progress.stages.len() {
                self.progress.stages[stage].not_before.clear();
                self.step.act(Action::LiftPauses(self.view().key(stage)));
            }
        }
    }
}

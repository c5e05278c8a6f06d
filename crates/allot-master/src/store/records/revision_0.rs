//! The migration of applications from store format 2 and log format 1, which have no causes and no attempt numbers.
//! The master's first commit writes each record in the present form.

use std::collections::BTreeMap;

use allot_core::{AppState, Application, Attempt, Cause, Executor, OnWorkerLost, Order, Progress, TaskSet, Workload};
use allot_proto::store::v1::Dismissal;

pub(super) fn upgrade(app: &mut Application, dismissals: &[Dismissal]) {
    for (index, dismissal) in dismissals.iter().enumerate() {
        let cause = cause(app, index, *dismissal);
        (app.executors[index].cause, app.executors[index].attempt) = (cause, 1);
    }
    match &mut app.workload {
        Workload::Gang(gang) => {
            // A command that was queued to replace an attempt on a lost worker still had that attempt.
            let has_attempt = |last: &Executor| app.state != AppState::Waiting || last.is_wanted();
            let is_placed = app.executors.last().is_some_and(has_attempt);
            gang.replay(&mut app.executors, is_placed);
        }
        Workload::Job(run) => count_starts(&mut run.progress),
        Workload::Driven(_) => {}
    }
}

fn cause(app: &Application, index: usize, dismissal: Dismissal) -> Option<Cause> {
    let (executor, is_killed) = (&app.executors[index], app.killed_by.is_some());
    let size = app.gang().map(|gang| gang.size as usize);
    let is_of_an_earlier_attempt = size.is_some_and(|size| index + size < app.executors.len());
    let has_failed_by_loss = app.state == AppState::Failed || app.spec.on_worker_lost == OnWorkerLost::Fail;
    Some(match (dismissal, executor.exit()) {
        (Dismissal::Drain, _) => Cause::Drained,
        (Dismissal::WorkerLost, _) if has_failed_by_loss && !is_of_an_earlier_attempt => Cause::Lost,
        (Dismissal::WorkerLost, _) => Cause::Superseded,
        (Dismissal::Unwanted, _) if is_killed && !is_of_an_earlier_attempt => Cause::Killed,
        (Dismissal::Unwanted, _) => Cause::Released,
        (Dismissal::Unspecified, _) if executor.is_wanted() => return None,
        (Dismissal::Unspecified, Some(exit)) if is_killed && size == Some(1) && app.exit.as_ref() == Some(exit) => {
            Cause::Killed
        }
        (Dismissal::Unspecified, Some(exit)) => Cause::of(exit),
        // What follows was told to stop, and no reason was kept.
        (Dismissal::Unspecified, None) if is_of_an_earlier_attempt => Cause::Superseded,
        (Dismissal::Unspecified, None) if is_killed => Cause::Killed,
        (Dismissal::Unspecified, None) if size.is_some() => Cause::Lost,
        (Dismissal::Unspecified, None) => Cause::Released,
    })
}

/// Each failure and each loss was one start.
fn count_starts(progress: &mut Progress) {
    let counted = |attempt: &Attempt| Attempt { starts: attempt.failures + attempt.losses, ..attempt.clone() };
    let count_in = |batches: &mut BTreeMap<Attempt, TaskSet>| {
        *batches = std::mem::take(batches).into_iter().map(|(attempt, tasks)| (counted(&attempt), tasks)).collect();
    };
    for stage in &mut progress.stages {
        count_in(&mut stage.returned);
    }
    for assignment in progress.assignments.values_mut() {
        count_in(&mut assignment.tasks);
        for order in &mut assignment.orders {
            if let Order::Run(_, attempt) = order {
                *attempt = counted(attempt);
            }
        }
    }
}

//! Where an application's named ports are at the moment.

use std::collections::BTreeMap;

use allot_core::{Application, Executor, Grant, Workload};
use allot_proto::v1;

use super::gang::address_of_first;
use crate::state::State;
use crate::submissions::Submission;

/// A command, a member of a gang or a task that has ports.
pub(crate) struct Listener<'a> {
    /// For a stage that is a gang, this is not the job.
    pub(crate) app: &'a Application,
    pub(crate) executor: u32,
    /// Empty unless it belongs to a job.
    pub(crate) stage: &'a str,
    /// Its number or its rank.
    pub(crate) task: u32,
    pub(crate) ports: Vec<v1::Port>,
}

/// `grant` is the executor's own, or that of one of its tasks.
fn named(state: &State, names: &[String], executor: &Executor, grant: &Grant) -> Vec<v1::Port> {
    let granted = names.iter().zip(&grant.ports).filter(|(_, port)| executor.is_live() && **port > 0);
    let describe = |(name, port): (&String, &u16)| v1::Port {
        name: name.clone(),
        host: address_of_first(state, &[&executor.worker]).into(),
        port: (*port).into(),
    };
    granted.map(describe).collect()
}

fn executors<'a>(state: &State, app: &'a Application, names: &[String], stage: &'a str) -> Vec<Listener<'a>> {
    let listener = |(index, executor): (u32, &Executor)| Listener {
        app,
        executor: index,
        stage,
        task: app.gang().map_or(index, |gang| index % gang.size),
        ports: named(state, names, executor, &executor.grant),
    };
    app.indexed_executors().filter(|(_, executor)| executor.is_wanted()).map(listener).collect()
}

/// In the order of the stages, and then of the tasks or the ranks.
pub(crate) fn listeners<'a>(state: &'a State, app: &'a Application, submission: &Submission) -> Vec<Listener<'a>> {
    let Workload::Job(run) = &app.workload else {
        let names = submission.port_names(0);
        return if names.is_empty() { Vec::new() } else { executors(state, app, names, "") };
    };
    let mut all = Vec::new();
    for (position, stage) in run.job.stages().iter().enumerate().filter(|(_, stage)| stage.ports > 0) {
        let (names, first) = (submission.port_names(position), all.len());
        let gang = run.progress.stages[position].gang.as_ref();
        if let Some(gang) = gang.and_then(|gang| state.cluster.application(gang.app.number())) {
            all.extend(executors(state, gang, names, &stage.name));
        }
        for (index, assignment) in run.progress.assignments.iter().filter(|(_, it)| it.stage == position) {
            all.extend(assignment.running.iter().map(|(task, grant)| Listener {
                app,
                executor: *index,
                stage: &stage.name,
                task: *task,
                ports: named(state, names, &app.executors[*index as usize], grant),
            }));
        }
        all[first..].sort_by_key(|listener| listener.task);
    }
    all
}

/// Tells the view of a live application where its ports are.
pub(super) fn fill_in(state: &State, app: &Application, submission: &Submission, view: &mut v1::Application) {
    let listeners = listeners(state, app, submission);
    let first_with = |name: &String| listeners.iter().flat_map(|it| &it.ports).find(|port| port.name == *name).cloned();
    view.ports = view.port_names.iter().filter_map(first_with).collect();
    let mut own: BTreeMap<_, _> = listeners
        .into_iter()
        .filter(|it| it.app.id == app.id)
        .map(|it| ((it.executor, app.job().map(|_| it.task)), it.ports))
        .collect();
    for executor in &mut view.executors {
        executor.ports = own.remove(&(executor.index, None)).unwrap_or_default();
    }
    for task in view.job.iter_mut().flat_map(|job| &mut job.running) {
        task.ports = own.remove(&(task.executor_index, Some(task.task))).unwrap_or_default();
    }
}

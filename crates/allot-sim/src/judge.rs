//! The promises, checked against what really runs on the machines.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{
    Address, AppId, AppState, Application, Cause, Cluster, ExecutorId, Exit, Gang, Job, OnWorkerLost, Presence,
    Progress, Share, TaskCounts, WorkerId,
};
use allot_master::simulation::Leader;
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::{ExecutorName, GangMember, ObservedExecutor};
use allot_worker::simulation::key;

use crate::changes::Changes;
use crate::machine::Machine;
use crate::teams::{Preemptions, dissolving};
use crate::world::{Tally, Verdict, World};

const MOST_LOSSES: usize = 10;

/// A stage and a task in it.
type Task = (u32, u32);

/// An application, its task, and which run of that.
pub(crate) struct RunId(String, Task, usize);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RunResult {
    Succeeded,
    Failed,
    /// It was stopped, or lost its power.
    Interrupted,
}

struct Run {
    executor: u32,
    attempt: u32,
    /// None while it has a process.
    result: Option<RunResult>,
}

/// What a process is told as it starts.
pub(crate) struct Start {
    pub(crate) task: Task,
    pub(crate) attempt: u32,
    pub(crate) gang_size: u32,
}

/// Executors, by application and index.
#[derive(Default)]
struct Executors(BTreeSet<(String, u32)>);

impl Executors {
    fn insert(&mut self, app: &str, index: u32) {
        self.0.insert((app.into(), index));
    }

    fn contains(&self, app: &str, index: u32) -> bool {
        self.0.contains(&(app.into(), index))
    }

    fn count(&self, app: &str) -> usize {
        self.0.range((app.into(), 0)..=(app.into(), u32::MAX)).count()
    }
}

/// What a leader has had on record of one application.
#[derive(Default)]
struct Seen {
    /// Tasks that finished, and that failed.
    results: (u64, u64),
    exit: Option<Exit>,
}

#[derive(Default)]
pub(crate) struct Judge {
    /// The master that began the latest term, while it lives.
    pub(crate) leader: Option<usize>,
    /// Applications that someone has tried to kill, or whose driver has been given up.
    pub(crate) killed: BTreeSet<String>,
    pub(crate) changes: Changes,
    pub(crate) preemptions: Preemptions,
    /// The applications that have been found in the archive alone.
    archived: BTreeSet<AppId>,
    /// The latest word on each worker's draining, unless a later request may have changed it.
    pub(crate) drained: BTreeMap<WorkerId, bool>,
    runs: BTreeMap<String, BTreeMap<Task, Vec<Run>>>,
    /// Executors whose work may be stopped, and repeated once it is gone.
    excused: Executors,
    /// Those whose work may be repeated while it still runs, because its owner or the operator has said so.
    may_have_a_second_copy: Executors,
    /// Those on a worker that the operator has declared gone.
    written_off: Executors,
    /// Those that lost their power, or were given up with their worker.
    lost: Executors,
    /// Those of which a process of Allot's own was killed. That counts as a failure of their work.
    crashed: Executors,
    /// Those that lost the end of their files in a power cut, so that nobody can know what had started.
    without_files: Executors,
    seen: BTreeMap<String, (AppId, Seen)>,
    /// Where each attempt of a gang meets.
    meetings: BTreeMap<(String, u32), (String, u32)>,
}

impl Judge {
    pub(crate) fn excuse(&mut self, app: &str, index: u32) {
        self.excused.insert(app, index);
    }

    pub(crate) fn allow_second_copy(&mut self, app: &str, index: u32) {
        self.note_loss(app, index);
        self.may_have_a_second_copy.insert(app, index);
    }

    pub(crate) fn note_loss(&mut self, app: &str, index: u32) {
        self.excuse(app, index);
        self.lost.insert(app, index);
    }

    pub(crate) fn note_crash(&mut self, name: &ExecutorName) {
        self.excuse(&name.app_id, name.index);
        self.crashed.insert(&name.app_id, name.index);
    }

    pub(crate) fn note_lost_files(&mut self, name: &ExecutorName) {
        self.without_files.insert(&name.app_id, name.index);
    }

    /// Tasks, commands and gangs that have failed for good.
    pub(crate) fn failed_tasks(&self) -> u64 {
        self.seen.values().map(|(_, seen)| seen.results.1).sum()
    }

    pub(crate) fn write_off(&mut self, id: &ExecutorId) {
        self.allow_second_copy(id.app.as_str(), id.index);
        self.written_off.insert(id.app.as_str(), id.index);
    }

    pub(crate) fn acknowledge(&mut self, app: &AppId) {
        if !self.seen.contains_key(app.as_str()) {
            self.seen.insert(app.to_string(), (app.clone(), Seen::default()));
        }
    }

    /// Promises 3 and 6: nothing runs twice because a daemon was away, and no two copies run at once unless that was
    /// allowed. Each start is also told a higher attempt number than the one before.
    pub(crate) fn start(&mut self, name: &ExecutorName, Start { task, attempt, gang_size }: Start) -> Verdict<RunId> {
        let (app, executor) = (&name.app_id, name.index);
        if self.changes.is_killed(app, task) && !self.excused.contains(app, executor) {
            return Err(format!("task {task:?} of {app} starts in executor {executor} after it was killed"));
        }
        let tasks = self.runs.entry(app.clone()).or_default();
        // Any member of an earlier attempt of a gang is a copy.
        let copies = tasks.iter().filter(|(other, _)| gang_size > 1 || **other == task).flat_map(|(_, runs)| runs);
        let mut copies = copies
            .filter(|run| run.result.is_none() && (gang_size == 1 || run.executor / gang_size != executor / gang_size));
        // An executor that was given up may itself be the one that starts later.
        let is_allowed = |executor| self.may_have_a_second_copy.contains(app, executor);
        if let Some(copy) = copies.find(|run| !is_allowed(run.executor) && !is_allowed(executor)) {
            return Err(format!(
                "task {task:?} of {app} starts in executor {executor} while it runs in {}",
                copy.executor
            ));
        }
        let runs = tasks.entry(task).or_default();
        for run in runs.iter().filter(|_| !self.excused.contains(app, executor)) {
            if run.result != Some(RunResult::Failed) && !self.excused.contains(app, run.executor) {
                return Err(format!("task {task:?} of {app} runs again in executor {executor}, and nothing was lost"));
            } else if run.attempt >= attempt && !self.without_files.contains(app, run.executor) {
                return Err(format!("task {task:?} of {app} is told attempt {attempt} after {}", run.attempt));
            }
        }
        runs.push(Run { executor, attempt, result: None });
        Ok(RunId(app.clone(), task, runs.len() - 1))
    }

    /// The members of one attempt are told the same place.
    pub(crate) fn gather(&mut self, name: &ExecutorName, member: &GangMember) -> Verdict {
        let place = (member.address.clone(), member.port);
        match self.meetings.entry((name.app_id.clone(), name.index / member.size)).or_insert(place.clone()) {
            agreed if *agreed == place && member.rank == name.index % member.size => Ok(()),
            agreed => Err(format!("{name:?} is rank {} at {place:?}, and its gang meets at {agreed:?}", member.rank)),
        }
    }

    /// Members may be stopped once one of their attempt is gone without success. A gang succeeds only as a whole.
    fn check_gang(&mut self, app: &Application, gang: &Gang) -> Verdict {
        let (id, size) = (app.id.as_str(), gang.size);
        for (first, members) in (0..).step_by(size as usize).zip(gang.attempts(&app.executors)) {
            let has_failed = members
                .iter()
                .any(|it| it.exit().is_some_and(|exit| *exit != Exit::Code(0) && it.cause == Some(Cause::of(exit))));
            if has_failed || (first..first + size).any(|index| self.excused.contains(id, index)) {
                for index in first..first + size {
                    self.excuse(id, index);
                }
            }
        }
        let count = app.executors.len() as u32;
        let has_succeeded = |index: u32| {
            let mut runs = self.runs.get(id).and_then(|tasks| tasks.get(&(0, index % size))).into_iter().flatten();
            runs.any(|run| run.executor == index && run.result == Some(RunResult::Succeeded))
        };
        if !count.is_multiple_of(size) {
            return Err(format!("only part of {id} was placed"));
        } else if app.state == AppState::Finished && !(count - size..count).all(has_succeeded) {
            return Err(format!("{id} has finished, and not all its members have succeeded"));
        }
        Ok(())
    }

    /// Promise 3: nothing is stopped because a daemon was away.
    pub(crate) fn stop(&self, RunId(app, task, index): &RunId) -> Verdict {
        let run = &self.runs[app][task][*index];
        match self.killed.contains(app) || self.changes.may_stop(app, *task) || self.excused.contains(app, run.executor)
        {
            true => Ok(()),
            false => Err(format!("task {task:?} of {app} is stopped in executor {}, for no cause", run.executor)),
        }
    }

    pub(crate) fn end(&mut self, RunId(app, task, index): &RunId, result: RunResult) {
        let runs = self.runs.get_mut(app).and_then(|tasks| tasks.get_mut(task)).expect("it has started");
        runs[*index].result.get_or_insert(result);
    }

    /// Promise 2, on the worker's side. Its own ledger is a last guard, and must never be what saves a device.
    pub(crate) fn check_reports(&self, reports: &[Up], machine: &Machine) -> Verdict {
        for report in reports {
            let Up::Observed(ObservedExecutor { name: Some(name), exit: Some(exit), .. }) = report else { continue };
            let exit = Exit::from(exit.clone());
            if machine.executors.get(&key(name)).is_some_and(|executor| !executor.processes.is_empty()) {
                return Err(format!("{}/{} is reported gone while it has a process", name.app_id, name.index));
            } else if exit.to_string().contains("is in use") {
                return Err(format!("{}/{} was given a device that is not free: {exit}", name.app_id, name.index));
            }
        }
        Ok(())
    }

    /// Promise 4: results are true, and are never taken back.
    fn check_results(&mut self, app: &Application) -> Verdict {
        self.acknowledge(&app.id);
        self.changes.check(app)?;
        if self.killed.contains(app.id.as_str()) {
            self.killed.extend(app.stage_gangs().map(AppId::to_string));
        }
        if let Some(gang) = app.gang().filter(|gang| gang.size > 1) {
            self.check_gang(app, gang)?;
        }
        let (id, is) = (app.id.as_str(), |state| u64::from(app.state == state && app.driving().is_none()));
        let counts = app.job().map(|(job, progress)| own_counts(job, progress));
        let results = counts.map_or((is(AppState::Finished), is(AppState::Failed)), |it| (it.finished, it.failed));
        let (_, seen) = self.seen.get_mut(id).expect("it was just entered");
        if results.0 < seen.results.0 || results.1 < seen.results.1 || (seen.exit.is_some() && seen.exit != app.exit) {
            return Err(format!(
                "{id} had {:?} and {:?}, and now has {results:?} and {:?}",
                seen.results, seen.exit, app.exit
            ));
        }
        let is_news = std::mem::replace(&mut seen.results, results) != results;
        seen.exit.clone_from(&app.exit);
        let tasks = self.runs.get(id).into_iter().flat_map(BTreeMap::values);
        let succeeded =
            || tasks.filter(|runs| runs.iter().any(|run| run.result == Some(RunResult::Succeeded))).count() as u64;
        let total = counts.map_or(u64::from(app.driving().is_none()), |it| it.total);
        if (is_news && results.0 > succeeded()) || results.0 + results.1 > total {
            return Err(format!("{id} has the results {results:?}, which its {total} tasks did not give"));
        } else if app.state == AppState::Finished && results.0 != total {
            return Err(format!("{id} has finished with {} of {total} tasks", results.0));
        }
        self.killed.extend(app.driving().and_then(|it| it.ending.as_ref()).map(|_| id.to_owned()));
        if is_news { self.check_failures(app, results.1) } else { Ok(()) }
    }

    /// Only failures use retries up, and work fails for good only when it has none left. The other ways to fail are a
    /// loss under `fail`, the tenth loss, finding no worker that can start it, and following work that failed.
    fn check_failures(&self, app: &Application, failed: u64) -> Verdict {
        let (id, mut may_have_failed) = (app.id.as_str(), 0);
        let is_enough = |retries: u32, failures: usize, losses: usize| {
            failures > retries as usize
                || losses >= if app.spec.on_worker_lost == OnWorkerLost::Fail { 1 } else { MOST_LOSSES }
        };
        let mut all_failures = 0;
        for ((stage, task), runs) in self.runs.get(id).into_iter().flatten() {
            let retries = app.job().map_or(app.spec.retries, |(job, _)| job.stages()[*stage as usize].retries);
            let failures = || runs.iter().filter(|run| run.result == Some(RunResult::Failed));
            let heard = failures().filter(|run| !self.excused.contains(id, run.executor)).count();
            if heard > retries as usize + 1 {
                return Err(format!("task {task} of {id} failed {heard} times, and has {retries} retries"));
            }
            let count = |among: &Executors| runs.iter().filter(|run| among.contains(id, run.executor)).count();
            may_have_failed +=
                u64::from(is_enough(retries, failures().count() + count(&self.crashed), count(&self.lost)));
            all_failures += failures().count();
        }
        if app.gang().is_some() {
            let never_started =
                matches!(app.exit, Some(Exit::NotStarted(_))) || self.changes.failed_dependants.contains(id);
            may_have_failed = (never_started
                || is_enough(app.spec.retries, all_failures + self.crashed.count(id), self.lost.count(id)))
            .into();
        }
        if failed > may_have_failed {
            return Err(format!("{id} has {failed} failed tasks, and only {may_have_failed} had no retry left"));
        }
        Ok(())
    }

    pub(crate) fn tally(&self) -> Tally {
        let tasks = || self.runs.values().flat_map(BTreeMap::values);
        let again = tasks().map(|runs| runs.len() as u64 - 1).sum();
        [
            ("applications", self.seen.len() as u64),
            ("tasks", tasks().count() as u64),
            ("tasks run again", again),
            ("preemptions", self.preemptions.count),
        ]
        .into()
    }
}

/// Without the stages that are gangs, which are judged as applications of their own.
fn own_counts(job: &Job, progress: &Progress) -> TaskCounts {
    let mut sum = TaskCounts::default();
    for (stage, _) in job.stages().iter().enumerate().filter(|(_, stage)| stage.gang_size == 0) {
        let counts = progress.counts(job, Some(stage));
        sum.total += counts.total;
        sum.finished += counts.finished;
        sum.failed += counts.failed;
    }
    sum
}

/// Promise 5. Work that has room and waits all the same has no reason.
fn check_reason(leader: &Leader, app: &Application) -> Verdict {
    let why = leader.cluster().explainer().explain(app);
    let is_settled = leader.next_wait().is_none_or(|wait| !wait.is_zero());
    match why.summary.is_empty() || (is_settled && why.summary.contains("about to be tried")) {
        true => Err(format!("{} waits without a reason: {why}", app.id)),
        false => Ok(()),
    }
}

fn in_use(machine: &Machine, counts: impl Fn(&ExecutorName) -> bool) -> BTreeMap<&Address, u64> {
    let mut used = BTreeMap::new();
    let executors = machine.executors.values().filter(|it| !it.processes.is_empty() && counts(&it.name));
    for (_, address, share) in executors.flat_map(|it| it.processes.values()).flat_map(|it| it.grant.devices()) {
        *used.entry(address).or_default() += share.units();
    }
    used
}

impl World {
    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        Some(self.masters[self.judge.leader?].leader.as_ref()?.cluster())
    }

    /// Promises 1 and 2: no card is oversold, and the leader counts as held whatever has a process.
    pub(crate) fn check_devices(&self) -> Verdict {
        let gpu = "gpu".parse().expect("it is a valid name");
        for machine in &self.machines {
            if let Some((address, _)) = in_use(machine, |_| true).into_iter().find(|it| it.1 > Share::WHOLE.units()) {
                return Err(format!("gpu {address} of {} is oversold", machine.id));
            }
            let Some(cluster) = self.cluster() else { continue };
            let worker = cluster.worker(&machine.id);
            // What was written off is known again only through the worker, which gets no work until it has said so.
            let is_connected = worker.is_some_and(|it| it.presence() == Presence::Connected);
            let is_known =
                |name: &ExecutorName| is_connected || !self.judge.written_off.contains(&name.app_id, name.index);
            for (address, used) in in_use(machine, is_known) {
                let free = worker.map_or(Some(Share::WHOLE), |it| it.ledger().free_share(&gpu, address));
                if used + free.map_or(0, Share::units) > Share::WHOLE.units() {
                    return Err(format!(
                        "the leader takes gpu {address} of {} for free, and a process has it",
                        machine.id
                    ));
                }
            }
        }
        Ok(())
    }

    /// Promises 4 and 5, against the leader's records.
    pub(crate) fn check_records(&mut self) -> Verdict {
        let Some(leader) = self.judge.leader.and_then(|master| self.masters[master].leader.as_ref()) else {
            return Ok(());
        };
        let (cluster, judge) = (leader.cluster(), &mut self.judge);
        for (app, index) in judge.preemptions.check(cluster)? {
            judge.excuse(app.as_str(), index);
        }
        for (id, worker) in cluster.workers("") {
            if worker.presence() == Presence::Lost {
                for (executor, _) in cluster.executors_on(worker) {
                    let app = cluster.application(executor.app.number()).expect("it has a live executor");
                    let is_awaited = app.spec.on_worker_lost == OnWorkerLost::Wait
                        || (worker.is_stopped() && app.driving().is_none());
                    if !is_awaited {
                        judge.allow_second_copy(executor.app.as_str(), executor.index);
                    }
                }
            }
            if judge.drained.get(id).is_some_and(|is_draining| *is_draining != worker.is_draining()) {
                return Err(format!("the acknowledged word on draining {id} is gone"));
            }
        }
        let is_gone = |id: &AppId| cluster.application(id.number()).is_none_or(|it| it.id.as_str() != id.as_str());
        let gone = judge.seen.values().map(|(id, _)| id).filter(|id| is_gone(id) && !judge.archived.contains(*id));
        let mut archived = Vec::new();
        for id in gone {
            let found = leader.archived(id.number())?.filter(|app| app.id.as_str() == id.as_str());
            archived.push(found.ok_or(format!("{id} was acknowledged, and is gone without a result"))?);
        }
        judge.archived.extend(archived.iter().map(|app| app.id.clone()));
        for app in cluster.applications(0).chain(&archived) {
            judge.changes.note_ending(app);
        }
        for app in cluster.applications(0).chain(&archived) {
            judge.check_results(app)?;
            if app.state == AppState::Waiting {
                check_reason(leader, app)?;
            }
        }
        Ok(())
    }

    /// Once faults stop, all work ends and nothing stays held.
    pub(crate) fn check_all_has_ended(&self) -> Verdict {
        let cluster = self.cluster().filter(|_| self.users.are_answered()).ok_or("requests go unanswered")?;
        if !dissolving(cluster).is_empty() {
            return Err("there are teams still".into());
        }
        if let Some(app) = cluster.applications(0).find(|app| !app.state.has_ended()) {
            return Err(format!("{} has not ended: {}", app.id, cluster.explainer().explain(app)));
        } else if let Some((id, _)) = cluster.workers("").find(|(_, worker)| worker.ledger().used_cores() > 0) {
            return Err(format!("something is still held on {id}"));
        }
        let in_service = self.machines.iter().zip(&self.workers).filter(|(_, worker)| worker.down_until < u64::MAX);
        in_service
            .flat_map(|(machine, _)| machine.executors.keys())
            .next()
            .map_or(Ok(()), |key| Err(format!("{key} is still on its worker")))
    }
}

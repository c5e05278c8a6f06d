//! The promises, checked against what really runs on the machines.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{
    Address, AppId, AppState, Application, Cluster, Demand, ExecutorId, ExecutorState, Exit, OnWorkerLost, Presence,
    Share, WorkerId,
};
use allot_master::simulation::Leader;
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::{ExecutorName, GangMember, ObservedExecutor};
use allot_worker::simulation::key;

use crate::machine::Machine;
use crate::world::{Tally, Verdict, World};

/// A stage and a task in it.
type Task = (u32, u32);

/// An application, its task, and which run of that.
pub(crate) struct RunId(String, Task, usize);

struct Run {
    executor: u32,
    /// Set once it has ended.
    succeeded: Option<bool>,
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
    /// The latest word on each worker's draining, unless a later request may have changed it.
    pub(crate) drained: BTreeMap<WorkerId, bool>,
    runs: BTreeMap<String, BTreeMap<Task, Vec<Run>>>,
    /// Executors that were killed, lost their power, or were on a lost worker that is not waited for.
    /// Their work may be stopped and repeated.
    excused: BTreeSet<(String, u32)>,
    /// Those on a worker that the operator has declared gone.
    written_off: BTreeSet<(String, u32)>,
    seen: BTreeMap<String, (AppId, Seen)>,
    /// Where each attempt of a gang meets.
    meetings: BTreeMap<(String, u32), (String, u32)>,
}

impl Judge {
    pub(crate) fn excuse(&mut self, app: &str, index: u32) {
        self.excused.insert((app.into(), index));
    }

    pub(crate) fn write_off(&mut self, id: &ExecutorId) {
        self.excuse(id.app.as_str(), id.index);
        self.written_off.insert((id.app.to_string(), id.index));
    }

    pub(crate) fn acknowledge(&mut self, app: &AppId) {
        if !self.seen.contains_key(app.as_str()) {
            self.seen.insert(app.to_string(), (app.clone(), Seen::default()));
        }
    }

    pub(crate) fn has_ended(&self, app: &AppId) -> bool {
        self.seen.get(app.as_str()).is_some_and(|(_, seen)| seen.exit.is_some())
    }

    /// Promise 3: nothing runs twice because a daemon was away.
    pub(crate) fn start(&mut self, name: &ExecutorName, task: Task) -> Verdict<RunId> {
        let (app, executor) = (&name.app_id, name.index);
        let runs = self.runs.entry(app.clone()).or_default().entry(task).or_default();
        runs.push(Run { executor, succeeded: None });
        let counts = |run: &&Run| run.succeeded != Some(false) && !self.excused.contains(&(app.clone(), run.executor));
        match runs.iter().filter(counts).count() {
            0 | 1 => Ok(RunId(app.clone(), task, runs.len() - 1)),
            _ => Err(format!("task {task:?} of {app} runs again in executor {executor}, and nothing was lost")),
        }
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
    fn check_gang(&mut self, app: &Application, size: u32) -> Verdict {
        let id = app.id.as_str();
        for (first, members) in (0..).step_by(size as usize).zip(app.attempts()) {
            let has_failed = members.iter().any(|it| match &it.state {
                ExecutorState::Ended(exit) => *exit != Exit::Code(0) && it.dismissal.is_none(),
                _ => false,
            });
            if has_failed || (first..first + size).any(|index| self.excused.contains(&(id.into(), index))) {
                (first..first + size).for_each(|index| self.excuse(id, index));
            }
        }
        let count = app.executors.len() as u32;
        let run = |index| self.runs.get(id)?.get(&(0, index))?.last()?.succeeded;
        if !count.is_multiple_of(size) {
            return Err(format!("only part of {id} was placed"));
        } else if app.state == AppState::Finished && !(count - size..count).all(|index| run(index) == Some(true)) {
            return Err(format!("{id} has finished, and not all its members have succeeded"));
        }
        self.seen.get_mut(id).expect("it was entered").1.exit.clone_from(&app.exit);
        Ok(())
    }

    /// Promise 3: nothing is stopped because a daemon was away.
    pub(crate) fn stop(&self, RunId(app, task, index): &RunId) -> Verdict {
        let run = &self.runs[app][task][*index];
        match self.killed.contains(app) || self.excused.contains(&(app.clone(), run.executor)) {
            true => Ok(()),
            false => Err(format!("task {task:?} of {app} is stopped in executor {}, for no cause", run.executor)),
        }
    }

    pub(crate) fn end(&mut self, RunId(app, task, index): &RunId, succeeded: bool) {
        let runs = self.runs.get_mut(app).and_then(|tasks| tasks.get_mut(task)).expect("it has started");
        runs[*index].succeeded = Some(succeeded);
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
        if let Demand::Gang(_, size) = app.demand {
            return self.check_gang(app, size);
        }
        let (id, is) = (app.id.as_str(), |state| u64::from(app.state == state && app.driving.is_none()));
        let counts = app.job().map(|(job, progress)| progress.counts(job, None));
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
        let succeeded = || tasks.filter(|runs| runs.iter().any(|run| run.succeeded == Some(true))).count() as u64;
        let total = counts.map_or(u64::from(app.driving.is_none()), |it| it.total);
        if (is_news && results.0 > succeeded()) || results.0 + results.1 > total {
            return Err(format!("{id} has the results {results:?}, which its {total} tasks did not give"));
        } else if app.state == AppState::Finished && results.0 != total {
            return Err(format!("{id} has finished with {} of {total} tasks", results.0));
        }
        self.killed.extend(app.driving.as_ref().and_then(|it| it.ending.as_ref()).map(|_| id.to_owned()));
        if is_news { self.check_failures(app, results.1) } else { Ok(()) }
    }

    /// A task fails for good after exactly the attempts that it was allowed, unless an executor was lost.
    fn check_failures(&self, app: &Application, failed: u64) -> Verdict {
        let id = app.id.to_string();
        if self.killed.contains(&id) || self.excused.range((id.clone(), 0)..=(id.clone(), u32::MAX)).next().is_some() {
            return Ok(());
        }
        let mut exhausted = 0;
        for ((stage, task), runs) in self.runs.get(&id).into_iter().flatten() {
            let allowed = 1 + app.job().map_or(app.retries, |(job, _)| job.stages()[*stage as usize].retries) as usize;
            if runs.len() > allowed {
                return Err(format!("task {task} of {id} ran {} times, and may run {allowed} times", runs.len()));
            }
            exhausted += u64::from(runs.iter().filter(|run| run.succeeded == Some(false)).count() == allowed);
        }
        if failed > exhausted {
            Err(format!("{id} has {failed} failed tasks, and only {exhausted} did fail"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn tally(&self) -> Tally {
        let tasks = || self.runs.values().flat_map(BTreeMap::values);
        let again = tasks().map(|runs| runs.len() as u64 - 1).sum();
        [("applications", self.seen.len() as u64), ("tasks", tasks().count() as u64), ("tasks run again", again)].into()
    }
}

/// Promise 5. Work that has room and waits all the same has no reason.
fn check_reason(leader: &Leader, app: &Application) -> Verdict {
    let why = leader.cluster().explain(app);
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
            let is_known = |name: &ExecutorName| {
                is_connected || !self.judge.written_off.contains(&(name.app_id.clone(), name.index))
            };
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
        for (id, worker) in cluster.workers("") {
            if worker.presence() == Presence::Lost {
                let waits = |id: &ExecutorId| {
                    cluster.application(id.app.number()).is_some_and(|it| it.on_worker_lost == OnWorkerLost::Wait)
                };
                cluster
                    .executors_on(worker)
                    .filter(|(it, _)| !waits(it))
                    .for_each(|(it, _)| judge.excuse(it.app.as_str(), it.index));
            }
            if judge.drained.get(id).is_some_and(|is_draining| *is_draining != worker.is_draining()) {
                return Err(format!("the acknowledged word on draining {id} is gone"));
            }
        }
        for app in cluster.applications(0) {
            judge.check_results(app)?;
            if app.state == AppState::Waiting {
                check_reason(leader, app)?;
            }
        }
        let is_gone = |id: &AppId| cluster.application(id.number()).is_none_or(|it| it.id.as_str() != id.as_str());
        match judge.seen.values().find(|(id, seen)| seen.exit.is_none() && is_gone(id)) {
            Some((id, _)) => Err(format!("{id} was acknowledged, and is gone without a result")),
            None => Ok(()),
        }
    }

    /// Once faults stop, all work ends and nothing stays held.
    pub(crate) fn check_all_has_ended(&self) -> Verdict {
        let cluster = self.cluster().filter(|_| self.users.are_answered()).ok_or("requests go unanswered")?;
        if let Some(app) = cluster.applications(0).find(|app| !app.state.has_ended()) {
            return Err(format!("{} has not ended: {}", app.id, cluster.explain(app)));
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

//! A master and pretend executors of jobs. After every step, what is promised is judged from what those really run.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_core::*;
use proptest::sample::Index;

use crate::executor::FakeExecutor;
use crate::sim::{inventory, kill, moment, policy, timestamp};

pub(crate) const GPUS: [u32; 3] = [1, 2, 4];
const CORES: u32 = 8;

#[derive(Debug, Clone)]
pub(crate) enum Step {
    Submit(Job, OnWorkerLost),
    EndTask(Index, bool),
    Report(Index),
    Hear(Index),
    Settle,
    Kill(Index),
    Cut(usize),
    Lose(usize),
    Reboot(usize),
    Connect(usize),
    Drain(usize, bool),
    RestartMaster,
}

fn id(worker: usize) -> WorkerId {
    format!("w{worker}").parse().unwrap()
}

pub(crate) struct World {
    pub(crate) cluster: Cluster,
    pub(crate) now: Timestamp,
    pub(crate) fakes: BTreeMap<ExecutorId, FakeExecutor>,
    pub(crate) stored: BTreeMap<AppId, Application>,
    /// How often each task has really succeeded and failed, by application, stage and number.
    pub(crate) outcomes: BTreeMap<(u64, usize, u32), (u32, u32)>,
    /// Without a lost worker, nothing may run twice.
    pub(crate) has_lost: bool,
}

impl World {
    pub(crate) fn new() -> Self {
        let (cluster, fakes, stored, outcomes) =
            (Cluster::new(policy()), BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut world = Self { cluster, now: Timestamp(0), fakes, stored, outcomes, has_lost: false };
        world.connect_all();
        world
    }

    pub(crate) fn connect_all(&mut self) {
        (0..GPUS.len())
            .flat_map(|worker| [Step::Connect(worker), Step::Drain(worker, false)])
            .for_each(|step| self.step(step));
    }

    pub(crate) fn end_task(&mut self, executor: &ExecutorId, task: u32, succeeds: bool) {
        let (job, fake) = (self.job(executor), self.fakes.get_mut(executor).unwrap());
        let outcomes = self.outcomes.entry((executor.app.number(), fake.stage, task)).or_default();
        *if succeeds { &mut outcomes.0 } else { &mut outcomes.1 } += 1;
        fake.end_task(&job, task, succeeds);
    }

    fn job(&self, executor: &ExecutorId) -> Arc<Job> {
        let Demand::Job(job) = &self.stored[&executor.app].spec.demand else { unreachable!() };
        job.clone()
    }

    fn is_connected(&self, worker: &WorkerId) -> bool {
        self.cluster.worker(worker).unwrap().presence() == Presence::Connected
    }

    fn observation(&self, executor: &ExecutorId) -> Observation {
        let fake = &self.fakes[executor];
        let (phase, results_bytes) =
            (fake.exit.clone().map_or(Phase::Running, Phase::Ended), fake.results.len() as u64);
        Observation { results_bytes, ..Observation::new(executor.clone(), fake.grant.clone(), phase) }
    }

    /// Returns whether there was anything to say.
    pub(crate) fn report(&mut self, executor: &ExecutorId) -> bool {
        let fake = self.fakes.get_mut(executor).unwrap();
        if fake.is_told_to_stop {
            fake.end(Exit::Code(0));
        }
        let (fake, now) = (&self.fakes[executor], self.now);
        let Some(read) = self.cluster.assignment(executor).filter(|_| self.is_connected(&fake.worker)) else {
            return false;
        };
        let news = fake.results[read.results_bytes as usize..].iter();
        let mut events: Vec<_> =
            news.map(|it| Event::Reported(fake.worker.clone(), executor.clone(), it.clone())).collect();
        events.extend(fake.exit.is_some().then(|| Event::Observed(fake.worker.clone(), self.observation(executor))));
        // The orders and the report cross on their way.
        let has_heard = self.hear(executor);
        events.into_iter().map(|event| self.cluster.apply(moment(now), event)).count() > 0 || has_heard
    }

    /// Returns whether there was anything to hear.
    fn hear(&mut self, executor: &ExecutorId) -> bool {
        let (job, is_connected) = (self.job(executor), self.is_connected(&self.fakes[executor].worker));
        let fake = self.fakes.get_mut(executor).unwrap();
        let before = fake.results.len();
        if is_connected && !fake.is_told_to_stop && fake.exit.is_none() {
            fake.hear(&job, self.cluster.assignment(executor).unwrap());
        }
        fake.results.len() > before
    }

    pub(crate) fn step(&mut self, step: Step) {
        let now = self.now;
        match step {
            Step::Submit(job, on_worker_lost) => {
                let (number, spec) =
                    (self.stored.len() as u64, AppSpec { on_worker_lost, ..Demand::Job(job.into()).into() });
                self.cluster.submit(moment(now), AppId::new(number, &format!("app-{number}")), spec).unwrap();
            }
            Step::EndTask(index, succeeds) => {
                let all = self.fakes.iter().flat_map(|(id, fake)| fake.running.keys().map(|task| (id.clone(), *task)));
                let all: Vec<_> = all.collect();
                let Some((executor, task)) = (!all.is_empty()).then(|| index.get(&all)) else { return };
                self.end_task(executor, *task, succeeds);
            }
            Step::Report(index) if !self.fakes.is_empty() => {
                self.report(&self.fakes.keys().nth(index.index(self.fakes.len())).unwrap().clone());
            }
            Step::Hear(index) if !self.fakes.is_empty() => {
                self.hear(&self.fakes.keys().nth(index.index(self.fakes.len())).unwrap().clone());
            }
            Step::Kill(index) if !self.stored.is_empty() => {
                self.cluster
                    .apply(moment(now), kill(self.stored.keys().nth(index.index(self.stored.len())).unwrap().clone()));
            }
            Step::Report(_) | Step::Hear(_) | Step::Kill(_) => {}
            Step::Settle => self.settle(),
            Step::Cut(worker) => self.cluster.apply(moment(now), Event::Disconnected(id(worker))),
            Step::Drain(worker, is_draining) => {
                self.cluster.apply(moment(now), Event::Draining(id(worker), is_draining))
            }
            Step::Lose(worker) => {
                self.has_lost = true;
                self.cluster.apply(moment(now), Event::Lost(id(worker)));
            }
            Step::Reboot(worker) => {
                self.fakes
                    .values_mut()
                    .filter(|it| it.worker == id(worker))
                    .for_each(|it| it.end(Exit::Lost("rebooted".into())));
                self.cluster.apply(moment(now), Event::Disconnected(id(worker)));
            }
            Step::Connect(worker) => {
                let ours = self.fakes.iter().filter(|(_, fake)| fake.worker == id(worker));
                let (executors, inventory) =
                    (ours.map(|(it, _)| self.observation(it)).collect(), inventory(CORES, GPUS[worker]));
                self.cluster.apply(
                    moment(now),
                    Event::Registered(Registration { worker: id(worker), host: String::new(), inventory, executors }),
                );
            }
            Step::RestartMaster => {
                let old = std::mem::replace(&mut self.cluster, Cluster::new(policy()));
                for (id, worker) in old.workers("") {
                    self.cluster.restore_worker(
                        id,
                        String::new(),
                        worker.ledger().inventory().clone(),
                        worker.lost_at(),
                    );
                    self.cluster.apply(moment(now), Event::Draining(id.clone(), worker.is_draining()));
                }
                self.stored.values().for_each(|app| self.cluster.restore_application(app.clone()).unwrap());
            }
        }
        self.act();
    }

    /// Schedules and stores, and tells the connected workers what to start and stop.
    pub(crate) fn act(&mut self) {
        assert!(self.cluster.schedule(moment(self.now), 10_000));
        let outcome = self.cluster.take_outcome();
        for id in outcome.applications {
            self.stored.insert(id.clone(), self.cluster.application(id.number()).unwrap().clone());
        }
        outcome
            .effects
            .iter()
            .filter(|it| it.goal == Goal::Forget)
            .for_each(|it| drop(self.fakes.remove(&it.executor)));
        for (_, worker) in self.cluster.workers("").filter(|(_, it)| it.presence() == Presence::Connected) {
            for (id, executor) in self.cluster.executors_on(worker) {
                self.fakes.entry(id.clone()).or_insert_with(|| FakeExecutor::new(executor)).is_told_to_stop |=
                    !executor.is_wanted();
            }
        }
        self.check_safety();
    }

    /// With no task ending, master and executors must come to rest.
    fn settle(&mut self) {
        for _ in 0..200 {
            let executors: Vec<_> = self.fakes.keys().cloned().collect();
            if executors.iter().filter(|executor| self.report(executor)).count() == 0 {
                let Some(alarm) = self.cluster.next_alarm().map(timestamp) else { return self.check_rest() };
                self.now = self.now.max(alarm);
            }
            self.act();
        }
        panic!("orders and reports never stop");
    }

    fn check_safety(&self) {
        for (worker, _) in self.cluster.workers("") {
            let (mut shares, mut cores) = (BTreeMap::<_, u64>::new(), 0);
            for fake in self.fakes.values().filter(|fake| fake.worker == *worker && fake.exit.is_none()) {
                fake.grant
                    .devices()
                    .for_each(|(_, address, share)| *shares.entry(address).or_default() += share.units());
                assert!(fake.running.values().all(|(_, task)| fake.grant.includes(task)));
                cores += fake.grant.cores;
            }
            assert!(cores <= CORES && shares.values().all(|units| *units <= Share::WHOLE.units()));
        }
        for app in self.stored.values() {
            let (job, progress) = app.job().unwrap();
            assert!(!self.cluster.explainer().explain(app).summary.is_empty());
            for (index, stage) in job.stages().iter().enumerate() {
                let (ours, assigned) =
                    (&progress.stages[index], progress.assignments.values().filter(|it| it.stage == index));
                let placed: u64 =
                    assigned.flat_map(|it| it.tasks.values()).chain(ours.returned.values()).map(TaskSet::len).sum();
                assert_eq!(ours.fresh + placed + ours.failed.len() + ours.finished, stage.tasks.len());
                assert_eq!(progress.unfinished(job, index).len() + ours.finished, stage.tasks.len());
                let fakes = self.fakes.iter().filter(|(id, fake)| id.app == app.id && fake.stage == index);
                let running: usize = fakes.map(|(_, fake)| fake.running.len()).sum();
                assert!(self.has_lost || stage.max_running.is_none_or(|limit| running <= limit as usize));
                assert!(
                    running == 0 || stage.after.is_empty() || progress.states(job)[index - 1] == StageState::Finished
                );
            }
        }
    }

    /// Nothing is held for nothing, and no task waits while there is room for it that is not held for one that waits.
    fn check_rest(&self) {
        if !(0..GPUS.len()).all(|worker| self.is_connected(&id(worker))) {
            return;
        }
        for (executor, fake) in &self.fakes {
            if self.cluster.worker(&fake.worker).unwrap().is_draining() {
                assert!(
                    !fake.running.is_empty()
                        && self.cluster.assignment(executor).unwrap().tasks.values().map(TaskSet::len).sum::<u64>()
                            == fake.running.len() as u64
                );
                continue;
            }
            let job = self.job(executor);
            let (profile, running) = (&job.stages()[fake.stage].profile, fake.running.values().map(|(_, grant)| grant));
            assert!(!fake.running.is_empty());
            assert_eq!(
                fake.grant,
                profile.shrink((&fake.grant, &Inventory::default()), running, fake.running.len() as u32)
            );
        }
        for app in self.stored.values().filter(|app| !app.state.has_ended()) {
            let (job, progress) = app.job().unwrap();
            for (index, stage) in
                job.stages().iter().enumerate().filter(|(it, _)| progress.states(job)[*it] == StageState::Active)
            {
                let (counts, ours) = (progress.counts(job, Some(index)), &progress.stages[index]);
                let retries: u64 = ours.returned.iter().filter(|(it, _)| it.failures > 0).map(|(_, it)| it.len()).sum();
                let waits = counts.finished + counts.failed + counts.running + retries < counts.total;
                let has_room = |(id, worker): (_, &Worker)| {
                    let holder = self.cluster.reserved_for(id).map(|(holder, _)| &self.stored[holder]);
                    !worker.is_draining()
                        && holder.is_none_or(|holder| holder.id == app.id || holder.state != AppState::Waiting)
                        && worker.ledger().clone().allocate(&stage.profile.smallest_executor()).is_ok()
                };
                let is_limited = stage.max_running.or(stage.max_executors).is_some();
                assert!(
                    !(waits && !is_limited || counts.running == 0) || !self.cluster.workers("").any(has_room),
                    "{app:#?}"
                );
            }
        }
    }
}

//! Random histories of jobs, with results that arrive late, lost workers, reboots and restarts of the master. What is
//! promised is judged from what the pretend executors really run.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_core::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::crew::Crew;
use crate::sim::{inventory, policy};

const GPUS: [u32; 3] = [1, 2, 4];
const CORES: u32 = 8;

#[derive(Debug, Clone)]
enum Step {
    Submit(Job, OnWorkerLost),
    EndTask(Index, bool),
    Report(Index),
    Settle,
    Kill(Index),
    Cut(usize),
    Lose(usize),
    Reboot(usize),
    Connect(usize),
    RestartMaster,
}

fn any_stage() -> impl Strategy<Value = (Stage, bool)> {
    let task = (select(vec!["0", "0.25", "1/3", "0.6", "1", "2"]), select(vec!["0.5", "1", "1", "2"]));
    let executor = (prop::option::weighted(0.2, Just(4)), prop::option::weighted(0.2, Just(2)));
    let limits = (prop::option::weighted(0.2, 1..5_u32), prop::option::weighted(0.1, 1..3_u32), 0..3_u32);
    (task, executor, limits, 1..30_u32, any::<bool>()).prop_map(|(task, executor, limits, count, follows)| {
        let gpu = || "gpu".parse().unwrap();
        let profile = (ResourceProfile::builder().task_resource(gpu(), task.0.parse().unwrap()))
            .task_cpus(task.1.parse::<Cpus>().unwrap())
            .executor_cores(executor.0)
            .executor_resource(gpu(), executor.1.unwrap_or(0));
        let (max_running, max_executors, retries) = limits;
        let (tasks, profile) = (TaskSet::range(1, count), profile.build().unwrap());
        (Stage { tasks, profile, max_running, max_executors, retries, ..Stage::default() }, follows)
    })
}

fn any_step() -> impl Strategy<Value = Step> {
    let job = prop::collection::vec(any_stage(), 1..4).prop_map(|stages| {
        let stage = |(index, (stage, follows)): (usize, (Stage, bool))| {
            let after = index.checked_sub(1).filter(|_| follows).map(|earlier| earlier.to_string());
            Stage { name: index.to_string(), after: after.into_iter().collect(), ..stage }
        };
        Job::new(stages.into_iter().enumerate().map(stage).collect(), None).unwrap()
    });
    let worker = || 0..GPUS.len();
    prop_oneof![
        5 => (job, select(vec![OnWorkerLost::Rerun, OnWorkerLost::Wait, OnWorkerLost::Fail])).prop_map(|(job, it)| Step::Submit(job, it)),
        100 => (any::<Index>(), prop::bool::weighted(0.85)).prop_map(|(index, succeeds)| Step::EndTask(index, succeeds)),
        40 => any::<Index>().prop_map(Step::Report),
        10 => Just(Step::Settle),
        1 => any::<Index>().prop_map(Step::Kill),
        1 => worker().prop_map(Step::Cut),
        1 => worker().prop_map(Step::Lose),
        1 => worker().prop_map(Step::Reboot),
        4 => worker().prop_map(Step::Connect),
        1 => Just(Step::RestartMaster),
    ]
}

fn id(worker: usize) -> WorkerId {
    format!("w{worker}").parse().unwrap()
}

struct World {
    cluster: Cluster,
    now: Timestamp,
    crews: BTreeMap<ExecutorId, Crew>,
    stored: BTreeMap<AppId, Application>,
    /// How often each task has really succeeded and failed, by application, stage and number.
    outcomes: BTreeMap<(u64, usize, u32), (u32, u32)>,
    /// Without a lost worker, nothing may run twice.
    has_lost: bool,
}

impl World {
    fn job(&self, executor: &ExecutorId) -> Arc<Job> {
        let Demand::Staged(job) = &self.stored[&executor.app].demand else { unreachable!() };
        job.clone()
    }

    fn is_connected(&self, worker: &WorkerId) -> bool {
        self.cluster.worker(worker).unwrap().presence() == Presence::Connected
    }

    fn observation(&self, executor: &ExecutorId) -> Observation {
        let crew = &self.crews[executor];
        let (phase, results_bytes) =
            (crew.exit.clone().map_or(Phase::Running, Phase::Ended), crew.results.len() as u64);
        Observation { executor: executor.clone(), foreign: false, grant: crew.grant.clone(), phase, results_bytes }
    }

    /// Returns whether there was anything to say.
    fn report(&mut self, executor: &ExecutorId) -> bool {
        let crew = self.crews.get_mut(executor).unwrap();
        if crew.is_told_to_stop {
            crew.end(Exit::Code(0));
        }
        let (crew, now) = (&self.crews[executor], self.now);
        let Some(read) = self.cluster.assignment(executor).filter(|_| self.is_connected(&crew.worker)) else {
            return false;
        };
        let news = crew.results[read.results_bytes as usize..].iter();
        let mut events: Vec<_> =
            news.map(|it| Event::Reported(crew.worker.clone(), executor.clone(), it.clone())).collect();
        events.extend(crew.exit.is_some().then(|| Event::Observed(crew.worker.clone(), self.observation(executor))));
        events.into_iter().map(|event| self.cluster.apply(now, event)).count() > 0
    }

    fn step(&mut self, step: Step) {
        let now = self.now;
        match step {
            Step::Submit(job, on_worker_lost) => {
                let (number, terms) = (self.stored.len() as u64, Terms { on_worker_lost, ..Terms::default() });
                self.cluster
                    .submit(now, AppId::new(number, &format!("app-{number}")), Demand::Staged(job.into()), terms)
                    .unwrap();
            }
            Step::EndTask(index, succeeds) => {
                let all = self.crews.iter().flat_map(|(id, crew)| crew.running.keys().map(|task| (id.clone(), *task)));
                let all: Vec<_> = all.collect();
                let Some((executor, task)) = (!all.is_empty()).then(|| index.get(&all)) else { return };
                let (job, crew) = (self.job(executor), self.crews.get_mut(executor).unwrap());
                let outcomes = self.outcomes.entry((executor.app.number(), crew.stage, *task)).or_default();
                *if succeeds { &mut outcomes.0 } else { &mut outcomes.1 } += 1;
                crew.end_task(&job, *task, succeeds);
            }
            Step::Report(index) if !self.crews.is_empty() => {
                self.report(&self.crews.keys().nth(index.index(self.crews.len())).unwrap().clone());
            }
            Step::Kill(index) if !self.stored.is_empty() => {
                self.cluster
                    .apply(now, Event::Kill(self.stored.keys().nth(index.index(self.stored.len())).unwrap().clone()));
            }
            Step::Report(_) | Step::Kill(_) => {}
            Step::Settle => self.settle(),
            Step::Cut(worker) => self.cluster.apply(now, Event::Disconnected(id(worker))),
            Step::Lose(worker) => {
                self.has_lost = true;
                self.cluster.apply(now, Event::Lost(id(worker)));
            }
            Step::Reboot(worker) => {
                self.crews
                    .values_mut()
                    .filter(|it| it.worker == id(worker))
                    .for_each(|it| it.end(Exit::Lost("rebooted".into())));
                self.cluster.apply(now, Event::Disconnected(id(worker)));
            }
            Step::Connect(worker) => {
                let ours = self.crews.iter().filter(|(_, crew)| crew.worker == id(worker));
                let (executors, inventory) =
                    (ours.map(|(it, _)| self.observation(it)).collect(), inventory(CORES, GPUS[worker]));
                self.cluster.apply(
                    now,
                    Event::Registered(Registration { worker: id(worker), host: String::new(), inventory, executors }),
                );
            }
            Step::RestartMaster => {
                let old = std::mem::replace(&mut self.cluster, Cluster::new(policy()));
                for (id, worker) in old.workers("") {
                    let is_lost = worker.presence() == Presence::Lost;
                    self.cluster.restore_worker(id, String::new(), worker.ledger().inventory().clone(), is_lost);
                }
                self.stored.values().for_each(|app| self.cluster.restore_application(app.clone()).unwrap());
            }
        }
        self.act();
    }

    /// Schedules and stores, and brings the connected workers in line with the desired state.
    fn act(&mut self) {
        assert!(self.cluster.schedule(self.now, 10_000));
        let outcome = self.cluster.take_outcome();
        for id in outcome.applications {
            self.stored.insert(id.clone(), self.cluster.application(id.number()).unwrap().clone());
        }
        outcome
            .effects
            .iter()
            .filter(|it| it.goal == Goal::Forget)
            .for_each(|it| drop(self.crews.remove(&it.executor)));
        for (_, worker) in self.cluster.workers("").filter(|(_, it)| it.presence() == Presence::Connected) {
            for (id, executor) in self.cluster.executors_on(worker) {
                let (job, crew) = (self.job(id), self.crews.entry(id.clone()).or_insert_with(|| Crew::new(executor)));
                crew.is_told_to_stop |= !executor.is_wanted();
                if !crew.is_told_to_stop && crew.exit.is_none() {
                    crew.hear(&job, self.cluster.assignment(id).unwrap());
                }
            }
        }
        self.check_safety();
    }

    /// With no task ending, master and executors must come to rest.
    fn settle(&mut self) {
        for _ in 0..200 {
            let executors: Vec<_> = self.crews.keys().cloned().collect();
            if executors.iter().filter(|executor| self.report(executor)).count() == 0 {
                let Some(alarm) = self.cluster.next_alarm() else { return self.check_rest() };
                self.now = self.now.max(alarm);
            }
            self.act();
        }
        panic!("orders and reports never stop");
    }

    fn check_safety(&self) {
        for (worker, _) in self.cluster.workers("") {
            let (mut shares, mut cores) = (BTreeMap::<_, u64>::new(), 0);
            for crew in self.crews.values().filter(|crew| crew.worker == *worker && crew.exit.is_none()) {
                crew.grant
                    .devices()
                    .for_each(|(_, address, share)| *shares.entry(address).or_default() += share.units());
                assert!(crew.running.values().all(|(_, task)| crew.grant.includes(task)));
                cores += crew.grant.cores;
            }
            assert!(cores <= CORES && shares.values().all(|units| *units <= Share::WHOLE.units()));
        }
        for app in self.stored.values() {
            let (job, progress) = app.job().unwrap();
            assert!(!self.cluster.explain(app).summary.is_empty());
            for (index, stage) in job.stages().iter().enumerate() {
                let (ours, assigned) =
                    (&progress.stages[index], progress.assignments.values().filter(|it| it.stage == index));
                let placed: u64 =
                    assigned.flat_map(|it| it.tasks.values()).chain(ours.returned.values()).map(TaskSet::len).sum();
                assert_eq!(ours.fresh + placed + ours.failed.len() + ours.finished, stage.tasks.len());
                assert_eq!(progress.unfinished(job, index).len() + ours.finished, stage.tasks.len());
                let crews = self.crews.iter().filter(|(id, crew)| id.app == app.id && crew.stage == index);
                let running: usize = crews.map(|(_, crew)| crew.running.len()).sum();
                assert!(self.has_lost || stage.max_running.is_none_or(|limit| running <= limit as usize));
                assert!(
                    running == 0 || stage.after.is_empty() || progress.states(job)[index - 1] == StageState::Finished
                );
            }
        }
    }

    /// Nothing is held for nothing, and no task waits while there is room for it.
    fn check_rest(&self) {
        if !(0..GPUS.len()).all(|worker| self.is_connected(&id(worker))) {
            return;
        }
        for (executor, crew) in &self.crews {
            let job = self.job(executor);
            let (profile, running) = (&job.stages()[crew.stage].profile, crew.running.values().map(|(_, grant)| grant));
            assert!(!crew.running.is_empty());
            assert_eq!(crew.grant, profile.shrink(&crew.grant, running, crew.running.len() as u32));
        }
        for app in self.stored.values().filter(|app| !app.state.has_ended()) {
            let (job, progress) = app.job().unwrap();
            for (index, stage) in
                job.stages().iter().enumerate().filter(|(it, _)| progress.states(job)[*it] == StageState::Active)
            {
                let (counts, ours) = (progress.counts(job, Some(index)), &progress.stages[index]);
                let retries: u64 = ours.returned.iter().filter(|(it, _)| it.failures > 0).map(|(_, it)| it.len()).sum();
                let waits = counts.finished + counts.failed + counts.running + retries < counts.total;
                let has_room = |(_, worker): (_, &Worker)| {
                    worker.ledger().clone().allocate(&stage.profile.smallest_executor()).is_ok()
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

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn every_task_gets_one_result_and_nothing_is_oversold_or_held_idle(
        steps in prop::collection::vec(any_step(), 0..250),
        pick in any::<Index>(),
    ) {
        let (cluster, crews, stored, outcomes) = (Cluster::new(policy()), BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut world = World { cluster, now: Timestamp(0), crews, stored, outcomes, has_lost: false };
        let connect_all = || (0..GPUS.len()).map(Step::Connect);
        connect_all().chain(steps).chain(connect_all()).chain([Step::Settle]).for_each(|step| world.step(step));
        while world.crews.values().any(|crew| !crew.running.is_empty()) {
            [Step::EndTask(pick, true), Step::EndTask(pick, true), Step::Settle].into_iter().for_each(|step| world.step(step));
        }
        for app in world.stored.values() {
            let (job, progress) = app.job().unwrap();
            prop_assert!(app.state.has_ended());
            for (index, stage) in job.stages().iter().enumerate() {
                let unfinished = progress.unfinished(job, index);
                for task in stage.tasks.iter() {
                    let (successes, failures) = world.outcomes.get(&(app.id.number(), index, task)).copied().unwrap_or_default();
                    prop_assert!(unfinished.contains(task) || successes > 0);
                    prop_assert!(world.has_lost || (successes <= 1 && failures <= stage.retries + 1));
                }
                let is_excused = app.kill_requested || progress.states(job)[index] == StageState::Skipped;
                prop_assert!(is_excused || unfinished == progress.stages[index].failed);
            }
        }
        prop_assert!(world.cluster.workers("").all(|(_, worker)| worker.ledger().used_cores() == 0));
    }
}

//! Random histories of submissions, kills, exits, lost workers and restarts from the stored records alone. The
//! promises are judged from what the pretend workers really run.

use std::collections::BTreeMap;

use allot_core::*;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::ledger::{any_request, assert_within};
use crate::sim::{NOW, Sim, inventory, kill, moment, policy};

const GPUS: [u32; 3] = [1, 2, 4];

#[derive(Debug, Clone)]
enum Step {
    Submit(Request, OnWorkerLost),
    Kill(Index),
    Exit(usize, Index),
    Cut(usize),
    Lose(usize),
    Reboot(usize),
    Connect(usize),
    RestartMaster,
}

fn any_step() -> impl Strategy<Value = Step> {
    let worker = || 0..GPUS.len();
    let on_lost = prop::sample::select(vec![OnWorkerLost::Rerun, OnWorkerLost::Wait, OnWorkerLost::Fail]);
    prop_oneof![
        8 => (any_request(), on_lost).prop_map(|(request, on_lost)| Step::Submit(request, on_lost)),
        2 => any::<Index>().prop_map(Step::Kill),
        5 => (worker(), any::<Index>()).prop_map(|(worker, index)| Step::Exit(worker, index)),
        1 => worker().prop_map(Step::Cut),
        2 => worker().prop_map(Step::Lose),
        1 => worker().prop_map(Step::Reboot),
        5 => worker().prop_map(Step::Connect),
        1 => Just(Step::RestartMaster),
    ]
}

fn id(worker: usize) -> WorkerId {
    format!("w{worker}").parse().unwrap()
}

struct World {
    sim: Sim,
    /// What each worker really has.
    machines: [BTreeMap<ExecutorId, Observation>; 3],
    stored_apps: BTreeMap<AppId, Application>,
    stored_workers: BTreeMap<WorkerId, Worker>,
}

impl World {
    fn connected(&self, worker: usize) -> bool {
        self.sim.cluster.worker(&id(worker)).unwrap().presence() == Presence::Connected
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Submit(request, on_lost) => drop(self.sim.try_submit(request, on_lost).unwrap()),
            Step::Kill(index) if !self.stored_apps.is_empty() => {
                let app = self.stored_apps.keys().nth(index.index(self.stored_apps.len())).unwrap();
                self.sim.apply(kill(app.clone()));
            }
            Step::Exit(worker, index) if !self.machines[worker].is_empty() => {
                let machine = &self.machines[worker];
                let executor = machine.keys().nth(index.index(machine.len())).unwrap().clone();
                self.exit(worker, &executor);
            }
            Step::Kill(_) | Step::Exit(..) => {}
            Step::Cut(worker) => self.sim.apply(Event::Disconnected(id(worker))),
            Step::Lose(worker) => self.sim.apply(Event::Lost(id(worker))),
            Step::Reboot(worker) => {
                self.machines[worker].clear();
                self.sim.apply(Event::Disconnected(id(worker)));
            }
            Step::Connect(worker) => {
                self.sim.register(id(worker).as_str(), GPUS[worker], self.machines[worker].values().cloned().collect());
            }
            Step::RestartMaster => {
                self.sim.cluster = Cluster::new(policy());
                for (id, worker) in &self.stored_workers {
                    let inventory = worker.ledger().inventory().clone();
                    self.sim.cluster.restore_worker(id, worker.host().into(), inventory, worker.lost_at());
                }
                self.stored_apps.values().for_each(|app| self.sim.cluster.restore_application(app.clone()).unwrap());
                self.sim.cluster.schedule(moment(NOW), usize::MAX);
            }
        }
        self.settle();
        self.check();
    }

    fn exit(&mut self, worker: usize, executor: &ExecutorId) {
        let seen = self.machines[worker].get_mut(executor).unwrap();
        seen.phase = Phase::Ended(Exit::Code(0));
        let event = Event::Observed(id(worker), seen.clone());
        if self.connected(worker) {
            self.sim.apply(event);
        }
    }

    /// Stores the outcome, then lets the connected workers follow their desired state.
    fn settle(&mut self) {
        let outcome = self.sim.cluster.take_outcome();
        for app in outcome.applications {
            let now = self.sim.app(&app).clone();
            if let Some(before) = self.stored_apps.insert(app, now.clone()).filter(|app| app.state.has_ended()) {
                assert_eq!((before.state, before.exit), (now.state, now.exit), "a result changed");
            }
        }
        for worker in outcome.workers {
            self.stored_workers.insert(worker.clone(), self.sim.cluster.worker(&worker).unwrap().clone());
        }
        for effect in outcome.effects.iter().filter(|effect| effect.goal == Goal::Forget) {
            self.machines.iter_mut().for_each(|machine| drop(machine.remove(&effect.executor)));
        }
        for worker in (0..GPUS.len()).filter(|worker| self.connected(*worker)).collect::<Vec<_>>() {
            for (executor, _) in self.sim.cluster.executors_on(self.sim.cluster.worker(&id(worker)).unwrap()) {
                let seen = self.sim.seen(&executor.app, executor.index, Phase::Running);
                self.machines[worker].entry(executor.clone()).or_insert(seen);
            }
        }
    }

    fn check(&self) {
        assert!(self.sim.cluster.applications(0).eq(self.stored_apps.values()), "a change was not stored");
        for (worker, machine) in self.machines.iter().enumerate() {
            let running = machine.values().filter(|seen| seen.phase == Phase::Running);
            assert_within(&inventory(8, GPUS[worker]), running.map(|seen| &seen.grant));
            let ledger = self.sim.cluster.worker(&id(worker)).unwrap().ledger();
            for app in self.stored_apps.values().filter(|app| app.state == AppState::Waiting) {
                let fits = ledger.clone().allocate(&app.spec.demand.request()).is_ok();
                assert!(!(fits && self.connected(worker)), "{} waits though w{worker} has room", app.id);
            }
        }
    }
}

proptest! {
    #[test]
    fn no_history_oversells_loses_a_result_or_leaves_work_waiting(steps in prop::collection::vec(any_step(), 1..60)) {
        let (sim, machines) = (Sim::with_gpus(&GPUS), Default::default());
        let mut world = World { sim, machines, stored_apps: BTreeMap::new(), stored_workers: BTreeMap::new() };
        world.settle();
        steps.into_iter().chain((0..GPUS.len()).map(Step::Connect)).for_each(|step| world.step(step));
        while let Some(worker) = world.machines.iter().position(|machine| !machine.is_empty()) {
            let executor = world.machines[worker].keys().next().unwrap().clone();
            world.exit(worker, &executor);
            world.settle();
        }
        world.check();
        prop_assert!(world.stored_apps.values().all(|app| app.state.has_ended()));
        for (worker, gpus) in GPUS.into_iter().enumerate() {
            let ledger = world.sim.cluster.worker(&id(worker)).unwrap().ledger();
            let labels = ledger.inventory().labels.clone();
            prop_assert_eq!(ledger, &Ledger::new(Inventory { labels, ..inventory(8, gpus) }));
        }
    }
}

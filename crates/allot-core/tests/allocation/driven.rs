//! Driven applications: stories, and random histories with drains, lost workers and restarts.

use allot_core::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::ledger::assert_within;
use crate::sim::{NOW, Sim, gpus, inventory, kill, moment, policy, timestamp};

fn demand(amount: &str, count: Option<u32>) -> DrivenDemand {
    let executor_resources = gpus(amount).resources;
    DrivenDemand { executor_cores: Some(2), executor_resources, max_executors: count, ..Default::default() }
}

impl Sim {
    fn drive(&mut self, demand: DrivenDemand) -> AppId {
        self.try_demand(Demand::Driven(demand.into()), OnWorkerLost::Rerun).unwrap()
    }

    fn direct(&mut self, id: &AppId, directions: Directions) {
        self.apply(Event::Directed(id.clone(), directions));
    }

    fn serving(&self, id: &AppId) -> Vec<&Executor> {
        self.app(id).executors.iter().filter(|it| it.is_wanted() && it.cause.is_none()).collect()
    }

    fn pass_pauses(&mut self) {
        while let Some(alarm) = self.cluster.next_alarm().map(timestamp) {
            self.now = alarm;
            self.cluster.schedule(moment(alarm), usize::MAX);
        }
    }
}

#[test]
fn an_application_fails_when_its_executors_keep_failing_and_none_is_up() {
    let mut sim = Sim::with_gpus(&[1]);
    let app = sim.drive(demand("1", Some(1)));
    for _ in 0..3 {
        assert_eq!(sim.state(&app), AppState::Running);
        sim.exit(&app, 1);
        sim.pass_pauses();
    }
    assert_eq!((sim.state(&app), sim.app(&app).executors.len()), (AppState::Failed, 3));
    assert!(sim.why(&app).contains("keep failing"), "{}", sim.why(&app));
}

#[test]
fn a_worker_on_which_executors_do_not_come_up_is_tried_less_and_less_and_fails_nothing() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let app = sim.drive(demand("1", None));
    sim.direct(&app, Directions { ready: vec![0], ..Default::default() });
    for _ in 0..12 {
        sim.exit(&app, 1);
        assert_eq!(sim.serving(&app).len(), 1);
        sim.pass_pauses();
    }
    assert!(sim.now.0 > 400_000 && sim.state(&app) == AppState::Running);
    let idle =
        Directions { targets: [(0, demand("1", Some(0)))].into(), stop: (0..14).collect(), ..Default::default() };
    sim.direct(&app, idle);
    assert_eq!(sim.why(&app).lines().next(), Some("idle because it asks for no executors at the moment"));
}

#[test]
fn an_executor_on_a_lost_worker_does_not_count_as_up() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let app = sim.drive(demand("1", Some(1)));
    sim.direct(&app, Directions { ready: vec![0], ..Default::default() });
    sim.lose("w1");
    for _ in 0..3 {
        sim.exit(&app, 1);
        sim.pass_pauses();
    }
    assert_eq!(sim.state(&app), AppState::Failed);
}

#[test]
fn an_executor_on_a_lost_worker_is_replaced_and_keeps_its_device() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let app = sim.drive(demand("1", Some(1)));
    sim.lose("w1");
    let [lost, new] = &sim.app(&app).executors[..] else { panic!("it was not replaced") };
    assert_eq!((lost.cause, new.worker.as_str()), (Some(Cause::Superseded), "w0"));
    sim.register("w1", 1, vec![sim.seen(&app, 0, Phase::Running)]);
    let command = sim.submit(gpus("1"));
    assert_eq!(sim.state(&command), AppState::Waiting);
    sim.report(&app, 0, Phase::Ended(Exit::Signal(15)));
    assert_eq!(sim.place(&command), "w1:0");
}

#[test]
fn nothing_is_placed_while_the_driver_is_away() {
    let mut sim = Sim::with_gpus(&[1]);
    let app = sim.drive(demand("1", Some(2)));
    sim.apply(Event::DriverAway(app.clone()));
    sim.register("w1", 1, Vec::new());
    assert_eq!((sim.serving(&app).len(), &*sim.why(&app)), (1, "waiting for its driver to connect again"));
    sim.direct(&app, Directions::default());
    assert_eq!(sim.serving(&app).len(), 2);
}

#[test]
fn an_application_takes_one_share_of_each_card_unless_it_says_how_many_it_wants() {
    let mut sim = Sim::with_gpus(&[2]);
    let (first, second) = (sim.drive(demand("0.5", None)), sim.drive(demand("0.5", None)));
    assert_eq!([&first, &second].map(|app| sim.serving(app).len()), [2, 2]);
    let mut sim = Sim::with_gpus(&[2]);
    let counted = sim.drive(demand("0.5", Some(4)));
    assert_eq!(sim.serving(&counted).len(), 4);
}

#[test]
fn the_cap_on_cores_covers_every_profile_and_is_named() {
    let mut sim = Sim::with_gpus(&[4]);
    let capped = |count| DrivenDemand { max_cores: Some(4), ..demand("1", Some(count)) };
    let app = sim.drive(capped(2));
    sim.direct(&app, Directions { targets: [(3, capped(1))].into(), ..Default::default() });
    assert!(sim.why(&app).contains("limit of 4 cores that spark.cores.max sets (profile 3)"), "{}", sim.why(&app));
    sim.direct(&app, Directions { targets: [(0, capped(1))].into(), stop: vec![0], ..Default::default() });
    assert_eq!(sim.serving(&app).iter().map(|it| it.profile).collect::<Vec<_>>(), [0, 3]);
}

const GPUS: [u32; 3] = [1, 2, 4];

#[derive(Debug, Clone)]
enum Step {
    Submit(DrivenDemand),
    Command,
    Target(Index, u32, DrivenDemand),
    /// Something is said or happens about an executor of an application.
    Executor(Index, Index, u8),
    Driver(Index, u8),
    Worker(usize, u8),
    RestartMaster,
}

fn any_step() -> impl Strategy<Value = Step> {
    let any_demand = || {
        let parts =
            (select(vec!["0", "0.25", "0.6", "1", "2"]), prop::option::of(0..4_u32), prop::option::of(1..4_u32));
        parts.prop_map(|(amount, count, executor_cores)| DrivenDemand { executor_cores, ..demand(amount, count) })
    };
    prop_oneof![
        3 => any_demand().prop_map(Step::Submit),
        2 => (any_demand(), 0..3_u32).prop_map(|(it, together)| {
            Step::Submit(DrivenDemand { together, service_memory: Some(Mib(512)), ..it })
        }),
        1 => Just(Step::Command),
        4 => (any::<Index>(), 0..3_u32, any_demand()).prop_map(|(app, id, it)| Step::Target(app, id, it)),
        12 => any::<(Index, Index, u8)>().prop_map(|(app, index, what)| Step::Executor(app, index, what % 4)),
        2 => any::<(Index, u8)>().prop_map(|(app, what)| Step::Driver(app, what % 3)),
        5 => (0..GPUS.len(), 0..6_u8).prop_map(|(worker, what)| Step::Worker(worker, what)),
        1 => Just(Step::RestartMaster),
    ]
}

fn connect(sim: &mut Sim, worker: usize) {
    let id = format!("w{worker}");
    let held = sim.cluster.executors_on(sim.cluster.worker(&id.parse().unwrap()).unwrap());
    let seen = held.map(|(it, _)| sim.seen(&it.app, it.index, Phase::Running)).collect();
    sim.register(&id, GPUS[worker], seen);
}

fn take(sim: &mut Sim, step: Step) {
    let apps: Vec<_> = sim.cluster.applications(0).map(|app| (app.id.clone(), app.executors.len())).collect();
    let none = Directions::default();
    match step {
        Step::Submit(demand) => drop(sim.try_demand(Demand::Driven(demand.into()), OnWorkerLost::Rerun)),
        Step::Command => drop(sim.submit(gpus("0.5"))),
        Step::Target(..) | Step::Executor(..) | Step::Driver(..) if apps.is_empty() => {}
        Step::Target(app, id, demand) => {
            let app = &app.get(&apps).0;
            let service_memory = sim.app(app).driving().and_then(|driving| driving.targets[&0].service_memory);
            sim.direct(app, Directions { targets: [(id, DrivenDemand { service_memory, ..demand })].into(), ..none })
        }
        Step::Executor(app, index, what) => {
            let (app, count) = app.get(&apps);
            match (index.index(count + 1) as u32, what) {
                (index, 0) => sim.direct(app, Directions { ready: vec![index], ..none }),
                (index, 1) => sim.direct(app, Directions { stop: vec![index], ..none }),
                (index, _) if index as usize == *count => {}
                (index, code) => sim.report(app, index, Phase::Ended(Exit::Code(i32::from(code) - 2))),
            }
        }
        Step::Driver(app, 0) => sim.apply(Event::DriverAway(app.get(&apps).0.clone())),
        Step::Driver(app, 1) => sim.apply(kill(app.get(&apps).0.clone())),
        Step::Driver(app, _) => sim.direct(&app.get(&apps).0, Directions { end: Some(Exit::Code(0)), ..none }),
        Step::Worker(worker, what) => match (format!("w{worker}").parse().unwrap(), what) {
            (id, 0) => sim.apply(Event::Lost(id)),
            (id, 1) => sim.apply(Event::Disconnected(id)),
            (id, 2 | 3) => sim.apply(Event::Draining(id, what == 2)),
            _ => connect(sim, worker),
        },
        Step::RestartMaster => {
            let old = std::mem::replace(&mut sim.cluster, Cluster::new(policy()));
            for (id, worker) in old.workers("") {
                sim.cluster.restore_worker(id, String::new(), worker.ledger().inventory().clone(), worker.lost_at());
                sim.cluster.apply(moment(NOW), Event::Draining(id.clone(), worker.is_draining()));
            }
            old.applications(0).for_each(|app| sim.cluster.restore_application(app.clone()).unwrap());
            sim.cluster.schedule(moment(sim.now), usize::MAX);
        }
    }
}

fn check_history(steps: Vec<Step>) {
    let mut sim = Sim::with_gpus(&GPUS);
    for step in steps {
        take(&mut sim, step);
        for (gpus, (_, worker)) in GPUS.into_iter().zip(sim.cluster.workers("")) {
            assert_within(&inventory(8, gpus), sim.cluster.holders(worker).map(|(_, grant)| grant));
        }
        for app in sim.cluster.applications(0).filter(|app| app.driving().is_some()) {
            let is_open = |it: &&Executor| {
                sim.cluster.worker(&it.worker).is_some_and(|it| !it.is_draining() && it.presence() != Presence::Lost)
            };
            assert!(sim.serving(&app.id).iter().all(is_open));
            assert!(!sim.why(&app.id).is_empty());
        }
    }
    (0..GPUS.len()).for_each(|worker| connect(&mut sim, worker));
    let apps: Vec<_> = sim.cluster.applications(0).map(|app| app.id.clone()).collect();
    apps.iter().for_each(|app| sim.direct(app, Directions::default()));
    sim.pass_pauses();
    for app in sim.cluster.applications(0) {
        let Some(driving) = app.driving().filter(|it| it.ending.is_none() && it.failures < 3) else { continue };
        for (profile, demand) in &driving.targets {
            let has =
                sim.serving(&app.id).iter().filter(|it| it.profile == *profile && it.grant.cores > 0).count() as u32;
            let is_short = demand.max_executors.is_some_and(|count| has < count);
            let has_room =
                |it: &Worker| !it.is_draining() && it.ledger().clone().allocate(&demand.smallest_executor()).is_ok();
            assert!(
                !is_short || has + 1 < demand.together || !sim.cluster.workers("").any(|(_, worker)| has_room(worker))
            );
            assert!(!is_short || sim.cluster.explainer().waits(app).iter().any(|(id, _)| id == profile));
        }
    }
    for app in &apps {
        sim.apply(kill(app.clone()));
    }
    for app in &apps {
        (0..sim.app(app).executors.len() as u32)
            .for_each(|index| sim.report(app, index, Phase::Ended(Exit::Signal(15))));
        assert!(sim.state(app).has_ended());
    }
    assert!(
        sim.cluster
            .workers("")
            .all(|(_, worker)| worker.ledger().used_cores() + worker.ledger().used_memory_mib() == 0)
    );
}

proptest! {
    #[test]
    fn no_history_oversells_or_leaves_a_target_unmet_or_unexplained(steps in prop::collection::vec(any_step(), 1..80)) {
        check_history(steps);
    }
}

fn with_service(count: u32) -> DrivenDemand {
    DrivenDemand { service_memory: Some(Mib(512)), ..demand("1", Some(count)) }
}

/// The worker and the cores of each executor that is meant to go on. A service has none.
fn layout(sim: &Sim, app: &AppId) -> Vec<String> {
    sim.serving(app).iter().map(|it| format!("{}:{}", it.worker, it.grant.cores)).collect()
}

#[test]
fn each_worker_gets_one_service_which_outlasts_its_executors() {
    let mut sim = Sim::with_gpus(&[2, 1]);
    let app = sim.drive(with_service(3));
    let mut placed = layout(&sim, &app);
    placed.sort();
    assert_eq!(placed, ["w0:0", "w0:2", "w0:2", "w1:0", "w1:2"]);
    let stop = (0..).zip(&sim.app(&app).executors).filter(|(_, it)| it.grant.cores > 0).map(|(at, _)| at).collect();
    sim.direct(&app, Directions { targets: [(0, with_service(0))].into(), stop, ..Default::default() });
    assert!(sim.serving(&app).iter().map(|it| it.grant.memory).eq([Mib(512); 2]));
}

#[test]
fn the_executors_of_a_service_that_dies_are_replaced_with_it() {
    let mut sim = Sim::with_gpus(&[1]);
    let app = sim.drive(with_service(1));
    sim.direct(&app, Directions { ready: vec![1], ..Default::default() });
    sim.report(&app, 0, Phase::Ended(Exit::Signal(9)));
    assert_eq!(sim.app(&app).executors[1].state, ExecutorState::Stopping);
    sim.report(&app, 1, Phase::Ended(Exit::Signal(15)));
    assert_eq!(layout(&sim, &app), ["w0:0", "w0:2"]);
    assert_eq!(service_of(&sim.app(&app).executors, 3), Some(2));
}

#[test]
fn an_executor_that_leaves_no_room_for_its_service_is_refused() {
    let mut sim = Sim::with_gpus(&[1]);
    let whole = DrivenDemand { executor_memory: inventory(8, 1).memory, ..with_service(1) };
    let refusal = sim.try_demand(Demand::Driven(whole.into()), OnWorkerLost::Rerun).unwrap_err().to_string();
    assert!(refusal.contains("also hold its shuffle service"), "{refusal}");
}

#[test]
fn executors_that_are_needed_together_are_placed_at_once_or_not_at_all() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let holder = sim.submit(gpus("1"));
    let app = sim.drive(DrivenDemand { together: 2, ..demand("1", Some(2)) });
    assert_eq!(layout(&sim, &app), [""; 0]);
    sim.exit(&holder, 0);
    assert_eq!(layout(&sim, &app).len(), 2);
}

#[test]
fn the_advice_on_stranded_devices_leaves_none() {
    let warnings = |executor_cores| {
        let mut sim = Sim::with_gpus(&[4]);
        let app = sim.drive(DrivenDemand { executor_cores, ..demand("1", None) });
        sim.cluster.explainer().stranded_by(sim.app(&app)).concat()
    };
    assert!(warnings(None).ends_with("3 gpu unusable; set spark.executor.cores=2"), "{}", warnings(None));
    assert!(warnings(Some(4)).ends_with("2 gpu unusable; set spark.executor.cores=2"), "{}", warnings(Some(4)));
    assert_eq!(warnings(Some(2)), "");
}

#[test]
fn executors_that_could_never_be_there_together_are_refused() {
    let sim = Sim::with_gpus(&[2]);
    let pair = DrivenDemand { together: 2, ..demand("1", Some(2)) };
    assert_eq!(sim.cluster.check_profile(&pair, false), Ok(()));
    let half = Mib(inventory(8, 2).memory.0 / 2);
    let taking_all_cores = DrivenDemand { executor_cores: None, ..pair.clone() };
    let filling_memory = DrivenDemand { executor_memory: half, service_memory: Some(Mib(512)), ..pair };
    for demand in [taking_all_cores, filling_memory] {
        let refusal = sim.cluster.check_profile(&demand, false).unwrap_err().to_string();
        assert!(refusal.contains("when idle, they hold 1"), "{refusal}");
    }
}

#[test]
fn an_application_that_has_only_a_service_and_wants_executors_is_waiting() {
    let mut sim = Sim::with_gpus(&[1]);
    let app = sim.drive(with_service(1));
    sim.direct(&app, Directions { stop: vec![1], ..Default::default() });
    assert_eq!(sim.state(&app), AppState::Waiting);
}

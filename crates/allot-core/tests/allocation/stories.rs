//! One promise of the cluster in each test.

use allot_core::*;

use crate::sim::{NOW, Sim, gpus, kill, moment, policy};

#[test]
fn address_stays_taken_until_its_executor_is_gone() {
    let mut sim = Sim::with_gpus(&[1]);
    let (first, second) = (sim.submit(gpus("1")), sim.submit(gpus("1")));
    sim.apply(kill(first.clone()));
    assert_eq!((sim.state(&first), sim.state(&second)), (AppState::Running, AppState::Waiting));
    sim.exit(&first, 0);
    assert_eq!((sim.state(&first), sim.state(&second)), (AppState::Killed, AppState::Running));
}

#[test]
fn shares_fill_the_fullest_card_so_that_whole_cards_stay_free() {
    let mut sim = Sim::with_gpus(&[2, 2]);
    let places = ["0.5", "0.75", "0.25", "0.5", "2"].map(|amount| {
        let app = sim.submit(gpus(amount));
        sim.place(&app)
    });
    assert_eq!(places, ["w0:0", "w0:1", "w0:1", "w0:0", "w1:0,1"]);
}

#[test]
fn a_command_takes_the_smallest_worker_that_holds_it() {
    let mut sim = Sim::with_gpus(&[8, 2, 0]);
    let apps = ["1", "0", "8"].map(|amount| sim.submit(gpus(amount)));
    assert_eq!(apps.map(|app| sim.place(&app)), ["w1:0", "w2:", "w0:0,1,2,3,4,5,6,7"]);
}

#[test]
fn the_oldest_goes_first_and_one_that_does_not_fit_holds_up_nobody() {
    let mut sim = Sim::with_gpus(&[2]);
    let [a, large, b, older, newer] = ["1", "2", "1", "0.75", "0.5"].map(|amount| sim.submit(gpus(amount)));
    assert_eq!((sim.state(&large), sim.state(&b)), (AppState::Waiting, AppState::Running));
    sim.exit(&a, 0);
    assert_eq!((sim.state(&older), sim.state(&newer)), (AppState::Running, AppState::Waiting));
}

#[test]
fn a_blocked_queue_costs_no_scheduling_until_room_appears() {
    let mut sim = Sim::with_gpus(&[1]);
    let apps: Vec<_> = (0..500).map(|_| sim.submit(gpus("1"))).collect();
    assert!(sim.cluster.schedule(moment(NOW), 0));
    let worker = "w0".parse().unwrap();
    sim.cluster.apply(moment(NOW), Event::Observed(worker, sim.seen(&apps[0], 0, Phase::Ended(Exit::Code(0)))));
    assert!(!sim.cluster.schedule(moment(NOW), 0));
    assert!(sim.cluster.schedule(moment(NOW), 2), "one placement and one refusal settle the whole line");
    assert_eq!(sim.state(&apps[1]), AppState::Running);
}

#[test]
fn wide_applications_use_up_a_pass_by_their_executors() {
    let mut sim = Sim::with_gpus(&[8, 8]);
    for number in 1..=3 {
        let demand = DrivenDemand { executor_cores: Some(1), max_executors: Some(4), ..DrivenDemand::default() };
        let id = AppId::new(number, &format!("app-{number}"));
        sim.cluster.submit(moment(NOW), id, Demand::Driven(demand.into()).into()).unwrap();
    }
    let launches =
        [5, 100].map(|budget| (sim.cluster.schedule(moment(NOW), budget), sim.cluster.take_outcome().effects.len()));
    assert_eq!(launches, [(false, 8), (true, 4)]);
}

#[test]
fn work_on_a_lost_worker_runs_elsewhere_and_only_the_new_attempt_counts() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let app = sim.submit(gpus("1"));
    sim.lose("w0");
    assert_eq!(sim.place(&app), "w1:0");
    let next = sim.submit(gpus("1"));
    sim.register("w0", 1, vec![sim.seen(&app, 0, Phase::Running)]);
    assert_eq!(sim.app(&app).executors[0].state, ExecutorState::Stopping);
    assert_eq!(sim.state(&next), AppState::Waiting);
    sim.report(&app, 0, Phase::Ended(Exit::Signal(15)));
    assert_eq!((sim.state(&app), sim.place(&next)), (AppState::Running, "w0:0".into()));
    sim.exit(&app, 0);
    assert_eq!(sim.state(&app), AppState::Finished);
}

#[test]
fn work_goes_on_if_its_worker_returns_before_it_was_replaced() {
    let mut sim = Sim::with_gpus(&[2]);
    let (going, done) = (sim.submit(gpus("1")), sim.submit(gpus("1")));
    sim.lose("w0");
    assert_eq!(sim.state(&going), AppState::Waiting);
    sim.register("w0", 2, vec![sim.seen(&going, 0, Phase::Running), sim.seen(&done, 0, Phase::Ended(Exit::Code(0)))]);
    assert_eq!((sim.state(&going), sim.state(&done)), (AppState::Running, AppState::Finished));
    assert_eq!(sim.app(&going).executors.len(), 1);
}

#[test]
fn an_application_chooses_to_wait_for_its_lost_worker_or_to_fail() {
    let mut sim = Sim::with_gpus(&[2]);
    let [waits, fails] = [OnWorkerLost::Wait, OnWorkerLost::Fail].map(|it| sim.try_submit(gpus("1"), it).unwrap());
    sim.register("w1", 2, Vec::new());
    sim.lose("w0");
    assert_eq!((sim.state(&waits), sim.place(&waits)), (AppState::Running, "w0:0".into()));
    assert_eq!(sim.state(&fails), AppState::Failed);
    sim.apply(kill(waits.clone()));
    assert_eq!(sim.state(&waits), AppState::Killed);
}

#[test]
fn a_command_that_keeps_vanishing_is_given_up() {
    let mut sim = Sim::with_gpus(&[1]);
    let app = sim.submit(gpus("1"));
    for attempt in 0..10 {
        sim.report(&app, attempt, Phase::Running);
        sim.register("w0", 1, Vec::new());
    }
    assert_eq!((sim.state(&app), sim.why(&app)), (AppState::Failed, "worker w0 came back without it".into()));
}

#[test]
fn work_of_another_cluster_keeps_its_device_and_is_not_taken_for_ours() {
    let mut sim = Sim::with_gpus(&[1]);
    let ours = sim.submit(gpus("1"));
    let foreign = Observation { foreign: true, ..sim.seen(&ours, 0, Phase::Running) };
    sim.register("w1", 1, vec![foreign.clone()]);
    let next = sim.submit(gpus("1"));
    assert_eq!(sim.state(&next), AppState::Waiting);
    sim.apply(Event::Observed("w1".parse().unwrap(), Observation { phase: Phase::Ended(Exit::Code(0)), ..foreign }));
    assert_eq!((sim.state(&ours), sim.place(&next)), (AppState::Running, "w1:0".into()));
}

#[test]
fn a_worker_cannot_end_another_workers_executor() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let app = sim.submit(gpus("1"));
    sim.apply(Event::Observed("w1".parse().unwrap(), sim.seen(&app, 0, Phase::Ended(Exit::Code(0)))));
    assert_eq!(sim.state(&app), AppState::Running);
}

#[test]
fn the_queue_is_bounded() {
    let mut sim = Sim::with_policy(Policy { max_waiting: 2, ..policy() }, &[1]);
    for _ in 0..3 {
        sim.submit(gpus("1"));
    }
    assert_eq!(sim.try_submit(gpus("1"), OnWorkerLost::Rerun), Err(Refusal::QueueFull(2)));
}

#[test]
fn only_an_application_that_has_ended_is_forgotten() {
    let mut sim = Sim::with_gpus(&[1]);
    let [ended, running] = [(); 2].map(|()| sim.submit(gpus("1")));
    sim.exit(&ended, 0);
    for app in [&ended, &running] {
        sim.cluster.forget_application(app.number());
    }
    assert_eq!(sim.cluster.applications(0).map(|app| &app.id).collect::<Vec<_>>(), [&running]);
    assert_eq!(sim.cluster.count(AppState::Finished), 0);
}

#[test]
fn a_launch_that_never_arrived_is_placed_again_if_its_card_has_gone() {
    let mut sim = Sim::with_gpus(&[2]);
    let [stays, moves] = [(); 2].map(|()| sim.try_submit(gpus("1"), OnWorkerLost::Fail).unwrap());
    sim.register("w0", 1, Vec::new());
    assert_eq!((sim.app(&stays).executors.len(), sim.state(&moves)), (1, AppState::Waiting));
    sim.exit(&stays, 0);
    assert_eq!(sim.place(&moves), "w0:0");
}

//! Whose turn it is: priorities, fair share, the cap, reservations and gangs.

use std::time::Duration;

use allot_core::AppState::{Failed, Finished, Running, Waiting};
use allot_core::*;

use crate::sim::{Sim, gpus, kill, policy, spec};

pub(crate) fn sharing(workers: &[u32], change: impl FnOnce(&mut Sharing)) -> Sim {
    let mut policy = policy();
    change(&mut policy.sharing);
    Sim::with_policy(policy, workers)
}

/// With a priority that an administrator has given.
pub(crate) fn spec_of(user: &str, priority: i32) -> AppSpec {
    AppSpec { user: user.into(), priority, is_priority_granted: true, ..spec() }
}

pub(crate) fn sweep() -> Demand {
    let profile = ResourceProfile::builder().task_resource(ResourceName::gpu(), Amount::Whole(1)).build().unwrap();
    let stage = Stage { tasks: TaskSet::range(0, 999_999), profile, ..Stage::default() };
    Demand::Job(Job::new(vec![stage], None).unwrap().into())
}

impl Sim {
    pub(crate) fn by(&mut self, user: &str, amount: &str) -> AppId {
        self.try_spec(Demand::command(gpus(amount)), spec_of(user, 0)).unwrap()
    }

    pub(crate) fn limited(&mut self, amount: &str, seconds: u64) -> AppId {
        let time_limit = Some(Duration::from_secs(seconds));
        self.try_spec(Demand::command(gpus(amount)), AppSpec { time_limit, ..spec_of("ana", 0) }).unwrap()
    }

    fn gang(&mut self, size: u32, retries: u32) -> AppId {
        self.try_spec(Demand::Gang { request: gpus("1").into(), size }, AppSpec { retries, ..spec() }).unwrap()
    }

    /// Whether a job has asked for tasks back, which is how it begins to make way.
    pub(crate) fn is_recalling(&self, id: &AppId) -> bool {
        let mut orders = self.app(id).job().unwrap().1.assignments.values().flat_map(|it| &it.orders);
        orders.any(|order| matches!(order, Order::Recall(_)))
    }

    pub(crate) fn cards(&self, id: &AppId) -> usize {
        self.app(id).executors.iter().filter(|it| it.is_wanted()).flat_map(|it| it.grant.devices()).count()
    }
}

#[test]
fn priority_comes_first_then_the_smaller_share_then_age() {
    let mut sim = Sim::with_gpus(&[2]);
    let [_, mut last] = ["ana"; 2].map(|user| sim.by(user, "1"));
    let [first, poorer, later] = ["ana", "bo", "cy"].map(|user| sim.by(user, "1"));
    let urgent = sim.try_spec(Demand::command(gpus("1")), spec_of("ana", 1)).unwrap();
    assert!(sim.why(&poorer).contains("behind app-6, which has priority 1"), "{}", sim.why(&poorer));
    for next in [urgent, poorer, later, first.clone()] {
        if next.number() == 4 {
            assert!(sim.why(&first).contains("behind app-4, because bo holds 0% of the cluster and ana 100%"));
        }
        assert_eq!(sim.state(&next), Waiting);
        sim.exit(&last, 0);
        assert_eq!(sim.state(&next), Running);
        last = next;
    }
}

#[test]
fn fifo_goes_by_age_alone() {
    let mut sim = sharing(&[2], |it| it.is_fifo = true);
    let [_, running, oldest] = ["ana"; 3].map(|user| sim.by(user, "1"));
    let urgent = sim.try_spec(Demand::command(gpus("1")), spec_of("bo", 9)).unwrap();
    sim.exit(&running, 0);
    assert_eq!((sim.state(&oldest), sim.state(&urgent)), (Running, Waiting));
}

#[test]
fn arrays_that_wait_together_divide_the_room_by_weight() {
    let mut sim = sharing(&[8], |it| it.weights = [("bo".into(), 3)].into());
    let all = sim.by("cy", "8");
    let [a, b] = ["ana", "bo"].map(|user| sim.try_spec(sweep(), spec_of(user, 0)).unwrap());
    sim.exit(&all, 0);
    assert_eq!((sim.cards(&a), sim.cards(&b)), (2, 6));
    sim.pass(3600);
    assert_eq!(sim.cluster.reserved_for(&"w0".parse().unwrap()), None, "neither has a claim on the other");
}

#[test]
fn the_cap_holds_for_commands_arrays_and_gangs_and_lifts_when_work_ends() {
    let mut sim = sharing(&[4, 4], |it| it.max_devices = Some(3));
    let [first, over] = ["2"; 2].map(|amount| sim.by("ana", amount));
    assert_eq!(sim.why(&over), "waiting under the cap of 3 devices for each user; ana holds 2");
    sim.pass(600);
    let array = sim.try_spec(sweep(), spec_of("bo", 0)).unwrap();
    assert_eq!(sim.cards(&array), 3, "what waits under the cap reserves nothing");
    sim.exit(&first, 0);
    assert_eq!(sim.state(&over), Running);
    let refusal = sim.try_spec(Demand::Gang { request: gpus("1").into(), size: 4 }, spec_of("cy", 0)).unwrap_err();
    assert!(refusal.to_string().contains("4 devices at once, and spark.allot.scheduler.maxDevicesPerUser is 3"));
}

#[test]
fn work_on_a_lost_worker_does_not_count_against_the_cap() {
    let mut sim = sharing(&[1, 1], |it| it.max_devices = Some(1));
    let id = sim.by("ana", "1");
    sim.lose("w0");
    assert_eq!(sim.place(&id), "w1:0");
}

#[test]
fn one_users_queue_is_limited_by_itself() {
    let mut sim = sharing(&[1], |it| it.max_waiting = 1);
    let _ = ["ana", "ana", "bo"].map(|user| sim.by(user, "1"));
    assert_eq!(sim.try_spec(Demand::command(gpus("1")), spec_of("ana", 0)), Err(Refusal::UserQueueFull(1)));
}

#[test]
fn freed_devices_are_held_for_what_has_waited_long_and_other_workers_go_on() {
    let mut sim = Sim::with_gpus(&[2, 1]);
    let [other, a, b] = ["1"; 3].map(|amount| sim.by("ana", amount));
    let large = sim.by("ana", "2");
    sim.pass(59);
    sim.exit(&a, 0);
    let early = sim.by("ana", "1");
    assert_eq!(sim.state(&early), Running);
    sim.pass(2);
    sim.exit(&b, 0);
    let late = sim.by("bo", "1");
    assert!(sim.why(&late).contains("w0: has room; reserved for app-4, which has waited long"), "{}", sim.why(&late));
    assert!(sim.why(&large).contains("what comes free is reserved for it on w0"));
    let no_gpu = sim.by("bo", "0");
    sim.exit(&other, 0);
    assert_eq!((sim.place(&late), sim.state(&no_gpu)), ("w1:0".into(), Running));
    sim.exit(&early, 0);
    assert_eq!(sim.place(&large), "w0:0,1");
}

#[test]
fn work_that_ends_before_the_reservation_can_be_used_still_starts() {
    let mut sim = Sim::with_gpus(&[2]);
    let (_, large) = (sim.limited("1", 600), sim.by("bo", "2"));
    sim.pass(100);
    let (long, short) = (sim.limited("1", 501), sim.limited("1", 499));
    assert_eq!([&large, &long, &short].map(|id| sim.state(id)), [Waiting, Waiting, Running]);

    let mut sim = Sim::with_gpus(&[2]);
    let _ = (sim.by("ana", "1"), sim.by("bo", "2"));
    sim.pass(100);
    let short = sim.limited("1", 1);
    assert_eq!(sim.state(&short), Waiting, "nobody knows when the first one ends");
}

#[test]
fn a_reservation_spreads_when_what_is_in_its_way_does_not_end() {
    let mut sim = Sim::with_gpus(&[2, 2]);
    let [_for_ever, a, b, c] = ["1"; 4].map(|amount| sim.by("ana", amount));
    let large = sim.by("bo", "2");
    sim.exit(&a, 0);
    sim.pass(125);
    sim.exit(&b, 0);
    let small = sim.by("ana", "1");
    sim.exit(&c, 0);
    assert_eq!((sim.place(&large), sim.place(&small)), ("w1:0,1".into(), "w0:1".into()));
}

#[test]
fn what_can_never_fit_reserves_nothing() {
    let mut sim = Sim::with_gpus(&[2]);
    for demand in [Demand::command(gpus("3")), Demand::Gang { request: gpus("1").into(), size: 3 }] {
        assert!(matches!(sim.try_spec(demand.clone(), spec()), Err(Refusal::NeverFits(_))));
        sim.try_spec(demand, AppSpec { wait_for_workers: true, ..spec() }).unwrap();
    }
    sim.pass(3600);
    let small = sim.by("ana", "1");
    assert_eq!((sim.state(&small), sim.cluster.next_alarm()), (Running, None));
}

#[test]
fn two_gangs_take_turns_and_neither_holds_a_part() {
    let mut sim = Sim::with_gpus(&[2, 2]);
    let (first, second) = (sim.gang(3, 0), sim.gang(3, 0));
    assert_eq!((sim.cards(&first), sim.cards(&second)), (3, 0));
    assert!(sim.why(&second).starts_with("waiting for 3 members with 1 gpu, 1 core each: "), "{}", sim.why(&second));
    (0..3).for_each(|rank| sim.report(&first, rank, Phase::Ended(Exit::Code(0))));
    assert_eq!((sim.state(&first), sim.cards(&second)), (Finished, 3));
}

#[test]
fn a_gang_starts_with_rank_0_stops_together_and_is_retried_as_a_whole() {
    let mut sim = Sim::with_gpus(&[2, 2]);
    let id = sim.gang(3, 1);
    let told = |sim: &mut Sim, goal| -> Vec<_> {
        let effects = sim.cluster.take_outcome().effects;
        effects.iter().filter(|it| it.goal == goal).map(|it| it.executor.index).collect()
    };
    for first in [0, 3] {
        assert_eq!(told(&mut sim, Goal::Run), [first]);
        sim.report(&id, first, Phase::Running);
        assert_eq!(told(&mut sim, Goal::Run), [first + 1, first + 2]);
        sim.report(&id, first + 1, Phase::Ended(Exit::Code(7)));
        assert_eq!(told(&mut sim, Goal::Stop), [first, first + 2]);
        sim.report(&id, first, Phase::Ended(Exit::Signal(15)));
        assert_eq!(sim.app(&id).executors.len() as u32, first + 3, "nothing restarts beside a member that lives");
        sim.report(&id, first + 2, Phase::Ended(Exit::Code(0)));
    }
    assert_eq!((sim.state(&id), sim.app(&id).exit.clone()), (Failed, Some(Exit::Code(7))));
    assert_eq!(sim.why(&id), "rank 1 exited with status 7 on w1");
}

#[test]
fn a_gang_that_loses_a_worker_starts_again_elsewhere() {
    let mut sim = Sim::with_gpus(&[1, 1, 1]);
    let id = sim.gang(2, 0);
    // Its peer notices first.
    sim.report(&id, 0, Phase::Ended(Exit::Code(1)));
    sim.lose("w1");
    let workers: Vec<_> = sim.app(&id).executors[2..].iter().map(|it| it.worker.as_str()).collect();
    assert_eq!(workers, ["w0", "w2"]);
}

#[test]
fn reasons_stay_short_on_ten_thousand_workers() {
    let mut sim = Sim::with_gpus(&[1; 10_000]);
    let _ = [1000; 10].map(|size| sim.gang(size, 0));
    let gang = sim.gang(1000, 0);
    sim.pass(61);
    let single = sim.by("bo", "1");
    sim.pass(61);
    assert!(sim.why(&gang).contains("reserved for it on w0, w1, w10 and 998 more"), "{}", sim.why(&gang));
    assert!([gang, single].iter().all(|id| sim.why(id).lines().count() <= 8 && sim.why(id).len() < 1000));
}

#[test]
fn a_reservation_that_never_clears_does_not_keep_others_from_theirs() {
    let mut sim = Sim::with_gpus(&[4, 2]);
    let [_for_ever, a, b] = ["4", "1", "1"].map(|amount| sim.by("ana", amount));
    let stuck = sim.by("bo", "4");
    let on_w1 = Constraint::list("host=w1").unwrap();
    let mut request = gpus("2");
    request.criteria.constraints.extend(on_w1);
    let large = sim.try_spec(Demand::command(request), spec_of("cy", 0)).unwrap();
    sim.pass(61);
    sim.exit(&a, 0);
    let small = sim.by("ana", "1");
    sim.exit(&b, 0);
    assert_eq!([&stuck, &large, &small].map(|id| sim.state(id)), [Waiting, Running, Waiting]);
}

#[test]
fn neither_hopeless_requests_nor_a_lower_reservation_shield_a_sweep() {
    let mut sim = Sim::with_gpus(&[2]);
    sim.try_spec(sweep(), spec_of("ana", 5)).unwrap();
    for count in 3..100 {
        let spec = AppSpec { wait_for_workers: true, ..spec_of("bo", 5) };
        sim.try_spec(Demand::command(gpus(&count.to_string())), spec).unwrap();
    }
    sim.by("cy", "1");
    sim.pass(61);
    let next = sim.try_spec(Demand::command(gpus("1")), spec_of("bo", 5)).unwrap();
    assert_eq!(sim.cluster.reserved_for(&"w0".parse().unwrap()), Some((&next, false)));
    assert!(!sim.why(&next).contains("behind"), "{}", sim.why(&next));
}

#[test]
fn a_reason_names_the_closest_workers_and_says_when_free_cards_are_scattered() {
    let mut sim = Sim::with_gpus(&[4; 6]);
    let _ = ["4", "4", "4", "4", "3", "2"].map(|amount| sim.by("ana", amount));
    let id = sim.by("bo", "3");
    let why = sim.why(&id);
    assert_eq!(why.lines().nth(1), Some("  w5: needs 3 gpu, has 2 free (held by app-6 of ana on 0,1)"));
    assert!(why.ends_with("fragmented: 3 gpu are free, but no 3 on one worker"), "{why}");
    sim.apply(Event::Cordoned("w5".parse().unwrap(), None, Some("fan\n  behind app-1".into())));
    assert!(!sim.why(&id).contains("\n  behind"));
}

#[test]
fn a_reserved_worker_can_be_forgotten() {
    let mut sim = Sim::with_gpus(&[1; 4]);
    sim.try_spec(sweep(), spec_of("ana", 0)).unwrap();
    let other = sim.try_spec(sweep(), spec_of("bo", 1)).unwrap();
    let w0: WorkerId = "w0".parse().unwrap();
    assert_eq!(sim.cluster.reserved_for(&w0), Some((&other, false)));
    sim.lose("w0");
    sim.apply(Event::Forgotten(w0.clone()));
    sim.pass(2);
    sim.by("cy", "1");
    assert_eq!(sim.cluster.reserved_for(&w0), None);
}

/// With this many lines, holds are planned anew only now and then.
fn fill_queue(sim: &mut Sim, user: &str) {
    for seconds in 1..=900 {
        let time_limit = Some(Duration::from_secs(seconds * 1000));
        sim.try_spec(Demand::command(gpus("2")), AppSpec { time_limit, ..spec_of(user, -1) }).unwrap();
    }
}

#[test]
fn a_reservation_ends_with_its_bucket_however_long_the_queue() {
    for (workers, max_devices) in [([2], None), ([4], Some(2))] {
        let mut sim = sharing(&workers, |it| it.max_devices = max_devices);
        let [_, large] = ["1", "2"].map(|amount| sim.by("ana", amount));
        sim.pass(600);
        fill_queue(&mut sim, "ana");
        sim.pass(1);
        let small = sim.by("ana", "1");
        assert_eq!(sim.state(&small), Waiting);
        sim.apply(kill(large));
        assert_eq!(sim.state(&small), Running, "{}", sim.why(&small));
    }
}

#[test]
fn a_sweep_makes_way_on_every_worker_when_the_end_of_any_one_task_is_enough() {
    let mut sim = Sim::with_gpus(&[1, 1, 1]);
    sim.try_spec(sweep(), spec_of("ana", 0)).unwrap();
    let colleague = sim.by("bo", "1");
    for worker in ["w0", "w1", "w2"] {
        assert_eq!(sim.cluster.reserved_for(&worker.parse().unwrap()), Some((&colleague, false)), "{worker}");
    }
}

/// A worker with one free GPU is reserved for a command that needs two, and the other is busy for another 900 s.
fn array_beside_a_reservation(task_seconds: u64) -> (Sim, AppId) {
    let mut sim = Sim::with_gpus(&[2]);
    sim.limited("1", 1000);
    sim.by("bo", "2");
    sim.pass(100);
    let task_time_limit = Some(Duration::from_secs(task_seconds));
    let array = sim.try_spec(sweep(), AppSpec { task_time_limit, ..spec_of("cy", 0) }).unwrap();
    (sim, array)
}

#[test]
fn an_array_backfills_one_task_at_a_time_if_its_time_limit_ends_before_the_reservation_could_be_used() {
    let (sim, array) = array_beside_a_reservation(800);
    let assignment = &sim.app(&array).job().unwrap().1.assignments[&0];
    assert_eq!(assignment.tasks.values().map(TaskSet::len).sum::<u64>(), 1);
}

#[test]
fn an_array_with_a_longer_time_limit_stays_off_a_reserved_worker() {
    let (sim, array) = array_beside_a_reservation(901);
    assert_eq!(sim.state(&array), Waiting);
}

#[test]
fn an_array_stops_backfilling_once_its_next_task_could_end_too_late() {
    let (mut sim, array) = array_beside_a_reservation(800);
    let finish = |sim: &mut Sim, task: u32| {
        let report = TaskReport {
            bytes: task.into()..u64::from(task) + 1,
            finished: TaskSet::range(task, task),
            ..TaskReport::default()
        };
        sim.apply(Event::Reported("w0".parse().unwrap(), ExecutorId { app: array.clone(), index: 0 }, report));
        sim.cards(&array)
    };
    sim.pass(50);
    assert_eq!(finish(&mut sim, 0), 1);
    sim.pass(60);
    assert_eq!(finish(&mut sim, 1), 0);
}

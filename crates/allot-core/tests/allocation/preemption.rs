//! Who is stopped for whom, and what becomes of both.

use std::time::Duration;

use allot_core::AppState::{Running, Waiting};
use allot_core::*;

use crate::sim::{Sim, gpus, kill, moment, policy};
use crate::teams::{preemptible, team};
use crate::turns::{spec_of, sweep};

fn halves(workers: &[u32]) -> Sim {
    let half = format!("gpu={}", workers.iter().sum::<u32>() / 2);
    Sim::with_gpus(workers).with_teams([team("a", &half), team("b", &half)])
}

fn timed(min_run_time: u64, decommission_timeout: u64, workers: &[u32]) -> Sim {
    let [min_run_time, decommission_timeout] = [min_run_time, decommission_timeout].map(Duration::from_secs);
    Sim::with_policy(
        Policy { preemption: PreemptionPolicy { min_run_time, decommission_timeout }, ..policy() },
        workers,
    )
}

impl Sim {
    /// Every executor that has ever been preempted, as its application's number and its index.
    fn victims(&self) -> Vec<(u64, u32)> {
        let of = |app: &Application| {
            let preempted = (0..).zip(&app.executors).filter(|(_, it)| it.cause == Some(Cause::Preempted));
            preempted.map(|(index, _)| (app.id.number(), index)).collect::<Vec<_>>()
        };
        self.cluster.applications(0).flat_map(of).collect()
    }

    fn urgent(&mut self, user: &str, amount: &str) -> AppId {
        self.try_spec(Demand::command(gpus(amount)), spec_of(user, 1)).unwrap()
    }

    /// The first executor of the job says that it has started these tasks, each on the GPU of its number.
    fn start_tasks(&mut self, job: &AppId, count: u32) {
        let mut pool = TaskPool::new(&self.app(job).executors[0].grant);
        let started = (0..count).map(|task| (task, pool.acquire(&gpus("1").resources).unwrap())).collect();
        self.hear(job, TaskReport { started, ..TaskReport::default() });
    }

    fn hear(&mut self, job: &AppId, report: TaskReport) {
        let (id, at) = (ExecutorId { app: job.clone(), index: 0 }, self.assignment(job).results_bytes);
        let heard = self.assignment(job).heard + self.assignment(job).orders.len() as u64;
        self.apply(Event::Reported(
            self.app(job).executors[0].worker.clone(),
            id,
            TaskReport { bytes: at..at + 1, heard, ..report },
        ));
    }

    fn assignment(&self, job: &AppId) -> &Assignment {
        &self.app(job).job().unwrap().1.assignments[&0]
    }
}

#[test]
fn a_team_takes_its_quota_back_from_the_work_that_has_run_the_shortest() {
    let mut sim = halves(&[2]);
    sim.borrow("a", "1");
    sim.pass(100);
    let young = sim.borrow("a", "1");
    sim.pass(1);
    let owner = sim.by("b", "1");
    assert_eq!(sim.victims(), [(young.number(), 0)]);
    assert_eq!(sim.why(&owner), "waiting for app-2 to stop, preempted to make room for it on w0");
}

#[test]
fn a_victim_that_exits_with_0_is_queued_again_with_no_retry_used() {
    let mut sim = Sim::with_gpus(&[1]);
    let victim = sim.borrow("a", "1");
    let urgent = sim.urgent("b", "1");
    assert_eq!(sim.app(&victim).graceful_stop(0), Some(Cause::Preempted));
    sim.exit(&victim, 0);
    assert_eq!((sim.state(&victim), sim.state(&urgent)), (Waiting, Running));
    sim.exit(&urgent, 0);
    let attempt = &sim.app(&victim).gang().unwrap().attempt;
    assert_eq!((sim.state(&victim), attempt.number(), attempt.failures), (Running, 2, 0));
}

#[test]
fn work_that_did_not_allow_it_is_never_preempted() {
    let mut sim = Sim::with_gpus(&[1]);
    sim.by("a", "1");
    sim.urgent("b", "1");
    sim.pass(3600);
    assert_eq!(sim.victims(), []);
}

#[test]
fn work_within_its_quota_yields_to_a_higher_priority_of_its_own_team_alone() {
    let mut sim = halves(&[2]);
    let guaranteed = sim.borrow("a", "1");
    sim.by("b", "1");
    sim.try_spec(Demand::command(gpus("1")), preemptible("b2", 9)).unwrap();
    assert_eq!(sim.victims(), []);
    sim.urgent("a2", "1");
    assert_eq!(sim.victims(), [(guaranteed.number(), 0)]);
}

#[test]
fn a_team_loses_no_more_than_it_has_borrowed() {
    let mut sim = halves(&[4]);
    let _ = ["a"; 4].map(|user| sim.borrow(user, "1"));
    let _ = ["b"; 4].map(|user| sim.borrow(user, "1"));
    sim.pass(3600);
    assert_eq!(sim.victims().len(), 2);
}

#[test]
fn large_work_is_safe_while_its_team_can_give_up_smaller_work_instead() {
    let mut sim = Sim::with_gpus(&[4, 1]).with_teams([team("a", "gpu=4"), team("b", "gpu=1")]);
    let small = sim.borrow("a", "1");
    sim.pass(1000);
    sim.borrow("a", "4");
    sim.by("b", "1");
    assert_eq!(sim.victims(), [(small.number(), 0)]);
}

#[test]
fn work_that_is_partly_above_the_quota_yields_to_a_quota_and_does_not_take_the_room_back() {
    let mut sim = halves(&[4]);
    let large = sim.borrow("a", "4");
    let owner = sim.borrow("b", "1");
    sim.exit(&large, 143);
    sim.pass(3600);
    assert_eq!((sim.state(&owner), sim.victims()), (Running, vec![(large.number(), 0)]));
}

#[test]
fn one_large_victim_is_taken_rather_than_two_small_ones() {
    let mut sim = Sim::with_gpus(&[4]);
    let large = sim.borrow("a", "2");
    sim.pass(1000);
    let _ = ["a"; 2].map(|user| sim.borrow(user, "1"));
    sim.urgent("b", "2");
    assert_eq!(sim.victims(), [(large.number(), 0)]);
}

#[test]
fn only_the_shares_of_one_card_are_stopped_for_a_whole_card() {
    let mut sim = Sim::with_gpus(&[2]);
    let _ = ["0.25", "0.25", "0.5", "0.5", "0.5"].map(|amount| sim.borrow("a", amount));
    sim.urgent("b", "1");
    assert_eq!(sim.victims(), [(4, 0), (5, 0)]);
}

#[test]
fn nothing_is_stopped_if_the_waiting_work_would_still_not_fit() {
    let mut sim = Sim::with_gpus(&[2, 2]);
    let _ = [sim.borrow("a", "1"), sim.by("a", "1"), sim.borrow("a", "2")];
    sim.try_spec(Demand::Gang { request: gpus("2").into(), size: 2 }, spec_of("b", 1)).unwrap();
    sim.pass(3600);
    assert_eq!(sim.victims(), []);
}

#[test]
fn a_gang_goes_whole_and_what_it_leaves_over_serves_the_next_without_another_victim() {
    let mut sim = Sim::with_gpus(&[1, 1, 1]);
    let gang = sim.try_spec(Demand::Gang { request: gpus("1").into(), size: 2 }, preemptible("a", -1)).unwrap();
    sim.borrow("a", "1");
    let urgent = ["b"; 2].map(|user| sim.urgent(user, "1"));
    assert_eq!(sim.victims(), [(gang.number(), 0), (gang.number(), 1)]);
    (0..2).for_each(|rank| sim.report(&gang, rank, Phase::Ended(Exit::Signal(15))));
    assert_eq!(urgent.map(|id| sim.state(&id)), [Running; 2]);
}

#[test]
fn the_room_of_the_first_victim_is_kept_until_the_last_has_gone() {
    let mut sim = Sim::with_gpus(&[2]);
    let [quick, slow] = ["a"; 2].map(|user| sim.borrow(user, "1"));
    let urgent = sim.urgent("b", "2");
    sim.exit(&quick, 0);
    assert_eq!(sim.state(&quick), Waiting);
    sim.exit(&slow, 0);
    assert_eq!(sim.state(&urgent), Running);
}

#[test]
fn a_master_that_takes_over_keeps_that_room_and_stops_nothing_more() {
    let mut sim = Sim::with_gpus(&[2, 2]);
    let [quick, slow, ..] = ["a"; 4].map(|user| sim.borrow(user, "1"));
    let urgent = sim.urgent("b", "2");
    sim.exit(&quick, 0);
    sim.restart();
    sim.pass(10);
    sim.exit(&slow, 0);
    assert_eq!((sim.state(&urgent), sim.victims().len()), (Running, 2));
}

#[test]
fn the_room_is_open_again_if_the_waiting_work_is_killed() {
    let mut sim = Sim::with_gpus(&[2]);
    let [quick, _] = ["a"; 2].map(|user| sim.borrow(user, "1"));
    let urgent = sim.urgent("b", "2");
    sim.exit(&quick, 0);
    sim.apply(kill(urgent));
    assert_eq!(sim.state(&quick), Running);
}

#[test]
fn other_victims_are_found_if_the_cleared_worker_is_lost() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let [first, second] = ["a"; 2].map(|user| sim.borrow(user, "1"));
    sim.urgent("b", "1");
    sim.lose("w0");
    assert_eq!(sim.victims().last(), Some(&(second.number(), 0)), "{}", sim.why(&first));
}

#[test]
fn nothing_is_stopped_until_every_victim_has_had_its_minimum_run_time() {
    let mut sim = timed(300, 0, &[2]);
    sim.borrow("a", "1");
    sim.pass(1000);
    sim.borrow("a", "1");
    let urgent = sim.urgent("b", "2");
    sim.pass(299);
    assert_eq!(sim.victims(), [], "{}", sim.why(&urgent));
    sim.pass(1);
    assert_eq!(sim.victims().len(), 2);
}

#[test]
fn a_higher_priority_preempts_a_teammate_to_get_under_their_limit() {
    let (name, a) = team("a", "none");
    let mut sim = Sim::with_gpus(&[1, 1]).with_teams([(name, Team { limit: "gpu=1".parse().unwrap(), ..a })]);
    let victim = sim.borrow("a", "1");
    let urgent = sim.urgent("a2", "1");
    sim.exit(&victim, 0);
    assert_eq!((sim.state(&victim), sim.state(&urgent)), (Waiting, Running));
}

#[test]
fn an_array_claims_room_for_as_many_tasks_as_its_quota_allows_at_once() {
    let mut sim = halves(&[4]);
    let _ = ["a"; 4].map(|user| sim.borrow(user, "1"));
    sim.try_spec(sweep(), spec_of("b", 0)).unwrap();
    assert_eq!(sim.victims().len(), 2);
}

#[test]
fn an_array_is_first_asked_to_make_way_and_then_loses_only_the_task_that_is_in_the_way() {
    let mut sim = Sim::with_gpus(&[4]);
    let array = sim.try_spec(sweep(), preemptible("a", 0)).unwrap();
    sim.start_tasks(&array, 4);
    sim.urgent("b", "1");
    assert!(sim.is_recalling(&array) && sim.assignment(&array).preempted.is_empty());
    sim.pass(2);
    assert_eq!(sim.assignment(&array).preempted.len(), 1);
}

#[test]
fn a_preempted_task_is_queued_again_as_its_second_attempt() {
    let mut sim = Sim::with_gpus(&[2]);
    let array = sim.try_spec(sweep(), preemptible("a", 0)).unwrap();
    sim.start_tasks(&array, 2);
    sim.urgent("b", "1");
    sim.pass(2);
    let returned = sim.assignment(&array).preempted.clone();
    sim.hear(&array, TaskReport { returned: returned.clone(), ..TaskReport::default() });
    let waiting = &sim.app(&array).job().unwrap().1.stages[0].returned;
    assert_eq!(waiting.get(&Attempt { starts: 1, ..Attempt::default() }), Some(&returned));
}

fn spark(sim: &mut Sim) -> AppId {
    let demand = DrivenDemand {
        executor_cores: Some(1),
        executor_resources: gpus("1").resources,
        max_executors: Some(3),
        ..DrivenDemand::default()
    };
    sim.try_spec(Demand::Driven(demand.into()), preemptible("a", 0)).unwrap()
}

#[test]
fn a_drivers_idle_executor_goes_first() {
    let mut sim = timed(0, 30, &[3]);
    let app = spark(&mut sim);
    sim.pass(10);
    sim.apply(Event::Directed(app.clone(), Directions { idle: Some([1].into()), ..Directions::default() }));
    sim.urgent("b", "1");
    assert_eq!(sim.victims(), [(app.number(), 1)]);
}

#[test]
fn a_driver_keeps_a_preempted_executor_only_until_the_timeout() {
    let mut sim = timed(0, 30, &[3]);
    let app = spark(&mut sim);
    sim.urgent("b", "1");
    sim.pass(29);
    assert_eq!(sim.cards(&app), 3);
    sim.pass(1);
    assert_eq!((sim.cards(&app), sim.victims().len()), (2, 1));
}

#[test]
fn work_within_its_quota_may_use_a_worker_that_is_reserved_for_a_borrower() {
    let mut sim = halves(&[4]);
    sim.by("a", "1");
    sim.borrow("a2", "4");
    sim.pass(100);
    let owner = sim.by("b", "2");
    assert_eq!(sim.state(&owner), Running);
}

#[test]
fn a_priority_that_no_administrator_gave_preempts_only_its_users_own_work() {
    let mut sim = Sim::with_gpus(&[2]);
    let [_, own] = ["a", "b"].map(|user| sim.borrow(user, "1"));
    for _ in 0..2 {
        sim.try_spec(Demand::command(gpus("1")), AppSpec { is_priority_granted: false, ..spec_of("b", i32::MAX) })
            .unwrap();
    }
    sim.cluster.schedule(moment(sim.now), usize::MAX);
    assert_eq!(sim.victims(), [(own.number(), 0)]);
}

#[test]
fn an_array_is_not_waited_for_just_because_one_of_its_long_tasks_has_ended() {
    let mut sim = timed(300, 0, &[4]);
    let command = sim.borrow("a", "1");
    let array = sim.try_spec(sweep(), preemptible("a", 0)).unwrap();
    sim.start_tasks(&array, 3);
    sim.pass(3600);
    let started = [(3, sim.assignment(&array).running[&0].clone())].into();
    sim.hear(&array, TaskReport { finished: TaskSet::range(0, 0), started, ..TaskReport::default() });
    sim.urgent("b", "1");
    assert_eq!(sim.victims(), [(command.number(), 0)]);
}

#[test]
fn work_starts_when_its_own_victim_has_gone_although_another_on_the_worker_has_not() {
    let mut sim = Sim::with_gpus(&[2]);
    let half = Request { cores: 4, ..gpus("1") };
    let mut submit = |spec| sim.try_spec(Demand::command(half.clone()), spec).unwrap();
    let [quick, _, first, second] =
        [preemptible("a", 0), preemptible("a", 0), spec_of("b", 1), spec_of("b", 1)].map(&mut submit);
    sim.exit(&quick, 0);
    assert_eq!([first, second].iter().filter(|id| sim.state(id) == Running).count(), 1);
}

#[test]
fn work_starts_under_a_limit_when_one_of_two_victims_has_gone() {
    let (name, a) = team("a", "none");
    let mut sim = Sim::with_gpus(&[1, 1]).with_teams([(name, Team { limit: "gpu=2".parse().unwrap(), ..a })]);
    let [quick, _] = ["a"; 2].map(|user| sim.borrow(user, "1"));
    let urgent = ["a2"; 2].map(|user| sim.urgent(user, "1"));
    sim.exit(&quick, 0);
    assert_eq!(urgent.iter().filter(|id| sim.state(id) == Running).count(), 1);
}

#[test]
fn many_requests_that_no_victim_would_help_do_not_hide_one_that_a_victim_would() {
    let mut sim = Sim::with_gpus(&[2]);
    let [_, victim] = [sim.by("a", "1"), sim.borrow("a", "1")];
    for memory in 1..50 {
        sim.try_spec(Demand::command(Request { memory: Mib(memory), ..gpus("2") }), spec_of("b", 1)).unwrap();
    }
    sim.urgent("b", "1");
    (0..5).for_each(|_| sim.pass(1));
    assert_eq!(sim.victims(), [(victim.number(), 0)]);
}

#[test]
fn a_claim_above_its_teams_quota_does_not_expose_the_teams_guaranteed_work() {
    let mut sim = halves(&[1, 1, 1, 1]);
    sim.try_spec(Demand::command(gpus("1")), preemptible("nobody", -1)).unwrap();
    let _ = [sim.borrow("a", "1"), sim.borrow("a", "1"), sim.by("b", "1"), sim.borrow("a2", "1")];
    sim.by("b", "1");
    assert_eq!(sim.victims(), [(1, 0)]);
}

#[test]
fn a_user_cannot_keep_a_card_from_others_by_preempting_their_own_work() {
    let mut sim = Sim::with_gpus(&[1]);
    sim.borrow("hog", "1");
    sim.pass(1000);
    sim.by("b", "1");
    sim.try_spec(Demand::command(gpus("1")), AppSpec { is_priority_granted: false, ..preemptible("hog", 1) }).unwrap();
    assert_eq!(sim.victims(), []);
}

#[test]
fn firm_work_within_the_quota_takes_the_place_of_what_its_own_team_has_borrowed_and_of_no_more() {
    let mut sim = halves(&[4]);
    let _ = [sim.borrow("a", "1"), sim.borrow("a", "1"), sim.borrow("a", "1"), sim.by("b", "1")];
    let [first, second] = ["a2"; 2].map(|user| sim.by(user, "1"));
    sim.pass(3600);
    assert!(sim.why(&first).contains("preempted to make room for it"), "{}", sim.why(&first));
    assert_eq!(sim.victims().len(), 1, "{}", sim.why(&second));
}

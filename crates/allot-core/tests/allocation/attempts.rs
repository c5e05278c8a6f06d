//! What follows the end of an attempt at a command or a gang.

use allot_core::AppState::{Failed, Killed, Running, Waiting};
use allot_core::*;

use crate::sim::{Sim, gpus, kill, spec};

fn w0() -> WorkerId {
    "w0".parse().unwrap()
}

impl Sim {
    /// A command that has started on `w0`.
    fn started(&mut self, on_worker_lost: OnWorkerLost, retries: u32) -> AppId {
        let id = self.try_spec(Demand::command(gpus("1")), AppSpec { on_worker_lost, retries, ..spec() }).unwrap();
        self.report(&id, 0, Phase::Running);
        assert_eq!(self.place(&id), "w0:0");
        id
    }

    fn causes(&self, id: &AppId) -> Vec<Option<Cause>> {
        self.app(id).executors.iter().map(|executor| executor.cause).collect()
    }
}

#[test]
fn work_on_a_lost_worker_waits_however_long_it_takes() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.started(OnWorkerLost::default(), 3);
    sim.lose("w0");
    sim.pass(30 * 86_400);
    assert_eq!((sim.state(&id), sim.causes(&id)), (Running, vec![None]));
}

#[test]
fn awaited_work_starts_again_once_its_first_copy_is_known_to_be_gone() {
    for proof in [Event::Fenced(w0()), Event::Forgotten(w0())] {
        let mut sim = Sim::with_gpus(&[1, 1]);
        let id = sim.started(OnWorkerLost::Wait, 0);
        sim.lose("w0");
        sim.apply(proof);
        assert_eq!((sim.place(&id).as_str(), sim.causes(&id)), ("w1:0", vec![Some(Cause::Lost), None]));
    }
}

#[test]
fn a_fence_that_ends_after_the_worker_has_returned_changes_nothing() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.started(OnWorkerLost::Wait, 0);
    sim.lose("w0");
    sim.register("w0", 1, vec![sim.seen(&id, 0, Phase::Running)]);
    sim.apply(Event::Fenced(w0()));
    assert_eq!(sim.causes(&id), [None]);
}

#[test]
fn the_work_of_a_stopped_worker_is_awaited_whatever_was_chosen() {
    for choice in [OnWorkerLost::Wait, OnWorkerLost::Rerun, OnWorkerLost::Fail] {
        let mut sim = Sim::with_gpus(&[1, 1]);
        let id = sim.started(choice, 0);
        sim.apply(Event::Stopped(w0()));
        sim.lose("w0");
        assert_eq!((sim.state(&id), sim.causes(&id)), (Running, vec![None]), "{choice:?}");
    }
}

#[test]
fn a_launch_that_a_stopping_worker_has_not_reported_goes_elsewhere() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.submit(gpus("1"));
    sim.apply(Event::Stopped(w0()));
    assert_eq!(sim.place(&id), "w1:0");
}

#[test]
fn a_loss_uses_no_retry_even_if_the_first_copy_is_ended_by_a_signal() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.started(OnWorkerLost::Rerun, 1);
    sim.lose("w0");
    sim.register("w0", 1, vec![sim.seen(&id, 0, Phase::Running)]);
    sim.report(&id, 0, Phase::Ended(Exit::Signal(15)));
    sim.exit(&id, 7);
    assert_eq!(sim.causes(&id), [Some(Cause::Superseded), Some(Cause::Exited), None]);
}

#[test]
fn a_requeued_command_starts_again_only_when_its_processes_are_gone() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.started(OnWorkerLost::Wait, 0);
    sim.apply(Event::Requeue(id.clone()));
    assert_eq!(sim.causes(&id), [Some(Cause::Requeued)]);
    sim.exit(&id, 0);
    assert_eq!((sim.state(&id), sim.causes(&id)), (Running, vec![Some(Cause::Requeued), None]));
}

#[test]
fn a_kill_outranks_a_requeue_that_is_under_way() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.started(OnWorkerLost::Wait, 0);
    sim.apply(Event::Requeue(id.clone()));
    sim.apply(kill(id.clone()));
    sim.exit(&id, 0);
    assert_eq!((sim.state(&id), sim.app(&id).executors.len()), (Killed, 1));
}

#[test]
fn a_retry_goes_to_another_worker_although_the_first_is_the_tighter_fit() {
    let mut sim = Sim::with_gpus(&[2, 8]);
    let id = sim.started(OnWorkerLost::Wait, 1);
    sim.exit(&id, 1);
    assert_eq!(sim.place(&id), "w1:0");
}

#[test]
fn a_command_that_keeps_crashing_is_retried_after_growing_pauses() {
    let mut sim = Sim::with_gpus(&[1]);
    let id = sim.started(OnWorkerLost::Wait, 1000);
    let mut pauses_ms = Vec::new();
    for _ in 0..12 {
        let failed_at = sim.now;
        sim.exit(&id, 1);
        while sim.state(&id) == Waiting {
            sim.pass(1);
        }
        pauses_ms.push(sim.app(&id).executors.last().unwrap().placed_at.0 - failed_at.0);
    }
    assert_eq!(pauses_ms, [0, 0, 250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 60_000, 60_000]);
}

#[test]
fn a_command_that_ran_for_a_while_is_retried_at_once() {
    let mut sim = Sim::with_gpus(&[1]);
    let id = sim.started(OnWorkerLost::Wait, 1000);
    for _ in 0..12 {
        sim.pass(31);
        sim.exit(&id, 1);
        assert_eq!(sim.state(&id), Running);
    }
}

#[test]
fn a_launch_that_is_always_handed_back_ends_in_a_failure() {
    let mut sim = Sim::with_gpus(&[1]);
    let id = sim.submit(gpus("1"));
    for index in 0..30 {
        if sim.state(&id) == Running {
            sim.report(&id, index, Phase::Ended(Exit::Cancelled));
            sim.pass(300);
        }
    }
    assert_eq!(sim.state(&id), Failed);
    assert!(sim.why(&id).contains("worker w0 handed it back unstarted"), "{}", sim.why(&id));
}

#[test]
fn an_ended_application_is_not_forgotten_while_it_has_an_executor_on_a_lost_worker() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.started(OnWorkerLost::Rerun, 0);
    sim.lose("w0");
    sim.exit(&id, 0);
    sim.cluster.forget_application(id.number());
    assert!(sim.app(&id).state.has_ended());
}

#[test]
fn after_a_quick_failure_a_retry_waits_a_minute_for_a_worker_that_is_busy_with_other_work() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.started(OnWorkerLost::Wait, 1);
    sim.try_spec(Demand::command(gpus("1")), AppSpec { user: "bo".into(), ..spec() }).unwrap();
    sim.exit(&id, 1);
    sim.pass(59);
    assert_eq!(sim.state(&id), Waiting);
    sim.pass(1);
    assert_eq!(sim.state(&id), Running);
}

#[test]
fn retries_go_round_the_workers() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.started(OnWorkerLost::Wait, 10);
    for place in ["w1:0", "w0:0", "w1:0", "w0:0", "w1:0"] {
        sim.pass(31);
        sim.exit(&id, 1);
        assert_eq!(sim.place(&id), place);
    }
}

#[test]
fn a_member_on_a_stopped_worker_does_not_hide_another_members_failure() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.try_demand(Demand::Gang { request: gpus("1").into(), size: 2 }, OnWorkerLost::Fail).unwrap();
    for rank in 0..2 {
        sim.report(&id, rank, Phase::Running);
    }
    sim.apply(Event::Stopped("w1".parse().unwrap()));
    sim.report(&id, 0, Phase::Ended(Exit::Code(7)));
    sim.lose("w1");
    sim.register("w1", 1, vec![sim.seen(&id, 1, Phase::Ended(Exit::Code(0)))]);
    assert_eq!(sim.app(&id).exit, Some(Exit::Code(7)));
}

#[test]
fn a_member_that_was_lost_and_exits_with_0_does_not_make_its_gang_succeed() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let id = sim.try_demand(Demand::Gang { request: gpus("1").into(), size: 2 }, OnWorkerLost::Fail).unwrap();
    sim.report(&id, 0, Phase::Running);
    sim.lose("w1");
    sim.register("w1", 1, vec![sim.seen(&id, 1, Phase::Ended(Exit::Code(0)))]);
    sim.report(&id, 0, Phase::Ended(Exit::Code(0)));
    assert_eq!(sim.state(&id), Failed);
}

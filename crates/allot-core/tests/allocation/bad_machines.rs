//! Which places are paused for which work.

use allot_core::AppState::{Failed, Running, Waiting};
use allot_core::*;

use crate::sim::{Sim, gpus, kill, spec};

impl Sim {
    fn command_of(&mut self, user: &str, program: &str) -> AppId {
        let spec = AppSpec { user: user.into(), signature: Signature::of(&[program.into()], "/"), ..spec() };
        let id = self.try_spec(Demand::command(gpus("1")), spec).unwrap();
        if self.state(&id) == Running {
            self.report(&id, 0, Phase::Running);
        }
        id
    }

    /// Submits the same work until it has to wait, and fails each that is placed. Returns the one that waits.
    fn fail_until_paused(&mut self) -> (AppId, usize) {
        for failures in 0..20 {
            let id = self.command_of("ana", "train");
            if self.state(&id) == Waiting {
                return (id, failures);
            }
            self.exit(&id, 1);
        }
        panic!("nothing was paused");
    }

    fn paused_devices(&self, worker: &str) -> Vec<Vec<String>> {
        let addresses = |pause: Pause<'_>| pause.devices.iter().map(|(_, address)| address.to_string()).collect();
        self.cluster.pauses_on(&worker.parse().unwrap()).map(|(_, pause)| addresses(pause)).collect()
    }

    fn cannot_start(&mut self, id: &AppId) {
        let index = self.app(id).executors.len() as u32 - 1;
        self.report(id, index, Phase::Ended(Exit::NotStarted("no such program".into())));
    }
}

/// `w0` is busy with the work, and `w1` has been paused for it. Returns a command that waits.
fn with_a_paused_worker() -> (Sim, AppId) {
    let mut sim = Sim::with_gpus(&[1, 1]);
    sim.command_of("ana", "train");
    sim.pass(1);
    let (waiting, failures) = sim.fail_until_paused();
    assert_eq!(failures, 3);
    (sim, waiting)
}

#[test]
fn a_pause_leaves_the_worker_open_to_other_users_and_other_programs() {
    for (user, program) in [("bo", "train"), ("ana", "evaluate")] {
        let (mut sim, _) = with_a_paused_worker();
        let other = sim.command_of(user, program);
        assert_eq!(sim.place(&other), "w1:0");
    }
}

#[test]
fn each_probe_that_fails_makes_the_pause_four_times_as_long() {
    let (mut sim, first) = with_a_paused_worker();
    let queue: Vec<_> = [first].into_iter().chain((0..4).map(|_| sim.command_of("ana", "train"))).collect();
    for (probe, seconds) in queue.iter().zip([4, 16, 64, 256, 1024]) {
        sim.pass(seconds - 1);
        assert_eq!(sim.state(probe), Waiting);
        sim.pass(1);
        sim.exit(probe, 1);
    }
}

#[test]
fn pauses_stay_short_for_commands_that_are_submitted_one_by_one() {
    let (mut sim, mut probe) = with_a_paused_worker();
    for _ in 0..10 {
        sim.pass(16);
        assert_eq!(sim.state(&probe), Running);
        sim.exit(&probe, 1);
        sim.pass(1);
        probe = sim.command_of("ana", "train");
    }
}

#[test]
fn a_probe_that_runs_on_ends_the_pause() {
    let (mut sim, probe) = with_a_paused_worker();
    sim.pass(4);
    sim.report(&probe, 0, Phase::Running);
    assert_eq!(sim.paused_devices("w1").len(), 1);
    sim.pass(30);
    assert_eq!(sim.paused_devices("w1").len(), 0);
}

#[test]
fn an_uncordon_ends_the_pause() {
    let (mut sim, waiting) = with_a_paused_worker();
    sim.apply(Event::Cordoned("w1".parse().unwrap(), None, None));
    assert_eq!(sim.place(&waiting), "w1:0");
}

#[test]
fn work_that_waits_says_where_it_is_paused() {
    let (sim, waiting) = with_a_paused_worker();
    let expected = "w1 is paused for this work: it fails there at once, and runs elsewhere; tried again in 4 s";
    assert!(sim.why(&waiting).contains(expected), "{}", sim.why(&waiting));
}

#[test]
fn only_the_card_is_paused_if_the_work_runs_on_the_workers_other_cards() {
    let mut sim = Sim::with_gpus(&[4]);
    for _ in 0..3 {
        sim.command_of("ana", "train");
    }
    sim.pass(1);
    sim.fail_until_paused();
    assert_eq!(sim.paused_devices("w0"), [["3"]]);
}

#[test]
fn work_that_fails_everywhere_pauses_nothing() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    for _ in 0..20 {
        let pair = [(); 2].map(|()| sim.command_of("ana", "broken"));
        for id in &pair {
            assert_eq!(sim.state(id), Running);
            sim.exit(id, 1);
        }
    }
}

#[test]
fn a_command_that_cannot_start_fails_only_when_every_worker_has_been_tried() {
    let mut sim = Sim::with_gpus(&[1, 1, 1]);
    let id = sim.submit(gpus("1"));
    for place in ["w0:0", "w1:0", "w2:0"] {
        assert_eq!((sim.state(&id), sim.place(&id).as_str()), (Running, place));
        sim.cannot_start(&id);
    }
    assert_eq!(sim.state(&id), Failed);
}

#[test]
fn a_command_that_cannot_start_waits_for_a_busy_worker_that_might_start_it() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let busy = sim.command_of("bo", "train");
    let id = sim.submit(gpus("1"));
    sim.cannot_start(&id);
    assert_eq!(sim.state(&id), Waiting);
    sim.exit(&busy, 0);
    assert_eq!(sim.place(&id), "w0:0");
}

#[test]
fn a_mistyped_program_does_not_wait_for_a_cordoned_worker() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    sim.apply(Event::Cordoned("w1".parse().unwrap(), None, Some("repair".into())));
    let id = sim.submit(gpus("1"));
    sim.cannot_start(&id);
    assert_eq!(sim.state(&id), Failed);
}

#[test]
fn a_mistyped_program_leaves_no_pause_behind() {
    let mut sim = Sim::with_gpus(&[1]);
    let id = sim.submit(gpus("1"));
    sim.cannot_start(&id);
    assert_eq!(sim.paused_devices("w0").len(), 0);
}

#[test]
fn a_command_that_cannot_start_waits_ten_minutes_for_a_lost_worker() {
    for (minutes, expected) in [(9, Waiting), (11, Failed)] {
        let mut sim = Sim::with_gpus(&[1, 1]);
        sim.lose("w1");
        sim.pass(minutes * 60);
        let id = sim.submit(gpus("1"));
        sim.cannot_start(&id);
        assert_eq!(sim.state(&id), expected);
    }
}

#[test]
fn a_command_that_cannot_start_waits_for_a_worker_that_has_started_the_same_work() {
    let mut sim = Sim::with_gpus(&[1, 1]);
    sim.command_of("ana", "train");
    sim.apply(Event::Stopped("w0".parse().unwrap()));
    sim.lose("w0");
    sim.pass(86_400);
    let id = sim.command_of("ana", "train");
    sim.cannot_start(&id);
    assert_eq!(sim.state(&id), Waiting);
}

/// `w0` is busy with other work, and `w1` has been paused. Returns the other work, and a command that waits.
fn with_work_that_is_untried_elsewhere() -> (Sim, AppId, AppId) {
    let mut sim = Sim::with_gpus(&[1, 1]);
    let other = sim.command_of("bo", "serve");
    let (waiting, failures) = sim.fail_until_paused();
    assert_eq!(failures, 3);
    (sim, other, waiting)
}

#[test]
fn a_pause_without_evidence_ends_when_the_work_fails_on_another_worker_too() {
    let (mut sim, other, waiting) = with_work_that_is_untried_elsewhere();
    sim.exit(&other, 0);
    sim.exit(&waiting, 1);
    assert_eq!(sim.paused_devices("w1").len(), 0);
}

#[test]
fn someone_who_keeps_trying_a_broken_command_by_hand_is_not_held_up() {
    let (mut sim, _, waiting) = with_work_that_is_untried_elsewhere();
    sim.apply(kill(waiting));
    for _ in 0..10 {
        sim.pass(5);
        let command = sim.command_of("ana", "train");
        assert_eq!(sim.state(&command), Running);
        sim.exit(&command, 1);
    }
}

#[test]
fn the_only_worker_is_never_paused_for_quick_failures() {
    let mut sim = Sim::with_gpus(&[1]);
    for _ in 0..5 {
        let id = sim.command_of("ana", "train");
        sim.exit(&id, 1);
    }
    assert_eq!(sim.paused_devices("w0").len(), 0);
}

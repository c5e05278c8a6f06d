//! Whether work started at all, for how long it ran, and whether it needed KILL.

use std::time::Duration;

use allot_core::Exit;
use allot_proto::v1::{self, command::Output};
use rustix::process::Signal;

use super::scripted_master::{ScriptedMaster, tasks};
use crate::cluster::until;

fn ignoring_term(master: &ScriptedMaster) -> v1::Command {
    master.shell(&format!("trap '' TERM; echo $$ >pid; {}", until("never")))
}

/// Commands that no worker can start, each with a part of the reason.
fn unstartable(master: &ScriptedMaster) -> Vec<(v1::Command, &'static str)> {
    let plain = || master.shell("true");
    let file = master.sandbox.write("file", "");
    vec![
        (v1::Command { argv: vec!["absent".into()], ..plain() }, "was not found"),
        (v1::Command { argv: vec!["/absent".into()], ..plain() }, "check the path"),
        (v1::Command { directory: "/absent".into(), ..plain() }, "cannot start in"),
        (v1::Command { output: Some(Output::OutputPath(format!("{file}/out"))), ..plain() }, "cannot write"),
    ]
}

#[track_caller]
fn assert_not_started(exit: Exit, part: &str) {
    assert!(matches!(&exit, Exit::NotStarted(reason) if reason.contains(part)), "{exit:?}, not {part:?}");
}

#[test]
fn a_command_that_the_worker_cannot_start_has_not_started() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("10s");
    let mut cases = unstartable(&master);
    let terminal = Some(v1::Terminal { rows: 24, columns: 80 });
    cases.push((v1::Command { terminal, ..cases[1].0.clone() }, "check the path"));
    cases.push((v1::Command { spark: Some(Default::default()), ..master.shell("true") }, "cannot start Spark"));
    for (index, (command, part)) in (0..).zip(cases) {
        master.run_command(index, 1, command);
        assert_not_started(master.wait_for_exit(index), part);
    }
}

#[test]
fn an_executor_that_can_start_none_of_its_tasks_has_not_started() {
    for case in 0..4 {
        let master = ScriptedMaster::new();
        let _worker = master.worker("10s");
        let (command, part) = unstartable(&master).swap_remove(case);
        master.run_tasks(command, tasks("0-9"));
        assert_not_started(master.wait_for_exit(0), part);
    }
}

#[test]
fn a_task_whose_own_program_is_missing_fails_as_not_started() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("10s");
    let command = v1::Command { argv: vec!["{entry}".into()], ..master.shell("") };
    master.run_tasks(command, v1::RunOrder { entries: vec![b"absent".into()], ..tasks("0") });
    assert_not_started(master.wait_for_task_failure().exit, "was not found");
}

#[test]
fn a_command_that_outlasts_the_grace_period_needed_kill() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("200ms");
    master.run_command(0, 1, ignoring_term(&master));
    master.sandbox.pid_in("pid");
    master.stop_executor(0);
    assert!(master.wait_for_end(0).needed_kill);
}

#[test]
fn a_command_that_ends_at_term_needed_no_kill() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("1h");
    master.run_command(0, 1, master.shell("echo $$ >pid; exec sleep 3600"));
    master.sandbox.pid_in("pid");
    master.stop_executor(0);
    assert!(!master.wait_for_end(0).needed_kill);
}

#[test]
fn killing_what_a_finished_command_left_behind_does_not_count() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("200ms");
    master.run_command(0, 1, master.shell("trap '' TERM; sleep 3600 &"));
    assert!(!master.wait_for_end(0).needed_kill);
}

#[test]
fn the_next_worker_still_knows_that_kill_was_needed() {
    let master = ScriptedMaster::new();
    let mut worker = master.worker("200ms");
    master.run_command(0, 1, ignoring_term(&master));
    master.sandbox.pid_in("pid");
    master.stop_executor(0);
    master.wait_for_end(0);
    worker.stop(Signal::KILL);
    let _worker = master.worker("200ms");
    assert!(master.wait_for_end(0).needed_kill);
}

#[test]
fn an_executor_whose_stopped_task_outlasts_the_grace_period_needed_kill() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("200ms");
    master.run_tasks(ignoring_term(&master), tasks("0"));
    master.sandbox.pid_in("pid");
    master.stop_executor(0);
    assert!(master.wait_for_end(0).needed_kill);
}

#[test]
fn a_task_that_ignores_its_time_limit_needed_kill() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("200ms");
    master.run_tasks(v1::Command { time_limit_ms: 2000, ..ignoring_term(&master) }, tasks("0"));
    assert!(master.wait_for_task_failure().needed_kill);
}

#[test]
fn a_failed_task_says_for_how_long_it_ran() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("10s");
    let before = std::time::Instant::now();
    master.run_tasks(master.shell("sleep 0.3; exit 1"), tasks("0"));
    let ran_for = master.wait_for_task_failure().ran_for;
    assert!((Duration::from_millis(300)..=before.elapsed()).contains(&ran_for), "{ran_for:?}");
}

#[test]
fn a_command_that_cannot_be_decoded_is_reported_as_not_started() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("1s");
    master.run_encoded(0, 1, vec![0xff]);
    assert_not_started(master.wait_for_exit(0), "cannot be read");
}

//! What a worker says when it is told to stop.

use allot_core::Exit;
use allot_proto::v1::link_request::Message as Up;
use rustix::process::Signal;

use super::scripted_master::ScriptedMaster;
use crate::cluster::until;
use crate::sandbox::{is_alive, send, wait_for};

/// Runs a command that exits with 0 after TERM, once the file `saved` exists. Returns its process.
fn run_saving_command(master: &ScriptedMaster) -> i32 {
    let trap = format!("trap 'echo $$ >saving; {}; exit 0' TERM", until("saved"));
    master.run_command(0, 1, master.shell(&format!("{trap}; echo $PPID >executor; echo $$ >pid; {}", until("never"))));
    master.sandbox.pid_in("pid")
}

fn wait_until_closed(master: &ScriptedMaster) {
    wait_for("trouble", || master.heard().iter().any(|it| matches!(it, Up::Trouble(_))).then_some(()));
}

#[test]
fn a_stopped_worker_says_so_and_leaves_its_work_running() {
    let master = ScriptedMaster::new();
    let mut worker = master.worker("1h");
    let pid = run_saving_command(&master);
    master.stop_worker(&mut worker);
    assert!(is_alive(pid) && !master.sandbox.root.join("saving").exists());
}

#[test]
fn a_worker_stops_although_the_master_does_not_end_the_link() {
    let master = ScriptedMaster::new();
    master.ignore_stopping();
    master.stop_worker(&mut master.worker("1h"));
}

#[test]
fn at_a_shutdown_work_is_reported_lost_before_stopping_whatever_its_status() {
    let master = ScriptedMaster::new();
    let mut worker = master.worker("1h");
    run_saving_command(&master);
    master.sandbox.write("saved", "");
    master.set_system_state("stopping");
    master.stop_worker(&mut worker);
    assert_eq!(master.wait_for_exit(0), Exit::Lost("its machine was shut down".into()));
}

#[test]
fn at_a_shutdown_work_that_outlasts_the_grace_period_is_killed() {
    let master = ScriptedMaster::new();
    let mut worker = master.worker("200ms");
    let pid = run_saving_command(&master);
    master.set_system_state("stopping");
    master.stop_worker(&mut worker);
    assert!(!is_alive(pid) && master.wait_for_end(0).needed_kill);
}

#[test]
fn a_launch_during_a_shutdown_is_handed_back() {
    let master = ScriptedMaster::new();
    let worker = master.worker("1h");
    run_saving_command(&master);
    master.set_system_state("stopping");
    worker.signal(Signal::TERM);
    wait_until_closed(&master);
    master.run_command(1, 1, master.shell("true"));
    assert_eq!(master.wait_for_exit(1), Exit::Cancelled);
}

#[test]
fn a_worker_waits_for_an_executor_that_was_sent_term_with_it() {
    let master = ScriptedMaster::new();
    let mut worker = master.worker("1h");
    run_saving_command(&master);
    send(master.sandbox.pid_in("executor"), Signal::TERM);
    master.sandbox.pid_in("saving");
    worker.signal(Signal::TERM);
    wait_until_closed(&master);
    master.sandbox.write("saved", "");
    worker.finish().says(0, &["executors left running: 0"]);
    assert!(matches!(master.wait_for_exit(0), Exit::Lost(_)));
}

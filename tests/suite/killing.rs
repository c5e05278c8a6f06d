//! How a command is ended: TERM, then KILL.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use crate::cluster::{Cluster, until};
use crate::sandbox::{ALLOT, have, is_alive};

const SHORT_GRACE: &str = "spark.allot.worker.killGrace=300ms";

#[test]
fn term_comes_first_and_the_device_stays_taken_during_the_grace_period() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 1, "spark.allot.worker.killGrace=1h");
    let script = format!("trap 'echo saving; {}; exit 3' TERM; echo ready; {}", until("saved"), until("never"));
    let mut run = cluster.attach(&["--gpus", "1"], &script);
    run.wait_for_stdout("ready");
    let next = cluster.detach(&["--gpus", "1"], "true");
    let mut kill = cluster.spawn(&["kill", "0"]);
    run.wait_for_stdout("saving");
    kill.wait_for_stderr("waiting for its last process");
    assert_eq!((&*cluster.state("0"), &*cluster.state(&next)), ("running", "waiting"));
    cluster.sandbox.write("saved", "");
    kill.finish().ok();
    run.finish().says(3, &["killed"]);
    cluster.allot(&["wait", &next]).ok();
}

#[test]
fn a_command_that_ignores_term_gets_kill() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 0, SHORT_GRACE);
    let mut run = cluster.attach(&[], &format!("trap '' TERM; echo ready; {}", until("never")));
    run.wait_for_stdout("ready");
    cluster.allot(&["kill", "0"]).ok();
    assert_eq!(run.finish().status, 128 + 9);
}

#[test]
fn ctrl_c_kills_the_command_whether_it_runs_or_waits() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let mut running =
        cluster.attach(&["--gpus", "1"], &format!("trap 'echo bye; exit' TERM; echo $$ >pid; {}", until("never")));
    let pid = cluster.sandbox.pid_in("pid");
    let mut waiting = cluster.attach(&["--gpus", "1"], "touch ran");
    waiting.wait_for_stderr("is waiting for");
    assert_eq!(waiting.stop(Signal::INT).status, 130);
    let ended = running.stop(Signal::INT);
    assert_eq!((ended.status, &*ended.stdout), (130, "bye\n"));
    assert!(!is_alive(pid) && !cluster.sandbox.root.join("ran").exists());
    assert_eq!([cluster.state("0"), cluster.state("1")], ["killed", "killed"]);
}

#[test]
fn ctrl_c_at_a_terminal_stops_the_script_around_the_run_too() {
    if !have(&["script", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster
        .sandbox
        .write("loop.sh", format!("\"$ALLOT\" run -- sh -c 'echo ready; {}'; touch went-on", until("never")));
    let mut terminal = cluster.sandbox.command("script", &["--quiet", "--command", "exec bash loop.sh", "/dev/null"]);
    terminal.env("ALLOT", ALLOT).env("ALLOT_MASTER", &cluster.address).stdin(Stdio::piped());
    let mut terminal = cluster.sandbox.spawn(&mut terminal);
    terminal.wait_for_stdout("ready");
    terminal.child.stdin.as_ref().unwrap().write_all(b"\x03").unwrap();
    terminal.finish();
    assert_eq!((&*cluster.state("0"), cluster.sandbox.root.join("went-on").exists()), ("killed", false));
}

/// `timeout` sends one to the process and one to its group.
#[test]
fn two_terms_at_once_are_one_request_and_the_client_sees_the_kill_through() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let mut run = cluster.attach(&[], &format!("trap 'exit' TERM; echo up; {}", until("never")));
    run.wait_for_stdout("up");
    cluster.master.signal(Signal::STOP);
    run.signal(Signal::TERM);
    let has_taken_it = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", run.child.id())).unwrap();
        (status.contains("ShdPnd:\t0000000000000000") && status.contains("State:\tS")).then_some(())
    };
    crate::sandbox::wait_for("the first to be heard", has_taken_it);
    run.signal(Signal::TERM);
    run.wait_for_stderr("press Ctrl-C again");
    cluster.master.signal(Signal::CONT);
    assert_eq!(run.finish().status, 143);
}

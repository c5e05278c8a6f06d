//! The master alone numbers attempts.

use std::fs;

use allot_proto::v1::{self, command::Output};
use prost::Message;

use super::scripted_master::{ScriptedMaster, tasks};
use crate::sandbox::wait_for;

/// A command that adds its attempt to the file `out`, which has a line already.
fn appending(master: &ScriptedMaster) -> v1::Command {
    master.sandbox.write("out", "earlier\n");
    v1::Command { output: Some(Output::OutputPath("out".into())), ..master.shell("echo $ALLOT_ATTEMPT; exit 1") }
}

fn out(master: &ScriptedMaster) -> String {
    fs::read_to_string(master.sandbox.path("out")).unwrap()
}

#[test]
fn a_first_attempt_empties_the_output_file_whatever_its_executor() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("10s");
    master.run_command(5, 1, appending(&master));
    master.wait_for_end(5);
    assert_eq!(out(&master), "1\n");
}

#[test]
fn a_later_attempt_of_a_gang_member_appends_to_the_output_file() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("10s");
    let gang = Some(v1::GangMember { port: 20_000, rank: 1, size: 2, ..Default::default() });
    master.run_command(0, 3, v1::Command { gang, ..appending(&master) });
    master.wait_for_end(0);
    assert_eq!(out(&master), "earlier\n3\n");
}

#[test]
fn a_later_attempt_of_a_task_that_never_failed_appends_to_the_output_file() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("10s");
    master.run_tasks(appending(&master), v1::RunOrder { attempt: 2, ..tasks("0") });
    master.wait_for_task_failure();
    assert_eq!(out(&master), "earlier\n2\n");
}

#[test]
fn the_task_log_counts_earlier_attempts_that_did_not_fail() {
    let master = ScriptedMaster::new();
    let _worker = master.worker("10s");
    master.run_tasks(master.shell("echo hi"), v1::RunOrder { attempt: 3, ..tasks("0") });
    let log = master.sandbox.path("w/live/scripted_0_0/tasks.log");
    let output = wait_for("output", || v1::TaskOutput::decode_length_delimited(&*fs::read(&log).ok()?).ok());
    assert_eq!(output.failures, 2);
}

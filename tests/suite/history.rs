//! Ended applications, once they have left the engine for the archive.

mod limits;
mod output;
pub(crate) mod standbys;

use std::fs;
use std::path::PathBuf;

use allot_proto::v1;
use rusqlite::{Connection, OpenFlags};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, until};
use crate::sandbox::{assert_has, wait_for};

pub(crate) const WAITS: [&str; 2] = ["--conf", "spark.allot.waitForWorkers=true"];

fn count_rows(file: PathBuf, rows: &str) -> Option<u32> {
    let database = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()?;
    database.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0)).ok()
}

pub(crate) fn archive_files(cluster: &Cluster, folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(cluster.sandbox.path(&format!("{folder}/history"))).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "db").collect()
}

/// Waits until the archive in the folder has so many rows in the table.
#[track_caller]
pub(crate) fn wait_for_archived(cluster: &Cluster, folder: &str, table: &str, count: u32) {
    wait_for(&format!("{count} {table} in {folder}"), || {
        archive_files(cluster, folder).into_iter().find(|file| count_rows(file.clone(), table) == Some(count))
    });
}

/// Waits until a single master's store has only so many applications left.
#[track_caller]
pub(crate) fn wait_for_stored(cluster: &Cluster, count: u32) {
    let stored = || count_rows(cluster.sandbox.root.join("store/master.db"), "records WHERE key LIKE 'app/%'");
    wait_for(&format!("{count} applications in the store"), || (stored() == Some(count)).then_some(()));
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|app| app["name"].as_str().unwrap()).collect()
}

pub(crate) fn submit_and_kill(cluster: &Cluster, options: &[&str]) -> String {
    let id = cluster.detach(&[options, &WAITS].concat(), "true");
    cluster.allot(&["kill", &id]).ok();
    id
}

#[test]
fn every_kind_of_work_is_shown_from_the_archive_as_it_was_at_its_end() {
    let (mut cluster, _worker) = Cluster::with_gpus(2);
    cluster.sandbox.write("lines", "good\n\nbad\n");
    let kinds: [&[&str]; 3] = [&["--retries", "1"], &["--gang", "2", "--gpus", "1"], &["--each-line", "lines"]];
    let at_the_end = kinds.map(|options| {
        let id = cluster.detach(options, "echo why >&2; [ \"$ALLOT_TASK_ID\" = 1 ]");
        serde_json::from_str::<Value>(&cluster.allot(&["wait", &id, "--json"]).stdout).unwrap()
    });
    wait_for_stored(&cluster, 0);
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    assert_eq!(cluster.json(&["apps"]), json!(at_the_end));
    assert_has(&cluster.allot(&["show", "2"]).ok().stdout, &["task 3 (\"bad\")", "| why"]);
}

#[test]
fn every_command_takes_an_archived_application() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.attach(&[], "echo out; exit 3").finish();
    wait_for_stored(&cluster, 0);
    assert_eq!(cluster.allot(&["wait", "0"]).status, 3);
    assert_eq!(cluster.allot(&["logs", "-f", "0"]).ok().stdout, "out\n");
    assert_eq!(cluster.json(&["kill", "0"])["state"], "failed");
    assert_eq!(cluster.json(&["why", "0"])["reason"], "exited with status 3");
    assert_eq!(cluster.json(&["status"])["apps"]["failed"], 1);
    cluster.allot(&["requeue", "0"]).says(2, &["has ended"]);
    cluster.allot(&["show", "app-19990101000000-0000"]).says(2, &["there is no application"]);
    assert_has(&cluster.page("/apps/0"), &["exited with status 3"]);
    assert_has(&cluster.page("/apps?q=sh"), &["exited with status 3"]);
    assert_eq!(serde_json::from_str::<Value>(&cluster.page("/json/")).unwrap()["completedapps"][0]["state"], "FAILED");
}

#[test]
fn the_roles_hold_in_the_archive() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let [ana, bo] = ["ana", "bo"].map(|user| cluster.new_token(&[user]));
    let viewer = cluster.new_token(&["eye", "--role", "viewer"]);
    cluster.with(&ana, &["run", "--array", "1-1", "sh", "-c", "echo private; exit 1"]);
    wait_for_stored(&cluster, 0);
    for command in ["show", "logs", "kill", "requeue", "rerun", "wait"] {
        assert_has(&cluster.with(&bo, &[command, "0"]).stderr, &["is another user's"]);
    }
    assert_eq!(cluster.with(&bo, &["apps", "--json"]).json(), json!([]));
    cluster.with(&bo, &["apps", "--user", "ana"]).says(2, &["only the applications of bo"]);
    let seen = cluster.with(&viewer, &["apps", "--json"]).ok().stdout;
    assert!(seen.contains("ana") && !seen.contains("private"), "{seen}");
}

#[test]
fn applications_are_selected_by_user_state_name_and_time() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let ana = cluster.new_token(&["ana"]);
    cluster.with(&ana, &["run", "--name", "a", "true"]).ok();
    cluster.attach(&["--name", "b"], "false").finish();
    wait_for_stored(&cluster, 0);
    let between = humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string();
    cluster.with(&ana, &["run", "--name", "b", "false"]);
    cluster.detach(&["--name", "c"], &until("never"));
    let cases: [(&[&str], &[&str]); 10] = [
        (&[], &["a", "b", "b", "c"]),
        (&["--user", "ana"], &["a", "b"]),
        (&["--mine"], &["b", "c"]),
        (&["--state", "finished,running"], &["a", "c"]),
        (&["--name", "b", "--user", "admin"], &["b"]),
        (&["--since", &between], &["b", "c"]),
        (&["--until", &between], &["a", "b"]),
        (&["--since", "1h", "--limit", "2"], &["b", "c"]),
        (&["--until", "2001-01-01"], &[]),
        (&["--until", &between[..10], "--name", "a"], &["a"]),
    ];
    let check = || {
        for (options, expected) in cases {
            assert_eq!(names(&cluster.json(&[&["apps"], options].concat())), expected, "{options:?}");
        }
    };
    check();
    wait_for_stored(&cluster, 1);
    check();
}

#[test]
fn a_selection_that_makes_no_sense_is_refused() {
    let cluster = Cluster::new("");
    cluster.allot(&["apps", "--since", "2026"]).says(2, &["write a date such as"]);
    cluster.allot(&["apps", "--since", "1h", "--until", "2h"]).says(2, &["swap them"]);
    cluster.allot(&["apps", "--state", "done"]).says(2, &["finished"]);
}

#[tokio::test]
async fn pages_go_through_the_engine_and_the_archive_in_order() {
    let cluster = Cluster::new("");
    for number in 0..6 {
        let name = number.to_string();
        if number % 2 == 0 {
            submit_and_kill(&cluster, &["--name", &name])
        } else {
            cluster.detach(&[&["--name", &name], &WAITS[..]].concat(), "true")
        };
    }
    wait_for_stored(&cluster, 3);
    let client = allot_client::Client::new(&cluster.masters(&cluster.own_token("admin")), |_| {});
    let all = client.select(&v1::ListApplicationsRequest { page_size: 1, ..Default::default() }).await.unwrap();
    assert_eq!(all.iter().map(|app| app.name.as_str()).collect::<String>(), "012345");
}

#[tokio::test]
async fn an_idempotency_key_holds_after_its_application_is_archived() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let client = allot_client::Client::new(&cluster.masters(&cluster.own_token("admin")), |_| {});
    let request = |program: &str| v1::SubmitRequest {
        idempotency_key: "once".into(),
        command: Some(v1::Command {
            argv: vec![program.into()],
            env: [("A".into(), "1".into())].into(),
            ..Default::default()
        }),
        ..Default::default()
    };
    let first = client.submit(request("/bin/true")).await.unwrap().id;
    wait_for_stored(&cluster, 0);
    assert_eq!(client.submit(request("/bin/true")).await.unwrap().id, first);
    assert_has(&client.submit(request("/bin/false")).await.unwrap_err().to_string(), &["a different request"]);
}

#[tokio::test]
async fn a_driver_that_returns_after_its_application_is_archived_hears_the_end() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 1, "");
    let (id, client) = crate::driven::submit(&cluster, "true", 1).await;
    cluster.allot(&["kill", &id]).ok();
    wait_for_stored(&cluster, 0);
    assert!(client.drive(&id).next().await.unwrap().exit.is_some());
}

#[test]
fn an_archived_array_is_run_again_with_its_lines_and_its_environment() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.sandbox.write("lines", "one\ntwo\n");
    let options = ["--each-line", "lines", "--env", "WORD=again"];
    cluster.attach(&options, "[ {task} = 1 ] || { [ -e fixed ] && echo {entry} $WORD; }").finish();
    wait_for_stored(&cluster, 0);
    cluster.sandbox.write("fixed", "");
    assert_eq!(cluster.allot(&["rerun", "0"]).ok().stdout, "two again\n");
}

#[test]
fn a_backup_has_the_history_with_its_output() {
    let (mut cluster, mut worker) = Cluster::with_gpus(0);
    cluster.attach(&[], "echo kept").finish().ok();
    wait_for_archived(&cluster, "store", "outputs", 1);
    worker.process.stop(Signal::TERM);
    wait_for_stored(&cluster, 0);
    cluster.run_master(&["--backup", "copy"]).says(0, &["applications: 1"]);
    cluster.master.stop(Signal::TERM);
    fs::remove_dir_all(cluster.sandbox.path("store")).unwrap();
    cluster.run_master(&["--restore", "copy"]).says(0, &["applications: 1"]);
    cluster.start_master();
    assert_eq!(cluster.allot(&["logs", "0"]).ok().stdout, "kept\n");
}

#[test]
fn a_history_that_cannot_be_opened_is_left_as_it_is_and_can_be_moved_away() {
    let mut cluster = Cluster::new("");
    let waiting = cluster.detach(&WAITS, "true");
    cluster.master.stop(Signal::TERM).ok();
    let (file, garbage) = (archive_files(&cluster, "store").remove(0), b"not a database ".repeat(100));
    fs::write(&file, &garbage).unwrap();
    cluster.run_master(&[]).says(1, &["cannot open the history", "move the file away"]);
    assert!(fs::read(&file).unwrap() == garbage);
    fs::remove_file(file).unwrap();
    cluster.start_master();
    assert_eq!(cluster.state(&waiting), "waiting");
}

#[test]
fn an_array_with_scattered_failures_and_many_executors_is_whole_after_a_restart() {
    let (mut cluster, _worker) = Cluster::with_gpus(2);
    let script = format!("[ {{task}} -lt 3000 ] || {{ {}; }}; exit $(({{task}} % 2))", until("go"));
    let id = cluster.detach(&["--gpus", "1", "--array", "0-3003:143"], &script);
    cluster.wait_for_tasks(&id, "failed", 10);
    cluster.wait_for_tasks(&id, "finished", 11);
    cluster.allot(&["requeue", &id]).ok();
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &id]);
    let failed: Vec<_> = (143..=3003).step_by(286).map(|task| task.to_string()).collect();
    assert_eq!(cluster.json(&["show", &id])["stages"][0]["failed_tasks"], failed.join(","));
}

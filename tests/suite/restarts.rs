//! Running work outlives the daemons.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, until};
use crate::sandbox::{is_alive, send, wait_for};

#[test]
fn a_killed_master_comes_back_with_the_queue_the_results_and_the_grants() {
    let (mut cluster, worker) = Cluster::with_gpus(1);
    cluster.attach(&[], "exit 4").finish();
    let mut run = cluster.attach(&["--gpus", "1"], &format!("echo before; {}; echo after", until("go")));
    run.wait_for_stdout("before");
    let queued = cluster.detach(&["--gpus", "1", "--env", "KEPT=yes"], "printenv KEPT");
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    cluster.wait_for_worker(&worker.id, "connected", json!(true));
    assert_eq!((cluster.allot(&["wait", "0"]).status, &*cluster.state(&queued)), (4, "waiting"));
    cluster.sandbox.write("go", "");
    assert_eq!(run.finish().ok().stdout, "before\nafter\n");
    assert_eq!(cluster.allot(&["logs", "-f", &queued]).ok().stdout, "yes\n");
}

#[test]
fn a_killed_worker_comes_back_to_its_executors_and_their_results() {
    let (cluster, mut worker) = Cluster::with_gpus(2);
    let mut going = cluster.sandbox.spawn(cluster.client(&["run", "--gpus", "1", "cat"]).stdin(Stdio::piped()));
    let mut input = going.child.stdin.take().unwrap();
    writeln!(input, "before").unwrap();
    going.wait_for_stdout("before");
    let mut ending =
        cluster.attach(&["--gpus", "1"], &format!("echo $PPID >executor; {}; echo bye; exit 5", until("go")));
    let executor = cluster.sandbox.pid_in("executor");

    worker.process.stop(Signal::KILL);
    writeln!(input, "meanwhile").unwrap();
    cluster.sandbox.write("go", "");
    wait_for("the executor to end", || (!is_alive(executor)).then_some(()));
    let again = cluster.worker("w", 2, "");
    assert_eq!(again.id, worker.id);

    let ended = ending.finish();
    assert_eq!((ended.status, &*ended.stdout), (5, "bye\n"));
    assert_eq!(cluster.allot(&["run", "--gpus", "1", "printenv", "CUDA_VISIBLE_DEVICES"]).ok().stdout, "1\n");
    drop(input);
    assert_eq!(going.finish().ok().stdout, "before\nmeanwhile\n");
}

#[test]
fn term_stops_the_daemons_and_not_the_work_and_a_kill_waits_for_the_worker() {
    let (mut cluster, mut worker) = Cluster::with_gpus(1);
    let id = cluster.detach(&["--gpus", "1"], &format!("echo $$ >pid; {}", until("never")));
    let pid = cluster.sandbox.pid_in("pid");
    worker.process.stop(Signal::TERM).says(0, &["executors left running: 1"]);
    cluster.allot(&["kill", "--no-wait", &id]).ok();
    cluster.master.stop(Signal::TERM).ok();
    assert!(is_alive(pid));
    let _worker = cluster.spawn_worker("w", 1, "");
    cluster.start_master();
    assert_eq!(cluster.allot(&["wait", &id]).status, 128 + 15);
    assert!(!is_alive(pid));
}

#[test]
fn a_master_with_an_empty_store_kills_nothing_and_gives_out_no_busy_device() {
    let mut cluster = Cluster::new("spark.deploy.recoveryMode NONE");
    let worker = cluster.worker("w", 1, "");
    let old = cluster.detach(&["--gpus", "1"], &format!("echo $$ >pid; {}; touch finished", until("go")));
    cluster.sandbox.pid_in("pid");
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    cluster.wait_for_worker(&worker.id, "connected", json!(true));
    let mut new = cluster.attach(&["--gpus", "1"], "test -e finished");
    new.wait_for_stderr(&format!("held by {old}"));
    cluster.sandbox.write("go", "");
    new.finish().ok();
}

#[test]
fn a_worker_warns_when_it_finds_itself_in_another_cluster() {
    let mut cluster = Cluster::new("spark.deploy.recoveryMode NONE");
    let worker = cluster.worker("w", 1, "");
    let first_cluster = worker.process.word_after("with cluster ");
    cluster.crash_and_restart_master();
    worker.process.wait_for_stderr(&format!("this worker was in cluster {first_cluster} before"));
}

#[test]
fn a_card_that_comes_back_under_another_address_is_not_given_out_again() {
    let cluster = Cluster::new("");
    let start = |listing: &str| {
        let id = r#""id": {"componentName": "spark.worker", "resourceName": "gpu"}"#;
        cluster.sandbox.write("cards.json", format!("[{{{id}, {listing}}}]"));
        cluster.worker("w", 0, "spark.worker.resourcesFile=cards.json")
    };
    let mut worker = start(r#""addresses": ["GPU-a", "GPU-b"]"#);
    cluster.detach(&["--gpus", "1"], &format!("echo $$ >pid; {}", until("never")));
    cluster.sandbox.pid_in("pid");
    worker.process.stop(Signal::TERM);
    let _worker = start(r#""count": 2, "attributes": {"0": {"uuid": "GPU-a"}, "1": {"uuid": "GPU-b"}}"#);
    cluster.wait_for_cards(&[1.0, 0.0]);
    assert_eq!(cluster.attach(&["--gpus", "1"], "echo $CUDA_VISIBLE_DEVICES").finish().ok().stdout, "1\n");
}

#[test]
fn a_master_on_an_old_copy_of_its_store_gets_no_workers() {
    let (mut cluster, mut worker) = Cluster::with_gpus(1);
    cluster.sandbox.run("cp", &["-a", "store", "old"]).ok();
    cluster.detach(&[], &format!("echo $$ >pid; {}", until("never")));
    let pid = cluster.sandbox.pid_in("pid");
    worker.process.stop(Signal::KILL);
    cluster.master.stop(Signal::TERM);
    cluster.sandbox.run("sh", &["-c", "rm -r store; mv old store"]).ok();
    for _ in 0..2 {
        cluster.start_master();
        cluster.spawn_worker("w", 1, "").wait_for_stderr("changes that the master's store lacks");
        cluster.attach(&["--detach"], "true").finish().says(0, &["1 worker not connected"]);
        cluster.master.stop(Signal::TERM);
    }
    assert!(is_alive(pid));
}

#[test]
fn a_command_that_exits_cleanly_because_its_machine_shuts_down_has_not_finished() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let script =
        format!("[ -e executor ] && exec echo again; trap 'exit 0' TERM; echo $PPID >executor; {}", until("never"));
    let mut run = cluster.attach(&["--gpus", "1"], &script);
    send(cluster.sandbox.pid_in("executor"), Signal::TERM);
    assert_eq!(run.finish().ok().stdout, "again\n");
}

#[test]
fn a_frozen_master_is_passed_over_in_a_list_and_announced_when_alone() {
    let (frozen, healthy) = (Cluster::new(""), Cluster::new(""));
    frozen.master.signal(Signal::STOP);
    let mut alone = frozen.spawn(&["status"]);
    let both = format!("{},{}", frozen.address, healthy.address);
    assert_eq!(healthy.json(&["status", "--master", &both]), healthy.json(&["status"]));
    alone.wait_for_stderr(&format!("waiting for an answer from {}", frozen.address));
    frozen.master.signal(Signal::CONT);
    alone.finish().ok();
}

#[test]
fn a_worker_that_keeps_restarting_does_not_take_a_quiet_client_for_gone() {
    let (cluster, mut worker) = Cluster::with_gpus(0);
    let mut run = cluster.sandbox.spawn(cluster.client(&["run", "cat"]).stdin(Stdio::piped()));
    let mut input = run.child.stdin.take().unwrap();
    writeln!(input, "before").unwrap();
    run.wait_for_stdout("before");
    for _ in 0..8 {
        worker.process.stop(Signal::KILL);
        worker = cluster.worker("w", 0, "");
        cluster.attach(&[], "true").finish().ok();
    }
    writeln!(input, "after").unwrap();
    drop(input);
    assert_eq!(run.finish().ok().stdout, "before\nafter\n");
}

#[test]
fn a_worker_with_an_amount_comes_back_to_the_cards_that_its_commands_hold() {
    let cluster = Cluster::new("");
    let start = |name| cluster.worker(name, 2, "spark.allot.worker.lockDir=locks\nspark.worker.resource.gpu.amount=1");
    let (mut first, mut second) = (start("a"), start("b"));
    first.process.stop(Signal::TERM);
    cluster.wait_for_worker(&first.id, "connected", json!(false));
    cluster.detach(&["--gpus", "1"], &format!("echo $$ >pid; {}", until("never")));
    cluster.sandbox.pid_in("pid");
    second.process.stop(Signal::TERM);
    let _second = start("b");
    assert_eq!(cluster.json(&["workers"])[1]["resources"]["gpu"], json!(["1"]));
}

#[test]
fn a_restarted_worker_never_counts_an_executor_that_has_ended_as_running() {
    let (cluster, mut worker) = Cluster::with_gpus(1);
    cluster.detach(&["--gpus", "1"], &format!("echo $PPID >executor; {}", until("go")));
    let executor = cluster.sandbox.pid_in("executor");
    worker.process.stop(Signal::KILL);
    cluster.sandbox.write("go", "");
    wait_for("the executor to end", || (!is_alive(executor)).then_some(()));
    // The end is known before the registration, so it is never logged as news.
    let mut again = cluster.worker("w", 1, "");
    assert_eq!(cluster.state("0"), "finished");
    assert!(!again.process.stop(Signal::TERM).stderr.contains("exited with status"));
}

#[test]
fn a_job_of_a_cluster_that_is_gone_ends_with_the_tasks_that_it_has() {
    let mut cluster = Cluster::new("spark.deploy.recoveryMode NONE");
    let worker = cluster.worker("w", 1, "");
    cluster.detach(&["--gpus", "1", "--array", "1-1000"], &format!("echo $$ >pid; {}; touch finished", until("go")));
    cluster.sandbox.pid_in("pid");
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    cluster.wait_for_worker(&worker.id, "connected", json!(true));
    let mut new = cluster.attach(&["--gpus", "1"], "test -e finished");
    new.wait_for_stderr("held by");
    cluster.sandbox.write("go", "");
    new.finish().ok();
}

#[test]
fn a_launch_is_not_sent_again_to_an_address_that_now_stands_for_another_card() {
    let cluster = Cluster::new("");
    let start = |first: &str, second: &str| {
        let id = json!({"componentName": "spark.worker", "resourceName": "gpu"});
        let entry = json!([{"id": id, "count": 2, "attributes": {"0": {"uuid": first}, "1": {"uuid": second}}}]);
        cluster.sandbox.write("cards.json", entry.to_string());
        cluster.worker("w", 0, "spark.worker.resourcesFile=cards.json")
    };
    let mut worker = start("GPU-a", "GPU-b");
    worker.process.signal(Signal::STOP);
    let id = cluster.detach(&["--gpus", "1"], "true");
    worker.process.stop(Signal::KILL);
    let _worker = start("GPU-b", "GPU-a");
    cluster.master.wait_for_stderr(&format!("gpu 0 of worker {} is now another device", worker.id));
    assert_eq!(cluster.json(&["wait", &id])["executors"].as_array().unwrap().len(), 2);
}

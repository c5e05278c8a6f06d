//! Tasks that fail, and jobs whose processes or daemons do.

use rustix::process::Signal;
use serde_json::json;

use crate::arrays::sorted;
use crate::cluster::{Cluster, until};
use crate::sandbox::{ALLOT, Sandbox, assert_has, have, is_alive, send, skip_where_not_permitted, wait_for};

#[test]
fn failures_are_summed_up_and_only_they_run_again() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let file = cluster.sandbox.write("list", "a\nb\nc\nd\n");
    let script = "case {entry} in b|d) [ -e mended ] || { seq 9 >&2; printf 'oops \\033[2J' >&2; exit 3; }; esac; echo {entry}$KEPT";
    let ended =
        cluster.attach(&["--each-line", &file, "--gpus", "1", "--env", "KEPT=!", "--output", "none"], script).finish();
    let summary =
        ["2 of 4 tasks finished, 2 failed", "task 2 (\"b\"): exited with status 3 on w", "| 9\n", "| oops \\u{1b}[2J"];
    ended.says(1, &[&summary[..], &["allot rerun app-"]].concat());
    assert!(!ended.stderr.contains("| 5") && !ended.stderr.contains('\x1b'));
    assert_has(&cluster.allot(&["show", "0"]).ok().stdout, &summary);
    let shown = cluster.json(&["show", "0"]);
    assert_eq!(
        (&shown["stages"][0]["failed_tasks"], &shown["failures"][1]["exit"]),
        (&json!("2,4"), &json!({"code": 3}))
    );

    cluster.attach(&["--each-line", &file, "--env", "KEPT=!"], script).finish().says(1, &[]);
    cluster.sandbox.write("mended", "");
    assert_eq!(sorted(&cluster.allot(&["rerun", "1"]).ok().stdout), ["b!", "d!"]);
    cluster.allot(&["rerun", "2"]).says(2, &["all its tasks have succeeded"]);
}

#[test]
fn retries_get_away_from_a_broken_card() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let script = "[ $CUDA_VISIBLE_DEVICES = 1 ] && sleep 0.02 && echo {task}";
    for tasks in [1, 40] {
        let ended =
            cluster.attach(&["--gpus", "0.5", "--array", &format!("1-{tasks}"), "--retries", "1"], script).finish();
        assert_eq!(ended.ok().stdout.lines().count(), tasks);
    }
    cluster
        .attach(&["--gpus", "0.25", "--array", "1-8"], script)
        .finish()
        .says(1, &["4 failures were all on w", "--retries 1"]);
    let single = cluster.attach(&["--gpus", "1", "--conf", "spark.task.maxFailures=2"], script).finish();
    single.says(0, &["exited with status 1, so it starts again on w", "with gpu 1"]);
}

#[test]
fn retries_get_another_gpu_although_there_is_no_other_fpga() {
    let sandbox = Sandbox::new();
    for array in ["--array=1-10", "--name=single"] {
        let needs =
            ["--gpus=1", "--resource=fpga=0.25", "--retries=1", array, "sh", "-c", "[ $CUDA_VISIBLE_DEVICES = 1 ]"];
        let local = sandbox.spawn(&mut sandbox.command(ALLOT, &["local", "--fake", "gpu=2,fpga=1", "--port", "0"]));
        sandbox.run(ALLOT, &[&["run", "--master", &local.word_after("listening on ")], &needs[..]].concat()).ok();
    }
}

#[test]
fn under_a_limit_a_retry_still_comes_before_the_fresh_tasks() {
    let (cluster, _worker) = Cluster::with_gpus(4);
    let options = ["--gpus", "1", "--array", "1-1000%1", "--retries", "1", "--stop-after", "1"];
    let ended = cluster.attach(&options, "echo {task} $CUDA_VISIBLE_DEVICES; exit 1").finish();
    assert!(ended.stdout.lines().any(|line| line == "1 1") && ended.stdout.lines().count() < 20, "{}", ended.stdout);
}

#[test]
fn a_task_is_tried_as_often_as_it_may_be_on_the_only_card() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let script = "echo $ALLOT_ATTEMPT; exit 7";
    let ended = cluster.attach(&["--gpus", "1", "--array", "1-2", "--retries", "2"], script).finish();
    ended.says(1, &["in attempt 3"]);
    assert_eq!(sorted(&ended.stdout), ["1", "1", "2", "2", "3", "3"]);
    assert_eq!(
        cluster.json(&["show", "0"])["tasks"],
        json!({"total": 2, "finished": 0, "failed": 2, "running": 0, "retried": 4})
    );
    let single = cluster.attach(&["--gpus", "1", "--retries", "2", "--output", "out/{task}"], script).finish();
    assert_eq!((single.status, &*single.stdout), (7, ""));
    assert_eq!(std::fs::read_to_string(cluster.sandbox.path("out/0")).unwrap(), "1\n2\n3\n");
}

#[test]
fn a_time_limit_ends_a_task_even_if_it_then_exits_with_0() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let script = format!("trap 'exit 0' TERM; {}", until("never"));
    cluster.attach(&["--time-limit", "300ms"], &script).finish().says(143, &["stopped at its time limit of 300ms"]);
    let ended = cluster.attach(&["--time-limit", "300ms", "--array", "1-3%2"], &script).finish();
    ended.says(1, &["3 failed", "task 3: stopped at its time limit of 300ms"]);
    let again = cluster.allot(&["rerun", "1", "--time-limit", "200ms", "--retries", "1", "--stop-after", "1"]);
    again.says(1, &["stopped after ", "time limit of 200ms", "in attempt 2"]);
}

#[test]
fn a_job_stops_after_its_limit_on_failures() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let script = format!("echo {{task}} >>ran; [ {{task}} = 1 ] || exit 1; {}", until("never"));
    let ended = cluster.attach(&["--array", "1-100000%2", "--stop-after", "3"], &script).finish();
    ended.says(1, &["stopped after 3 failures: 0 of 100000 tasks finished, 3 failed, 99997 unfinished"]);
    assert!(std::fs::read_to_string(cluster.sandbox.path("ran")).unwrap().lines().count() <= 4);
    let private = ["run", "--local", "--array", "1-20%1", "--stop-after", "1", "test", "{task}", "!=", "3"];
    cluster.sandbox.run(ALLOT, &private).says(1, &["use --array 3-20\n"]);
}

#[test]
fn a_missing_program_or_directory_is_said_once_and_a_worker_without_it_is_passed_over() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    for (args, words) in
        [(["--", "no-such", "x"], "was not found in the PATH"), (["--chdir", "gone", "true"], "--chdir")]
    {
        let ended = cluster.allot(&[&["run", "--array", "1-1000000"], &args[..]].concat());
        ended.says(125, &[words]);
        assert_eq!(ended.stderr.matches(words).count(), 1, "{}", ended.stderr);
    }
    let file = cluster.sandbox.write("programs", "true\nno-such\n");
    cluster
        .allot(&["run", "--each-line", &file, "{entry}"])
        .says(1, &["1 of 2 tasks finished", "\"no-such\" was not found"]);

    // From an executor's folder, this path leads to the worker's own directory.
    let _other = cluster.worker("other", 1, "");
    std::fs::create_dir(cluster.sandbox.path("other/data")).unwrap();
    let args = ["run", "--gpus", "1", "--array", "1-20", "--chdir", "/proc/self/cwd/../../data", "true"];
    cluster.allot(&args).ok();
}

#[test]
fn killing_a_job_ends_its_tasks_and_keeps_what_has_finished() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let script = format!("[ {{task}} -le 2 ] || {{ echo $$ >pid; {}; }}; echo {{task}}", until("go"));
    let mut run = cluster.attach(&["--gpus", "1", "--array", "1-5"], &script);
    let pid = cluster.sandbox.pid_in("pid");
    run.stop(Signal::TERM).says(143, &["killed: 2 of 5 tasks finished, 3 unfinished"]);
    assert!(!is_alive(pid));
    cluster.sandbox.write("go", "");
    assert_eq!(cluster.allot(&["rerun", "0"]).ok().stdout, "3\n4\n5\n");
}

#[test]
fn granted_tasks_go_on_without_daemons_and_each_has_one_result() {
    let (mut cluster, mut worker) = Cluster::with_gpus(1);
    let mut run =
        cluster.attach(&["--gpus", "0.5", "--array", "1-30"], &format!("{}; echo {{task}} | tee -a ran", until("go")));
    wait_for("the submission", || cluster.json(&["apps"]).get(0).cloned());
    cluster.wait_for_tasks("0", "running", 2);
    cluster.master.stop(Signal::KILL);
    worker.process.stop(Signal::KILL);
    cluster.sandbox.write("go", "");
    let path = cluster.sandbox.path("ran");
    let ran = || std::fs::read_to_string(&path).unwrap_or_default();
    wait_for("the task that was granted ahead", || (ran().lines().count() == 3).then_some(()));
    cluster.start_master();
    let _worker = cluster.worker("w", 1, "");
    let all: String = (1..=30).map(|task| format!("{task}\n")).collect();
    assert_eq!(sorted(&run.finish().ok().stdout), sorted(&all));
    assert_eq!(sorted(&ran()), sorted(&all));
}

#[test]
fn a_restarted_worker_knows_what_an_executor_has_given_back() {
    let (cluster, mut worker) = Cluster::with_gpus(2);
    let id = cluster.detach(&["--gpus", "1", "--array", "1-2"], &format!("[ {{task}} = 1 ] || {}", until("go")));
    cluster.wait_for_cards(&[0.0, 1.0]);
    worker.process.stop(Signal::KILL);
    let _worker = cluster.worker("w", 2, "");
    assert_eq!(cluster.allot(&["run", "--gpus", "1", "printenv", "CUDA_VISIBLE_DEVICES"]).ok().stdout, "0\n");
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &id]).ok();
}

#[test]
fn a_killed_slot_process_or_executor_costs_only_its_running_tasks_and_leaves_no_process() {
    for victim in ["$PPID", "$(cut -d' ' -f4 /proc/$PPID/stat)"] {
        let (cluster, _worker) = Cluster::with_gpus(1);
        let script = format!("[ {{task}} = 2 ] || exit 0; echo $$ >task; echo {victim} >victim; {}", until("never"));
        let id = cluster.detach(&["--gpus", "1", "--array", "1-5"], &script);
        let (victim, task) = (cluster.sandbox.pid_in("victim"), cluster.sandbox.pid_in("task"));
        wait_for("task 2 to be on record", || (cluster.json(&["show", &id])["running"][0]["task"] == 2).then_some(()));
        send(victim, Signal::KILL);
        cluster.allot(&["wait", &id]).says(1, &["4 of 5 tasks finished, 1 failed", "task 2: ", " died"]);
        assert!(!is_alive(task));
    }
}

#[test]
fn the_tasks_of_a_lost_worker_run_elsewhere_and_its_own_are_stopped_when_it_returns() {
    let cluster = Cluster::new("spark.worker.timeout 2s\nspark.allot.master.onWorkerLost rerun");
    let first = cluster.worker("first", 1, "");
    let script = format!("[ -e pid ] && exec echo {{task}}; echo $$ >pid; echo first; {}", until("never"));
    let mut run = cluster.attach(&["--gpus", "1", "--array", "1-3"], &script);
    let pid = cluster.sandbox.pid_in("pid");
    run.wait_for_stdout("first");
    first.process.signal(Signal::STOP);
    let _second = cluster.worker("second", 1, "");
    assert_eq!(sorted(&run.finish().ok().stdout), ["1", "2", "3", "first"]);
    assert!(is_alive(pid));
    cluster.wait_for_cards(&[1.0, 0.0]);
    first.process.signal(Signal::CONT);
    cluster.wait_for_cards(&[0.0, 0.0]);
    assert!(!is_alive(pid));
    assert_eq!(cluster.json(&["show", "0"])["tasks"]["finished"], 3);
}

#[test]
fn an_array_outlasts_a_program_that_is_gone_for_a_while_and_holds_nothing_idle_meanwhile() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let script = format!("#!/bin/sh\necho $$ >pid$1; case $1 in 1) {};; 2) {};; esac", until("last"), until("go"));
    let program = cluster.sandbox.executable("program", &script);
    cluster.allot(&["run", "--detach", "--gpus", "1", "--array", "0-9", &program, "{task}"]).ok();
    cluster.sandbox.pid_in("pid1");
    cluster.sandbox.pid_in("pid2");
    std::fs::rename(&program, cluster.sandbox.path("away")).unwrap();
    cluster.sandbox.write("go", "");
    // Only another executor can have found that out, on the card that the first has given back.
    wait_for("the reason", || {
        cluster.allot(&["why", "0"]).stdout.contains("is tried again after a pause: cannot run").then_some(())
    });
    std::fs::rename(cluster.sandbox.path("away"), &program).unwrap();
    cluster.wait_for_tasks("0", "finished", 9);
    cluster.sandbox.write("last", "");
    cluster.allot(&["wait", "0"]).ok();
}

#[test]
fn a_full_disk_costs_output_and_time_but_no_result() {
    if !have(&["unshare", "--version"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let mount = "mkdir disk && mount -t tmpfs -o size=256k none disk";
    if sandbox.run("sh", &["-c", &format!("unshare -rm sh -c '{mount}' && rmdir disk")]).status != 0 {
        return skip_where_not_permitted("a mount namespace");
    }
    let serve = format!("{mount} && exec {ALLOT} local --fake gpu=1 --port 0 --work-dir disk/w");
    let local = sandbox.spawn(&mut sandbox.command("unshare", &["-rm", "sh", "-c", &serve]));
    let master = local.word_after("listening on ");
    let allot = |args: &[&str]| sandbox.run(ALLOT, &[&["--master", &master], args].concat());
    let script = "[ {task} != 1 ] || cat /dev/zero >disk/filler; echo {task} >>ran";
    allot(&["run", "--detach", "--gpus", "1", "--array", "1-300", "sh", "-c", script]).ok();
    // Not `why`: what the first executor frees at its end may be enough for the next to finish the array.
    local.wait_for_stderr("cannot record results");
    std::fs::remove_file(format!("/proc/{}/cwd/disk/filler", local.child.id())).unwrap();
    allot(&["wait", "0"]).ok();
    assert_eq!(std::fs::read_to_string(sandbox.path("ran")).unwrap().lines().count(), 300);
}

//! `allot run -- COMMAND` behaves like `COMMAND`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::cluster::{Cluster, until};
use crate::sandbox::{ALLOT, assert_has, wait_for};

#[test]
fn output_is_live_and_kept_apart_and_the_status_is_the_commands() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let script =
        format!("printf out; echo one >/dev/stderr; echo two >/dev/stderr; {}; printf end; exit 7", until("go"));
    let mut run = cluster.attach(&[], &script);
    run.wait_for_stdout("out");
    run.wait_for_stderr("two");
    cluster.sandbox.write("go", "");
    for ended in [run.finish(), cluster.allot(&["logs", "0"])] {
        assert_eq!((&*ended.stdout, &*ended.stderr), ("outend", "one\ntwo\n"));
    }
    assert_eq!((run.finish().status, cluster.allot(&["wait", "0"]).status), (7, 7));
    cluster.attach(&[], "kill -USR1 $$").finish().says(128 + 10, &["ended by signal 10"]);
}

#[test]
fn arguments_and_variables_arrive_byte_for_byte() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let words: [&[u8]; 8] = [b"a b", b"", b"$HOME;*", b"'\"\\", b"--gpus", b"{task}", b"line\nbreak", b"\xff\xfe"];
    let mut run = cluster.client(&["run", "--", "printf", "%s|"]);
    let ended = cluster.sandbox.spawn(run.args(words.map(OsStr::from_bytes))).finish().ok();
    assert_eq!(ended.bytes, words.map(|word| [word, b"|"].concat()).concat());
    let mut run = cluster.client(&["run", "printenv", "RAW"]);
    assert_eq!(cluster.sandbox.spawn(run.env("RAW", OsStr::from_bytes(b"=\xff"))).finish().ok().bytes, b"=\xff\n");
}

#[test]
fn the_command_gets_the_submitters_environment_less_devices_and_tokens() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let env = |options: &[&str]| {
        let mut run = cluster.client(&[&["run"], options, &["--", "env"]].concat());
        run.env("MINE", "s3cret").env("ALLOT_TOKEN", cluster.own_token("admin")).env("ALLOT_RESOURCE_FPGA", "9");
        cluster
            .sandbox
            .spawn(run.env("CUDA_VISIBLE_DEVICES", "7").env("ROCR_VISIBLE_DEVICES", "7"))
            .finish()
            .ok()
            .stdout
    };
    let none = env(&["--env", "MORE=a=b"]);
    assert_has(
        &none,
        &["MINE=s3cret\n", "MORE=a=b\n", "CUDA_VISIBLE_DEVICES=\n", "ALLOT_TASK_ID=0\n", "ALLOT_APP_ID=app-"],
    );
    assert!(!["ALLOT_TOKEN", "ALLOT_RESOURCE_", "ROCR"].iter().any(|name| none.contains(name)), "{none}");
    let two = env(&["--gpus", "2", "--clean-env"]);
    assert_has(&two, &["CUDA_VISIBLE_DEVICES=0,1\n", "ALLOT_RESOURCE_GPU=0,1\n", "CUDA_DEVICE_ORDER=PCI_BUS_ID\n"]);
    assert!(!two.contains("MINE") && !cluster.json(&["apps"]).to_string().contains("s3cret"));
    cluster.allot(&["run", "--env", "CUDA_VISIBLE_DEVICES=1", "true"]).says(125, &["--gpus"]);
}

#[test]
fn the_command_starts_in_the_submitters_directory_with_its_path_and_umask() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let sandbox = &cluster.sandbox;
    fs::create_dir(sandbox.path("venv")).unwrap();
    sandbox.executable("venv/tool", "#!/bin/sh\npwd; umask\n");
    let script = "umask 027; PATH=$PWD/venv:$PATH; \"$0\" run tool && \"$0\" run --chdir venv ./tool";
    let ended =
        sandbox.spawn(sandbox.command("sh", &["-c", script, ALLOT]).env("ALLOT_MASTER", &cluster.address)).finish();
    assert_eq!(ended.ok().stdout, format!("{0}\n0027\n{0}/venv\n0027\n", sandbox.root.display()));
}

#[test]
fn a_command_that_cannot_start_says_why_and_frees_its_device() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let run = |args: &[&str]| cluster.allot(&[&["run", "--gpus", "1"], args].concat());
    run(&["no-such-program"]).says(125, &["\"no-such-program\" was not found"]);
    run(&["echo hello"]).says(125, &["sh -c"]);
    run(&["--chdir", "/no/such/place", "true"]).says(125, &["/no/such/place", "--chdir"]);
    run(&[&cluster.sandbox.write("plain", "")]).says(125, &["Permission denied"]);
    run(&[&cluster.sandbox.executable("crlf", "#!/bin/sh\r\n")]).says(125, &["CRLF"]);
    run(&["true"]).ok();
}

#[test]
fn bad_requests_are_refused_before_anything_is_submitted() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    for (options, expected) in [
        (&["--gpus", "1.5"][..], "--gpus is \"1.5\"; a share cannot span devices"),
        (&["--gpus", "-1"], "--gpus is \"-1\"; write a whole number"),
        (&["--resource", "fpga"], "write NAME=X"),
        (&["--gpus", "1", "--resource", "gpu=1"], "asked for twice"),
        (&["--cpus", "0"], "--cpus is \"0\""),
        (&["--memory", "4096"], "needs a unit, such as 4096m"),
        (&["--name", &"n".repeat(201)], "limit of 200 bytes"),
        (&["--no-such-flag"], "unexpected argument"),
    ] {
        cluster.attach(options, "true").finish().says(125, &[expected]);
    }
    assert_eq!(cluster.json(&["apps"]), serde_json::json!([]));
}

#[test]
fn input_of_any_size_reaches_an_attached_command_and_a_detached_one_reads_nothing() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let data: Vec<u8> = (0..3_000_000_u32).flat_map(|n| n.wrapping_mul(2_654_435_761).to_le_bytes()).collect();
    let path = cluster.sandbox.write("input", &data);
    let with_input =
        |args: &[&str]| cluster.sandbox.spawn(cluster.client(args).stdin(File::open(&path).unwrap())).finish().ok();
    assert!(with_input(&["run", "cat"]).bytes == data);
    assert_eq!(with_input(&["run", "--", "head", "-c", "8"]).bytes, data[..8]);
    let id = with_input(&["run", "--detach", "--", "wc", "-c"]).stdout;
    assert_eq!(cluster.allot(&["logs", "-f", id.trim_end()]).ok().stdout, "0\n");
}

#[test]
fn input_is_passed_on_as_it_is_typed_and_need_not_end() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let mut client = cluster.client(&["run", "--", "sh", "-c", "read a; echo got $a; read b; echo got $b"]);
    let mut run = cluster.sandbox.spawn(client.stdin(Stdio::piped()));
    let mut stdin = run.child.stdin.take().unwrap();
    for word in ["one", "two"] {
        writeln!(stdin, "{word}").unwrap();
        run.wait_for_stdout(&format!("got {word}"));
    }
    run.finish().ok();
}

#[test]
fn work_goes_on_when_its_client_is_hung_up_and_logs_picks_it_up() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let mut run = cluster.attach(&[], &format!("echo before; {}; echo after", until("go")));
    run.wait_for_stdout("before");
    run.stop(Signal::HUP);
    let mut logs = cluster.spawn(&["logs", "-f", "0"]);
    logs.wait_for_stdout("before");
    cluster.sandbox.write("go", "");
    assert_eq!(logs.finish().ok().stdout, "before\nafter\n");
    assert_eq!(cluster.state("0"), "finished");
}

#[test]
fn a_closed_pipe_ends_the_command_unless_the_whole_session_has_gone() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let ((alone, stdout), (both, shared), (session, apart)) = [(); 3].map(|()| std::io::pipe().unwrap()).into();
    for (id, mut reader, stdout, stderr, expected) in [
        ("0", alone, stdout, Stdio::null(), "killed"),
        ("1", both, shared.try_clone().unwrap(), shared.into(), "killed"),
        ("2", session, apart, Stdio::piped(), "finished"),
    ] {
        let script = format!("while [ ! -e go{id} ]; do echo y; sleep 0.05; done");
        let mut client = cluster.client(&["run", "--", "sh", "-c", &script]);
        let mut child = client.stdout(stdout).stderr(stderr).spawn().unwrap();
        drop(child.stderr.take());
        reader.read_exact(&mut [0]).unwrap();
        drop(reader);
        wait_for("the client to end", || child.try_wait().unwrap());
        cluster.sandbox.write(&format!("go{id}"), "");
        cluster.allot(&["wait", id]);
        assert_eq!(cluster.state(id), expected);
    }
}

#[test]
fn a_reader_that_does_not_read_stalls_neither_the_command_nor_other_readers() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&[], &format!("echo; {}; head -c 30000000 /dev/zero", until("go")));
    let mut stalled = cluster.client(&["logs", "-f", &id]).stdout(Stdio::piped()).spawn().unwrap();
    stalled.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &id]).ok();
    assert_eq!(cluster.allot(&["logs", &id]).ok().bytes.len(), 30_000_001);
    assert_eq!(stalled.wait_with_output().unwrap().stdout.len(), 30_000_000);
}

#[test]
fn a_worker_outgrows_a_low_limit_on_open_files_and_commands_without_limits_of_their_own_get_that_one() {
    let cluster = Cluster::new("");
    let settings = ["--conf=spark.allot.worker.allowRoot=true", "--conf=spark.allot.worker.detect=false"];
    let script = "ulimit -Sn 128; exec \"$0\" \"$@\" --cores 40 --conf=spark.allot.worker.lockDir=locks";
    let mut worker = cluster.sandbox.command("sh", &["-c", script, crate::sandbox::WORKER, &cluster.address]);
    let worker = cluster.sandbox.spawn(worker.args(settings));
    worker.wait_for_stderr("registered as");
    let runs: Vec<_> = (0..40).map(|_| cluster.attach(&["--clean-env"], "ulimit -Sn; exec sleep 1000")).collect();
    runs.iter().for_each(|run| assert_eq!(run.wait_for_stdout("\n"), "128\n"));
}

#[test]
fn output_that_the_worker_cannot_store_is_reported_and_the_command_goes_on() {
    let (cluster, worker) = Cluster::with_gpus(0);
    let limit = Rlimit { current: Some(100_000), maximum: Some(100_000) };
    prlimit(Some(Pid::from_child(&worker.process.child)), Resource::Fsize, limit).unwrap();
    let run = cluster.allot(&["run", "--", "head", "-c", "1000000", "/dev/zero"]);
    run.says(125, &["(exited with status 0) is missing part of its output"]);
    assert_eq!((run.bytes.len(), &*cluster.state("0")), (100_000, "finished"));
    cluster.allot(&["logs", "0"]).says(1, &["missing part of its output"]);
}

/// Kills work that saves its state and exits with 0 on TERM, and checks the status of its client and of `allot wait`.
fn assert_killed_work_gives_143(options: &[&str]) {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let mut run = cluster.attach(options, r#"trap "exit 0" TERM; sleep 60 & echo ready; wait"#);
    let members = if options.contains(&"--gang") { 2 } else { 1 };
    run.wait_for_stdout(&"ready\n".repeat(members));
    cluster.allot(&["kill", "0"]).ok();
    assert_eq!(cluster.state("0"), "killed");
    run.finish().says(143, &["killed"]);
    cluster.allot(&["wait", "0"]).says(143, &["killed"]);
}

#[test]
fn a_killed_command_that_exits_with_0_gives_143() {
    assert_killed_work_gives_143(&[]);
}

#[test]
fn a_killed_gang_whose_members_exit_with_0_gives_143() {
    assert_killed_work_gives_143(&["--gang", "2"]);
}

#[test]
fn a_killed_array_whose_task_exits_with_0_gives_143() {
    assert_killed_work_gives_143(&["--array", "1-1"]);
}

/// Loses the worker of work that waits for it, and checks that its client passes on what `allot why` says.
fn assert_client_tells_of_a_lost_worker(options: &[&str]) {
    let cluster = Cluster::new("spark.worker.timeout 2s");
    let mut worker = cluster.worker("w", 0, "");
    let options = [options, &["--on-worker-lost", "wait"]].concat();
    let run = cluster.attach(&options, &format!("echo started; {}", until("never")));
    run.wait_for_stdout("started");
    worker.process.stop(Signal::KILL);
    let said = run.wait_for_stderr(&format!("lost contact with worker {}\n", worker.id));
    assert_has(&said, &[&cluster.allot(&["why", "0"]).ok().stdout]);
}

#[test]
fn the_client_of_a_command_says_that_its_worker_is_lost() {
    assert_client_tells_of_a_lost_worker(&[]);
}

#[test]
fn the_client_of_a_gang_says_that_its_worker_is_lost() {
    assert_client_tells_of_a_lost_worker(&["--gang", "2"]);
}

#[test]
fn the_client_of_an_array_says_that_its_worker_is_lost() {
    assert_client_tells_of_a_lost_worker(&["--array", "1-1"]);
}

#[test]
fn input_is_sent_again_when_a_worker_hands_the_command_back() {
    let (cluster, first) = Cluster::with_gpus(0);
    // Without this folder the worker can start no executor.
    fs::remove_dir(cluster.sandbox.path("w/live")).unwrap();
    let input: String = (0..500_000).map(|number| format!("{number}\n")).collect();
    let file = File::open(cluster.sandbox.write("input", &input)).unwrap();
    let mut run = cluster.sandbox.spawn(cluster.client(&["run", "cat"]).stdin(file));
    run.wait_for_stderr("is waiting");
    let second = cluster.worker("second", 0, "");
    let ended = run.finish();
    ended.says(0, &[&format!("{} handed it back before it started, so it starts again on {}", first.id, second.id)]);
    assert!(ended.stdout == input, "{} of {} bytes", ended.stdout.len(), input.len());
}

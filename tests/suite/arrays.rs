//! Arrays: what each task gets, how executors grow and shrink, and what the user sees.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use allot_client::parse_time_limit;
use serde_json::json;

use crate::cluster::{Cluster, until};
use crate::sandbox::{ALLOT, Sandbox, assert_has, have, is_alive, wait_for};

pub(crate) fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn each_task_runs_once_with_its_number_and_its_own_share() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let script = "echo {task} $ALLOT_TASK_ID {other} ${ALLOT_ENTRY-none}; cat";
    let ended = cluster.attach(&["--array", "7,1-2,10-20:5"], script).finish().ok();
    assert_eq!(sorted(&ended.stdout), [1, 10, 15, 2, 20, 7].map(|task| format!("{task} {task} {{other}} none")));

    let ended = cluster.allot(&["run", "--gpus", "0.5", "--array", "1-4", "--tag", "printenv", "ALLOT_RESOURCES"]).ok();
    let line = |task, card| format!(r#"[{task}] {{"gpu":{{"addresses":["{card}"],"share":0.5}}}}"#);
    assert_eq!(sorted(&ended.stdout), [line(1, 0), line(2, 0), line(3, 1), line(4, 1)]);
    let shown = cluster.json(&["show", "1"]);
    assert_eq!((&shown["state"], &shown["tasks"]["finished"]), (&json!("finished"), &json!(4)));
}

#[test]
fn entries_are_plain_text_in_arguments_and_file_names() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let file = cluster.sandbox.write("list", b"\xef\xbb\xbfa b\r\n\r\n$(touch x); {task}\r\nsub/\xff");
    let args = ["run", "--each-line", &file, "--output", "out/{entry}.log", "printf", "%s|", "{task}", "<{entry}>"];
    assert_eq!(cluster.allot(&args).ok().stdout, "");
    let read = |name: &[u8]| {
        let name: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(name);
        std::fs::read(cluster.sandbox.root.join("out").join(name)).unwrap()
    };
    assert_eq!(read(b"a b.log"), b"1|<a b>|");
    assert_eq!(read(b"$(touch x); {task}.log"), b"3|<$(touch x); {task}>|");
    assert_eq!(read(b"sub/\xff.log"), b"4|<sub/\xff>|");

    let mut picked = cluster.client(&["run", "--each-line", "-", "--array", "2-3", "printenv", "ALLOT_ENTRY"]);
    let ended = cluster.sandbox.spawn(picked.stdin(std::fs::File::open(&file).unwrap())).finish().ok();
    assert_eq!(ended.stdout, "$(touch x); {task}\n");
}

#[test]
fn an_output_file_has_both_streams_in_the_order_in_which_they_were_written() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let script = "echo 1; echo 2 >&2; echo 3; echo 4 >/dev/stderr; echo 5";
    cluster.attach(&["--array", "1-20", "--output", "out/{task}"], script).finish().ok();
    for task in 1..=20 {
        assert_eq!(std::fs::read_to_string(cluster.sandbox.path(&format!("out/{task}"))).unwrap(), "1\n2\n3\n4\n5\n");
    }
    cluster.allot(&["logs", "0"]).says(0, &["goes to out/{task}"]);
}

#[test]
fn bad_arrays_are_refused_before_anything_is_submitted() {
    let sandbox = Sandbox::new();
    for (name, text) in [("two", "a\n../b\n"), ("same", "a\n./a\n"), ("empty", "\n \n"), ("nul", "a\0b\n")] {
        sandbox.write(name, text);
    }
    sandbox.write("cr", "a\rb\r");
    sandbox.write("utf16", b"\xff\xfea\0\n\0");
    for (args, words) in [
        ("--array 5-1", "ends before it begins"),
        ("--array 1..5", "is not a task number"),
        ("--array 1-5%0", "above 0 after %"),
        ("--array 1-5 --output all.log", "put {task} in its path"),
        ("--array 1-5 --output {entry}", "there are no lines"),
        ("--each-line missing", "cannot read missing"),
        ("--each-line empty", "has no lines"),
        ("--each-line nul", "line 1 has a NUL byte"),
        ("--each-line cr", "cr: line 1 has a carriage return in it; end lines with LF or CRLF"),
        ("--each-line utf16", "save them as UTF-8"),
        ("--each-line two --array 1-3", "there is no line 3"),
        ("--each-line two --output out/{entry}", "could lead out of the output folder"),
        ("--each-line same --output out/{entry}", "line 2 would share the output file"),
        ("--array 1-5 --output -", "leave it out to see the output"),
        ("--array 1-5 --time-limit 0", "at least 1ms"),
        ("--array 1-5 --cpus 4 --conf spark.executor.cores=2", "a task needs 4 cores, but the executor has 2"),
        ("--array 1-5 --conf spark.executor.instances=0", "the limit on executors is 0"),
        ("--stop-after 1", "is for several tasks"),
    ] {
        let args: Vec<_> = ["run"].into_iter().chain(args.split(' ')).chain(["--local", "true"]).collect();
        sandbox.run(ALLOT, &args).says(125, &[words]);
    }
}

#[test]
fn an_array_grows_onto_a_new_worker_and_its_last_task_holds_only_its_own_share() {
    let (cluster, first) = Cluster::with_gpus(2);
    let script = format!("if [ {{task}} = 6 ]; then {}; else {}; fi", until("last"), until("go"));
    let id = cluster.detach(&["--gpus", "0.25", "--array", "1-14"], &script);
    cluster.wait_for_tasks(&id, "running", 8);
    assert_has(
        &cluster.allot(&["why", &id]).ok().stdout,
        &["8 running, 6 waiting", "more tasks are waiting for 0.25 gpu"],
    );

    // The first executor has been granted some of the rest ahead, and has to give them up.
    let second = cluster.worker("second", 2, "");
    cluster.wait_for_tasks(&id, "running", 14);
    cluster.wait_for_cards(&[1.0, 0.5, 1.0, 1.0]);
    assert_has(&cluster.allot(&["show", &id]).ok().stdout, &[&format!("running on {}, with gpu 1 (0.25)", second.id)]);

    cluster.sandbox.write("go", "");
    cluster.wait_for_cards(&[0.0, 0.0, 0.0, 0.25]);
    let running = json!([{"stage": "", "task": 6, "worker": first.id, "executor": 0, "resources": {"gpu": ["1"]}, "shares": {"gpu": 0.25}}]);
    assert_eq!(cluster.json(&["show", &id])["running"], running);
    assert_eq!(cluster.json(&["status"])["cores"]["used"], 1);
    // What was given back is free on the worker too.
    cluster.allot(&["run", "--gpus", "1", "--array", "1-3", "true"]).ok();
    cluster.sandbox.write("last", "");
    cluster.allot(&["wait", &id]).ok();
    cluster.wait_for_cards(&[0.0; 4]);
}

#[test]
fn limits_and_executor_settings_are_honoured() {
    let (cluster, _worker) = Cluster::with_gpus(4);
    let limited = cluster.detach(&["--array", "1-50%3", "--cpus", "0.5"], &until("go"));
    let conf = ["executor.cores=3", "executor.resource.gpu.amount=1", "executor.memory=1g", "executor.instances=2"];
    let conf = conf.map(|it| format!("--conf=spark.{it}"));
    let args = [&["--detach", "--array", "1-50", "--gpus", "0.25"], &conf.each_ref().map(String::as_str)[..]].concat();
    let fixed = cluster.attach(&args, &until("go")).finish();
    fixed.says(0, &["3 cores allow 3 tasks, but the GPU could hold 4"]);
    let fixed = fixed.stdout.trim();
    for (id, running, executors, why) in
        [(&*limited, 3, vec![(2, 0)], "3 tasks"), (fixed, 6, vec![(3, 1024); 2], "2 executors")]
    {
        cluster.wait_for_tasks(id, "running", running);
        let shown = cluster.json(&["show", id]);
        let sizes = shown["executors"].as_array().unwrap().iter().map(|it| json!([it["cores"], it["memory_mib"]]));
        assert_eq!(json!(sizes.collect::<Vec<_>>()), json!(executors));
        assert_has(&cluster.allot(&["why", id]).ok().stdout, &[&format!("under the limit of {why} at a time")]);
    }
    cluster.wait_for_cards(&[1.0, 1.0, 0.0, 0.0]);
    cluster.sandbox.write("go", "");
    for id in [&*limited, fixed] {
        cluster.allot(&["wait", id]).ok();
    }
}

#[test]
fn mixed_shares_of_several_applications_fill_cards_and_never_overfill_them() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    // Appends are atomic, so the file has the order of events. A task's lines lie within the time that it held its share.
    let script = |percent| {
        let record = |sign| format!("echo $CUDA_VISIBLE_DEVICES {sign}{percent} >>records");
        format!("{}; {}; sleep 0.0$(({{task}} % 5)); {}", record("+"), until("go"), record("-"))
    };
    let submit = |percent: i32, tasks| {
        cluster.detach(&["--gpus", &format!("{percent}/100"), "--array", tasks], &script(percent))
    };
    let ids = [
        submit(60, "1-12%2"),
        submit(30, "1-20%1"),
        submit(25, "1-30%1"),
        submit(5, "1-80"),
        submit(50, "1-9"),
        submit(100, "1-4"),
    ];
    let replay = || {
        let (mut used, mut most) = (BTreeMap::<String, i32>::new(), 0);
        let records = std::fs::read_to_string(cluster.sandbox.path("records")).unwrap_or_default();
        for (card, change) in records.lines().filter_map(|line| line.split_once(' ')) {
            let used = used.entry(card.into()).or_default();
            *used += change.parse::<i32>().unwrap();
            most = most.max(*used);
        }
        (used.into_values().collect::<Vec<_>>(), most, records.lines().count())
    };
    wait_for("both cards to be full", || (replay().0 == [100, 100]).then_some(()));
    cluster.sandbox.write("go", "");
    ids.iter().for_each(|id| drop(cluster.allot(&["wait", id]).ok()));
    assert_eq!(replay(), (vec![0, 0], 100, 2 * (12 + 20 + 30 + 80 + 9 + 4)));
}

#[test]
fn a_share_fits_one_address_and_not_a_workers_total() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let holder = cluster.detach(&["--gpus", "0.6", "--array", "1-2"], &until("go"));
    let waiting = cluster.detach(&["--gpus", "0.6", "--array", "1-2"], "true");
    assert_has(
        &cluster.allot(&["why", &waiting]).ok().stdout,
        &["needs 0.6 of one gpu, and none has more than 0.4", &holder],
    );
    cluster.allot(&["run", "--gpus", "0.4", "--array", "1-4", "true"]).ok();
    assert_eq!(cluster.state(&waiting), "waiting");
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &waiting]).ok();
}

#[test]
fn a_slot_is_reused_only_when_its_last_tasks_leftovers_are_gone() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 1, "spark.allot.worker.killGrace=100ms");
    let leftover = "(trap '' TERM; exec setsid env -i sleep 600 >/dev/null 2>&1) & echo $! >pid{task}";
    let script = format!("if [ {{task}} = 2 ] && kill -0 $(cat pid1); then exit 1; fi; {leftover}");
    cluster.attach(&["--gpus", "1", "--array", "1-2"], &script).finish().ok();
    assert!(!is_alive(cluster.sandbox.pid_in("pid2")));
}

#[test]
fn lines_stay_whole_and_one_tasks_output_is_exact() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    // Each is in the middle of a line when the other writes.
    let script = format!(
        "printf 'a{{task}}'; touch in{{task}}; {}; {}; head -c 200000 /dev/zero | tr '\\0' x; printf 'b\\nend'; printf e >&2",
        until("in1"),
        until("in2")
    );
    let ended = cluster.attach(&["--array", "1-2", "--tag"], &script).finish().ok();
    let line = |task| format!("a{task}{}b", "x".repeat(200_000));
    let expected = [format!("[1] {}", line(1)), "[1] end".into(), format!("[2] {}", line(2)), "[2] end".into()];
    assert_eq!(sorted(&ended.stdout), expected);
    assert_eq!(sorted(&ended.stderr), ["[1] e", "[2] e"]);
    let one = cluster.allot(&["logs", "0", "--task", "2"]).ok();
    assert_eq!((one.stdout, &*one.stderr), (line(2) + "\nend", "e"));
    assert_eq!(sorted(&cluster.allot(&["logs", "0", "--tag"]).ok().stdout), expected);
    cluster.allot(&["logs", "0", "--task", "3"]).says(0, &["no output of task 3"]);
}

#[test]
fn many_tasks_share_one_file_and_a_reader_that_does_not_read_stalls_nothing() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let mut command = cluster.client(&["run", "--array", "1-600", "seq", "-f", "{task} %0100g", "300"]);
    let mut run = command.stdout(Stdio::piped()).spawn().unwrap();
    wait_for("the submission", || cluster.json(&["apps"]).get(0).cloned());
    cluster.allot(&["wait", "0"]).ok();
    let folders =
        ["live", "ended"].iter().flat_map(|it| std::fs::read_dir(cluster.sandbox.root.join("w").join(it)).unwrap());
    assert_eq!(folders.count(), 1);
    let mut output = String::new();
    run.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert!(run.wait().unwrap().success());
    let mut lines = sorted(&output);
    lines.dedup();
    assert_eq!((lines.len(), output.lines().count()), (600 * 300, 600 * 300));
}

#[test]
fn a_terminal_gets_a_bar_with_the_rate_and_the_time_left() {
    if !have(&["script", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&["--array", "1-4"], &until("go{task}"));
    let mut command =
        cluster.sandbox.command("script", &["-qefc", &format!("stty cols 100; {ALLOT} wait {id}"), "/dev/null"]);
    let mut terminal = cluster.sandbox.spawn(command.env("ALLOT_MASTER", &cluster.address).env("TERM", "xterm"));
    terminal.wait_for_stdout("0/4  4 running");
    cluster.sandbox.write("go1", "");
    assert_has(&terminal.wait_for_stdout(" left, 3 running"), &["[=====>              ] 1/4"]);
    for task in 2..=4 {
        cluster.sandbox.write(&format!("go{task}"), "");
    }
    assert_has(&terminal.finish().ok().stdout, &["4 of 4 tasks finished"]);
}

#[test]
fn a_time_limit_is_read_in_every_form() {
    for (text, seconds) in [
        ("90", 90),
        (" 90 s ", 90),
        ("90000ms", 90),
        ("90000000us", 90),
        ("5m", 300),
        ("5M", 300),
        ("5MIN", 300),
        ("1.5h", 5400),
        ("1h 30m", 5400),
        ("1h30m", 5400),
        ("01:30:00", 5400),
        ("2d", 172_800),
        ("3650d", 315_360_000),
    ] {
        assert_eq!(parse_time_limit(text, &mut Vec::new()), Ok(Duration::from_secs(seconds)), "{text}");
    }
}

#[test]
fn a_time_limit_that_is_unclear_or_out_of_range_is_refused() {
    for (text, words) in [
        ("1 30m", "such as 90s"),
        ("1.5", "such as 90s"),
        ("-5s", "such as 90s"),
        ("01:30", "such as 90s"),
        ("18446744073709551615s 1000ms", "such as 90s"),
        ("0s", "at least 1ms"),
        ("3651d", "the most is 3650d"),
    ] {
        assert_has(&parse_time_limit(text, &mut Vec::new()).unwrap_err(), &[words]);
    }
}

#[test]
fn the_time_limit_that_show_prints_can_be_given_again() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let first = cluster.detach(&["--array", "1-1", "--time-limit", "1000.5h"], "true");
    let shown = cluster.allot(&["show", &first]).ok().stdout;
    let limit = shown.lines().find_map(|line| line.strip_prefix("time limit")).unwrap().trim();
    let second = cluster.detach(&["--array", "1-1", "--time-limit", limit], "true");
    assert_eq!(cluster.json(&["show", &second])["stages"][0]["time_limit_ms"], 3_601_800_000u64);
}

#[test]
fn what_is_left_of_a_stepped_range_is_given_as_one() {
    let cluster = Cluster::new("");
    let id = crate::history::submit_and_kill(&cluster, &["--array", "0-1999998:2"]);
    assert_eq!(cluster.json(&["show", &id])["stages"][0]["unfinished_tasks"], "0-1999998:2");
}

#[test]
fn a_time_limit_may_be_written_as_on_a_clock() {
    let cluster = Cluster::new("");
    let id = crate::history::submit_and_kill(&cluster, &["--array", "1-1", "--time-limit", "01:30:00"]);
    assert_eq!(cluster.json(&["show", &id])["stages"][0]["time_limit_ms"], 5_400_000);
    cluster.allot(&["run", "--time-limit", "01:30", "true"]).says(125, &["HH:MM:SS"]);
}

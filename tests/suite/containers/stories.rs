//! What holds under every runtime.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::json;

use super::site::{Runtime, Site, UID};
use crate::cgroups::{cgroup_of, cgroups_of, executor_cgroup};
use crate::changing::KINDS;
use crate::sandbox::{assert_has, is_alive, wait_for};

pub(super) fn every_kind_of_work_runs_in_the_image_with_its_variables_and_its_status(site: Site) {
    let script = r#"echo $(cat /etc/marker) $FROM_IMAGE $NVIDIA_VISIBLE_DEVICES "$TEXT" $((ALLOT_PORT_A - {port.a})) ${PATH%%:*}"#;
    for (kind, processes) in KINDS {
        let told = site
            .run(
                &[
                    kind,
                    &[
                        "--port",
                        "a",
                        "--env",
                        "TEXT=a,'b' $(c)",
                        "--env",
                        "BASH_FUNC_m%%=() { :; }",
                        "--env",
                        "a.b=1",
                        "--env",
                        "UID=7",
                        "--env",
                        "ODD=\\\"`\n\\",
                    ],
                ]
                .concat(),
                script,
            )
            .ok()
            .stdout;
        assert_eq!(told, "in the image yes void a,'b' $(c) 0 /bin\n".repeat(processes));
    }
    site.run(&[], "echo complaint >&2; exit 7").says(7, &["complaint"]);
}

pub(super) fn it_runs_as_its_user_in_its_executors_cgroup_with_the_machines_network_and_shared_memory(site: Site) {
    let id = site.detach(&[], "echo >/dev/shm/shared; echo >$HOME/cache && echo $$ >pid; exec sleep 600");
    let pid = site.cluster.sandbox.pid_in("project/pid");
    let owner = fs::metadata(site.cluster.sandbox.path("project/pid")).unwrap().uid();
    assert_eq!(owner, if site.runtime == Runtime::RootlessPodman { UID } else { 0 });
    assert_eq!(fs::read_link(format!("/proc/{pid}/ns/net")).unwrap(), fs::read_link("/proc/self/ns/net").unwrap());
    assert!(fs::exists(site.on_machine("/dev/shm/shared")).unwrap());
    let worker = site.worker.as_ref().unwrap().process.child.id() as i32;
    for (hierarchy, cgroup) in cgroups_of(pid) {
        assert!(cgroup.starts_with(&cgroups_of(worker)[&hierarchy]), "{cgroup:?}");
    }
    assert_eq!(executor_cgroup(pid).is_some(), cgroup_of(worker).is_some(), "{:?}", cgroup_of(pid));
    site.cluster.allot(&["kill", &id]).ok();
}

pub(super) fn it_sees_its_snapshot_and_its_mounts_and_no_more(site: Site) {
    site.cluster.project(&[("code", "sent\n"), ("odd, \"name\"/data", "mounted\n")]);
    let script = "cat code /input/data >result; touch /input/x 2>/dev/null || echo read-only >>/app/result; test ! -e /usr/bin/env";
    site.run(&["--snapshot", "--mount", "odd, \"name\":/input:ro", "--mount", ".:/app"], script).ok();
    site.cluster.allot(&["cp", "0:result", "."]).ok();
    assert_eq!(fs::read_to_string(site.cluster.sandbox.path("result")).unwrap(), "sent\nmounted\nread-only\n");
}

pub(super) fn a_stop_signals_the_work_once_and_ends_all_that_it_has_started(site: Site) {
    let script = "trap 'echo TERM >>got' TERM; trap 'echo USR1 >>got' USR1
                  (trap '' TERM; exec setsid sleep 600) & echo $! >child; while :; do sleep 0.05; done";
    let id = site.detach(&["--grace", "1s", "--gpus", "1"], script);
    let child = site.cluster.sandbox.pid_in("project/child");
    site.cluster.allot(&["signal", &id, "USR1"]).ok();
    site.cluster.lines_in("project/got", 1);
    site.cluster.allot(&["kill", &id]).ok();
    assert!(!is_alive(child));
    assert_eq!(site.cluster.lines_in("project/got", 2), ["TERM", "USR1"]);
    site.run(&["--time-limit", "1s"], "sleep 600").says(143, &["time limit"]);
    let left = site.run(&[], "setsid sleep 600 & echo $!").ok().stdout;
    assert!(!is_alive(left.trim().parse().unwrap()));
}

pub(super) fn it_outlasts_both_daemons_and_can_be_entered(mut site: Site) {
    let id = site.detach(&["--gpus", "1"], "echo $$ >pid; until [ -e go ]; do sleep 0.05; done; echo done");
    site.cluster.sandbox.pid_in("project/pid");
    // Another container of the same account comes and goes meanwhile.
    site.run(&[], "true").ok();
    site.worker.as_mut().unwrap().process.stop(Signal::KILL);
    site.cluster.crash_and_restart_master();
    site.start_worker("");
    let beside =
        site.cluster.allot(&["exec", &id, "sh", "-c", "cat /etc/marker; echo $CUDA_VISIBLE_DEVICES; touch go"]);
    assert_eq!(beside.stdout, "in the image\n0\n", "{}", beside.stderr);
    assert_eq!(site.cluster.allot(&["logs", "-f", &id]).ok().stdout, "done\n");
}

pub(super) fn input_and_a_terminal_pass_through(site: Site) {
    let with_input = |args: &[&str]| {
        let input = fs::File::open(site.cluster.sandbox.write("input", "typed\n")).unwrap();
        let mut client = site.cluster.client(args);
        site.cluster
            .sandbox
            .spawn(client.current_dir(site.cluster.sandbox.path("project")).stdin(input))
            .finish()
            .ok()
            .stdout
    };
    assert_eq!(with_input(&site.args(&[], "cat")), "typed\n");
    let script = "read word; test -t 0 && echo $word at a terminal";
    assert_has(&with_input(&site.args(&["--pty"], script)), &["typed at a terminal"]);
    let id = site.detach(&[], "echo $$ >pid; sleep 600");
    site.cluster.sandbox.pid_in("project/pid");
    assert_has(&with_input(&["exec", &id, "--pty", "sh", "-c", script]), &["typed at a terminal"]);
}

pub(super) fn pulling_is_shown_and_does_not_count_as_running(site: Site) {
    let slow = site.cluster.sandbox.write("slow", "");
    let ids = [&[][..], &["--array", "1"], &[]]
        .map(|kind| site.detach(&[kind, &["--time-limit", "1h"]].concat(), "sleep 600"));
    for id in &ids {
        let app = wait_for("the pull", || {
            Some(site.cluster.json(&["show", id])).filter(|it| it["preparing"] == "pulling the image")
        });
        assert_eq!([&app["tasks"]["running"], &app["executors"][0]["state"]], [&json!(0), &json!("launching")]);
    }
    assert_eq!(site.cluster.allot(&["ps"]).ok().stdout.matches("preparing").count(), 3);
    site.cluster.allot(&["kill", &ids[2]]).ok();
    let pulled_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    fs::remove_file(slow).unwrap();
    for id in &ids[..2] {
        site.cluster.wait_for_tasks(id, "running", 1);
    }
    let deadline = site.cluster.json(&["ps"])[0]["deadline_unix_ms"].as_u64();
    assert!(deadline >= Some(pulled_ms + 3_600_000), "{deadline:?}");
}

pub(super) fn an_image_that_cannot_be_had_fails_with_the_runtimes_words(mut site: Site) {
    site.image = "docker-archive:/absent.tar".into();
    site.run(&[], "true").says(125, &["cannot get its image", "absent.tar"]);
    site.run(&["--array", "1-2"], "true").says(125, &["cannot get its image"]);
}

pub(super) fn no_secret_is_on_a_command_line(site: Site) {
    let names = ["STORAGE_KEY", "LD_API_KEY", "CONTAINER_PASSWORD", "https_proxy"];
    let variables = names.map(|name| format!("--env={name}=hidden-{}", std::process::id()));
    let script = "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' >commands; env | grep -c =hidden-";
    let id = site.detach(&[&["--hold"], &variables.each_ref().map(String::as_str)[..]].concat(), script);
    site.cluster.allot(&["release", &id]).ok();
    site.cluster.allot(&["wait", &id]).ok();
    assert_eq!(site.cluster.allot(&["logs", &id]).ok().stdout, "4\n");
    let commands = fs::read(site.cluster.sandbox.path("project/commands")).unwrap();
    let commands = String::from_utf8_lossy(&commands);
    assert!(commands.contains("allot-executor") && !commands.contains(&variables[0]["--env=".len()..]));
}

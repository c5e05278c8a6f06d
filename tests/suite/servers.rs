//! Ports, restarts, health checks and `allot forward`.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::Signal;
use serde_json::json;

use crate::changing::KINDS;
use crate::cluster::{Cluster, Worker};
use crate::sandbox::{Process, assert_has, repository, wait_for};

impl Cluster {
    /// A master knows nothing of another's grants, so tests that run side by side could otherwise get the same port.
    fn with_own_ports(gpus: u32) -> (Self, Worker) {
        static NEXT: AtomicU16 = AtomicU16::new(18_000);
        let first = NEXT.fetch_add(50, Ordering::Relaxed);
        let cluster = Self::new(&format!("spark.allot.master.ports {first}-{}", first + 49));
        let worker = cluster.worker("w", gpus, "");
        (cluster, worker)
    }

    fn serve(&self, options: &[&str]) -> String {
        let server = repository().join("tests/servers/server.py");
        self.detach(&[options, &["--port", "web"]].concat(), &format!("exec python3 {}", server.display()))
    }

    /// Also returns where it listens.
    fn forward(&self, args: &[&str]) -> (Process, String) {
        let process = self.spawn(&[&["forward"], args].concat());
        let address = process.wait_for_stdout("\n").trim().into();
        (process, address)
    }

    #[track_caller]
    fn wait_until_ready(&self, id: &str, attempts: usize) -> serde_json::Value {
        let is_ready =
            |app: &serde_json::Value| app["ready"] == true && app["attempts"].as_array().unwrap().len() == attempts;
        wait_for("the server to be ready", || Some(self.json(&["show", id])).filter(is_ready))
    }
}

/// Sends the request, closes that direction, and returns the body of the response.
fn exchange(address: &str, request: &[u8]) -> Vec<u8> {
    let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), Vec::new());
    socket.write_all(request).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    socket.read_to_end(&mut response).unwrap();
    response.split_off(response.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4)
}

fn get(address: &str) -> String {
    String::from_utf8(exchange(address, b"GET / HTTP/1.0\r\n\r\n")).unwrap()
}

#[test]
fn every_process_of_every_kind_of_work_has_ports_of_its_own_across_a_restart_of_the_master() {
    let (mut cluster, _worker) = Cluster::with_gpus(0);
    let script = "echo {port.a} $ALLOT_PORT_A $BY_NAME $ALLOT_PORT_B_2 >>ports; sleep 600";
    let mut count = 0;
    for (kind, processes) in KINDS {
        cluster.detach(&[kind, &["--port", "a", "--port", "b-2", "--env", "BY_NAME={port.a}"]].concat(), script);
        count += processes;
        cluster.lines_in("ports", count);
        cluster.crash_and_restart_master();
    }
    let mut ports = BTreeSet::new();
    for line in cluster.lines_in("ports", count) {
        let numbers: Vec<u16> = line.split(' ').map(|word| word.parse().unwrap()).collect();
        assert_eq!(numbers[..3], [numbers[0]; 3]);
        ports.extend(numbers);
    }
    assert_eq!(ports.len(), 2 * count);
}

#[test]
fn work_waits_for_a_port_when_all_are_granted() {
    let cluster = Cluster::new("spark.allot.master.ports 19000-19000");
    let _worker = cluster.worker("w", 0, "");
    let first = cluster.detach(&["--port", "a"], "sleep 600");
    cluster.wait_for_tasks(&first, "running", 1);
    assert_eq!(cluster.json(&["show", &first])["ports"], json!({"a": {"host": "w", "port": 19000}}));
    let mut second = cluster.attach(&["--port", "a"], "echo {port.a}");
    wait_for("a refusal", || cluster.allot(&["why", "1"]).stdout.contains("could not start").then_some(()));
    cluster.allot(&["kill", &first]).ok();
    assert_eq!(second.finish().ok().stdout, "19000\n");
}

#[test]
fn bad_options_for_a_server_are_refused_with_the_way_out() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    for (options, words) in [
        (&["--port", "8888"][..], "give it a name"),
        (&["--port", "a b"], "cannot name a port"),
        (&["--port", "a-b", "--port", "A_B"], "ALLOT_PORT_A_B"),
        (&["--health", "/"], "needs a port"),
        (&["--port", "a", "--health", "http://a/"], "the path of a URL"),
        (&["--restart", "--array", "1-2"], "--retries"),
    ] {
        cluster.attach(options, "true").finish().says(125, &[words]);
    }
}

#[test]
fn a_server_that_exits_with_0_starts_again_after_growing_pauses() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&["--restart"], "echo $ALLOT_ATTEMPT >>starts");
    assert_eq!(cluster.lines_in("starts", 4)[..4], ["1", "2", "3", "4"]);
    cluster.allot(&["kill", &id]).ok();
    let app = cluster.json(&["show", &id]);
    let time = |attempt: usize, key: &str| app["attempts"][attempt][key].as_u64().unwrap();
    assert!(time(3, "started_unix_ms") - time(2, "ended_unix_ms") >= 990, "{app}");
}

#[test]
fn a_mistyped_server_fails() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.allot(&["run", "--restart", "no-such-server"]).says(125, &["was not found"]);
}

#[test]
fn a_server_keeps_its_latest_attempts_and_all_of_its_usage() {
    let (mut cluster, _worker) = Cluster::with_gpus(1);
    let id = cluster.detach(&["--restart", "--gpus", "1"], "echo $ALLOT_ATTEMPT | tee -a starts; exec sleep 600");
    for attempt in 1..25 {
        cluster.lines_in("starts", attempt);
        cluster.allot(&["requeue", &id]).ok();
        if attempt == 22 {
            cluster.crash_and_restart_master();
        }
    }
    cluster.lines_in("starts", 25);
    cluster.allot(&["kill", &id]).ok();
    cluster.crash_and_restart_master();
    let app = cluster.json(&["show", &id]);
    let attempts = app["attempts"].as_array().unwrap();
    assert_eq!((attempts.len(), &attempts[0]["number"], &attempts[19]["executors"]), (20, &json!(6), &json!([24])));
    assert_eq!(cluster.allot(&["logs", &id, "--attempt", "7"]).ok().stdout, "7\n");
    let time = |attempt: &serde_json::Value, key: &str| attempt[key].as_f64().unwrap();
    let on_record: f64 = attempts.iter().map(|it| time(it, "ended_unix_ms") - time(it, "started_unix_ms")).sum();
    assert!(app["usage"]["reserved"]["device_ms"]["gpu"].as_f64().unwrap() > on_record + 1., "{app}");
}

#[test]
fn a_server_is_not_ready_and_not_restarted_before_its_first_success() {
    let (cluster, _worker) = Cluster::with_own_ports(0);
    let loading = cluster.sandbox.write("loading", "");
    let id = cluster.serve(&["--health", "/", "--health-timeout", "1s"]);
    wait_for("checks for longer than the timeout", || {
        (cluster.allot(&["logs", &id]).stderr.matches(" 503 ").count() > 4).then_some(())
    });
    assert_eq!(cluster.json(&["show", &id])["ready"], false);
    std::fs::remove_file(loading).unwrap();
    cluster.wait_until_ready(&id, 1);
}

#[test]
fn a_server_that_hangs_is_restarted() {
    for kind in [&[][..], &["--gang", "2"]] {
        let (cluster, _worker) = Cluster::with_own_ports(0);
        let id = cluster.serve(&[kind, &["--health", "/", "--health-timeout", "3s"]].concat());
        cluster.wait_until_ready(&id, 1);
        cluster.sandbox.write("hang-1", "");
        assert_eq!(cluster.wait_until_ready(&id, 2)["attempts"][0]["cause"], "unhealthy");
    }
}

#[test]
fn readiness_is_known_again_after_both_daemons_have_restarted() {
    let (mut cluster, mut worker) = Cluster::with_own_ports(0);
    let id = cluster.serve(&["--health", "/"]);
    cluster.wait_until_ready(&id, 1);
    worker.process.stop(Signal::KILL);
    cluster.crash_and_restart_master();
    let _worker = cluster.worker("w", 0, "");
    cluster.wait_until_ready(&id, 1);
}

#[test]
fn forward_carries_much_data_both_ways_and_a_half_close() {
    let (cluster, _worker) = Cluster::with_own_ports(0);
    let (_forward, address) = cluster.forward(&[&cluster.serve(&[])]);
    let body: Vec<u8> = (0..5_000_000_u32).map(|number| (number % 251) as u8).collect();
    assert!(exchange(&address, &[b"POST / HTTP/1.0\r\n\r\n", &body[..]].concat()) == body);
}

#[test]
fn forward_follows_a_server_to_another_worker_and_outlasts_the_master() {
    let (mut cluster, first) = Cluster::with_own_ports(0);
    let id = cluster.serve(&["--restart", "--health", "/"]);
    let (mut forward, address) = cluster.forward(&[&id, "web"]);
    assert_eq!(get(&address), "attempt 1 task 0");
    let _second = cluster.worker("v", 0, "");
    cluster.allot(&["cordon", &first.id]).ok();
    cluster.allot(&["signal", &id, "KILL"]).ok();
    assert_eq!(cluster.wait_until_ready(&id, 2)["ports"]["web"]["host"], "v");
    cluster.crash_and_restart_master();
    assert_eq!(get(&address), "attempt 2 task 0");
    cluster.allot(&["kill", &id]).ok();
    forward.finish().says(0, &["has ended"]);
}

#[test]
fn forward_reaches_a_chosen_task_or_rank() {
    let (cluster, _worker) = Cluster::with_own_ports(0);
    for kind in [["--gang", "2"], ["--array", "0-1"]] {
        let (_forward, address) = cluster.forward(&[&cluster.serve(&kind), "--task", "1"]);
        assert_eq!(get(&address), "attempt 1 task 1");
    }
}

#[test]
fn a_stage_of_a_job_file_is_a_server() {
    let (cluster, _worker) = Cluster::with_own_ports(0);
    let server = repository().join("tests/servers/server.py");
    let stage = format!("[[stage]]\nname = 's'\ncommand = ['python3', {server:?}]\nport = 'web'\nrestart = true");
    let id = cluster.allot(&["submit", "--detach", &cluster.sandbox.write("job.toml", stage)]).ok().stdout;
    let (_forward, address) = cluster.forward(&[id.trim()]);
    assert_eq!(get(&address), "attempt 1 task 0");
    cluster.allot(&["signal", id.trim(), "KILL"]).ok();
    wait_for("a restart", || (cluster.json(&["show", "1"])["executors"][1]["state"] == "running").then_some(()));
    assert_eq!(get(&address), "attempt 2 task 0");
}

#[test]
fn only_the_owner_and_administrators_reach_a_port() {
    let (cluster, _worker) = Cluster::with_own_ports(0);
    let id = cluster.serve(&[]);
    cluster.with(&cluster.user("other"), &["forward", &id]).says(1, &["is another user's"]);
    let mut viewer = cluster.spawn_with(&cluster.new_token(&["v", "--role", "viewer"]), &["forward", &id]);
    let _connection = TcpStream::connect(viewer.wait_for_stdout("\n").trim()).unwrap();
    assert_has(&viewer.finish().stderr, &["viewer"]);
}

#[test]
fn forward_ends_if_an_array_has_no_such_task() {
    let (cluster, _worker) = Cluster::with_own_ports(0);
    let (mut forward, address) = cluster.forward(&[&cluster.serve(&["--array", "5-6"]), "--task", "1"]);
    let _socket = TcpStream::connect(address).unwrap();
    forward.finish().says(2, &["no such task"]);
}

#[test]
fn a_health_path_that_the_server_does_not_know_is_warned_of() {
    let (cluster, _worker) = Cluster::with_own_ports(0);
    let server = cluster
        .attach(&["--port", "web", "--health", "/absent"], "exec python3 -m http.server -b 127.0.0.1 {port.web}");
    server.wait_for_stderr("for /absent the status was 404");
}

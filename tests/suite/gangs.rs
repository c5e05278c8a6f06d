//! Gangs, with members that really meet.

use std::path::Path;

use rustix::process::Signal;

use crate::cluster::{Cluster, Worker, own_host, until};
use crate::sandbox::{ALLOT, Sandbox, assert_has, have, is_alive, repository, skip_where_not_permitted};

fn two_hosts(cluster: &Cluster, gpus: [u32; 2]) -> [Worker; 2] {
    [("a", gpus[0]), ("b", gpus[1])]
        .map(|(name, gpus)| cluster.worker(name, gpus, &format!("spark.allot.worker.host={}", own_host())))
}

fn meet(cluster: &Cluster, size: &str, gpus: &str) -> String {
    let script = repository().join("tests/gangs/meet.py");
    cluster.allot(&["run", "--gang", size, "--gpus", gpus, "python3", script.to_str().unwrap()]).ok().stdout
}

#[test]
fn members_meet_across_workers_and_each_finds_its_own_card() {
    let cluster = Cluster::new("");
    let _workers = two_hosts(&cluster, [4, 2]);
    cluster.detach(&["--gpus", "1", "--where", "gpu.address=2"], &until("go"));
    assert_eq!(meet(&cluster, "5", "1"), "0:0/3:0 1:1/3:1 2:2/3:3 3:0/2:0 4:1/2:1\n");
    cluster.attach(&["--gang", "7", "--gpus", "1"], "true").finish().says(125, &["never hold 7 members", "hold 6"]);
    cluster.attach(&["--gang", "2", "--array", "1-2"], "true").finish().says(125, &["--gang", "--array"]);
    cluster.attach(&["--gang", "2", "--output", "log"], "true").finish().says(125, &["{task}"]);
}

#[test]
fn when_one_fails_all_stop_and_a_retry_restarts_all_even_across_a_restart() {
    let mut cluster = Cluster::new("");
    let _workers = two_hosts(&cluster, [1, 1]);
    let script = format!(
        "echo $$ > pid.$RANK.$ALLOT_ATTEMPT; echo attempt $ALLOT_ATTEMPT; \
         if [ $RANK = 1 ]; then {}; exit 7; fi; exec sleep 600",
        until("fail.$ALLOT_ATTEMPT")
    );
    let mut run = cluster.attach(&["--gang", "2", "--gpus", "1", "--retries", "1", "--tag"], &script);
    let [first, _] = ["pid.0.1", "pid.1.1"].map(|name| cluster.sandbox.pid_in(name));
    cluster.master.stop(Signal::KILL);
    cluster.sandbox.write("fail.1", "");
    cluster.start_master();
    let [second, _] = ["pid.0.2", "pid.1.2"].map(|name| cluster.sandbox.pid_in(name));
    assert!(!is_alive(first));
    run.wait_for_stdout("[0] attempt 2");
    cluster.sandbox.write("fail.2", "");
    let ended = run.finish();
    ended.says(7, &["start again: this is attempt 2", "rank 1 exited with status 7"]);
    assert_eq!(cluster.allot(&["logs", "0", "--task", "1"]).ok().stdout, "attempt 2\n");
    assert_has(&ended.stdout, &["[0] attempt 1\n", "[1] attempt 1\n", "[1] attempt 2\n"]);
    assert!(!is_alive(second));
    assert_eq!(cluster.json(&["show", "0"])["tasks"]["failed"], 1);
    assert_has(&cluster.allot(&["logs", "0"]).ok().stderr, &["executor 3 (rank 1) on "]);
}

#[test]
fn a_port_that_is_in_use_is_passed_over_before_any_member_starts() {
    let cluster = Cluster::new("spark.allot.master.ports 19010-19011");
    let _worker = cluster.worker("w", 2, "");
    let _in_the_way = std::net::TcpListener::bind(("127.0.0.1", 19010));
    // One of the two is offered the port that is in use.
    for _ in 0..2 {
        let told = cluster.attach(&["--gang", "2"], "echo $MASTER_PORT $ALLOT_ATTEMPT").finish().ok().stdout;
        assert_eq!(told, "19011 1\n19011 1\n");
    }
}

/// `scripts/test-torch` runs PyTorch and Lightning on the same machines.
#[test]
fn members_meet_across_machines_whose_names_do_not_resolve() {
    let sandbox = Sandbox::new();
    if !have(&["ip", "-V"]) {
        return;
    } else if sandbox.run("unshare", &["--net", "--uts", "--mount", "true"]).status != 0 {
        return skip_where_not_permitted("network namespaces");
    }
    let [main, meet] = ["main.py", "meet.py"].map(|name| repository().join("tests/gangs").join(name));
    let mut command = sandbox.command("unshare", &["--net", "python3", "-B"]);
    command.arg(main).arg(Path::new(ALLOT).parent().unwrap()).arg("python3").arg(meet);
    let printed = sandbox.spawn(&mut command).finish().ok().stdout;
    let rank_0_on = |first: u32, second: u32| {
        format!("0:0/2:0@fabric{first} 1:1/2:1@fabric{first} 2:0/2:0@fabric{second} 3:1/2:1@fabric{second}\n")
    };
    assert_has(&printed, &[&rank_0_on(1, 2), &rank_0_on(2, 1)]);
}

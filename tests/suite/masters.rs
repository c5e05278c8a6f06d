//! Several masters on etcd.

use std::path::Path;

use allot_client::{ClientError, Connection};
use allot_config::{Credentials, MasterAddress, Masters};
use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, own_host, peers_of, until};
use crate::etcd::Etcd;
use crate::sandbox::{
    ALLOT, MASTER, Process, Sandbox, assert_has, have, repository, skip_where_not_permitted, wait_for,
};
use crate::web::{fetch, web_url};

/// One master, which leads.
pub(crate) fn on_etcd(flags: &[&str]) -> Option<(Etcd, Cluster)> {
    on_etcd_with(flags, "")
}

pub(crate) fn on_etcd_with(flags: &[&str], properties: &str) -> Option<(Etcd, Cluster)> {
    let sandbox = Sandbox::new();
    let etcd = Etcd::start(&sandbox, false, flags)?;
    let cluster = Cluster::within(sandbox, &(etcd.properties() + properties));
    cluster.master.wait_for_stderr("leading in epoch");
    Some((etcd, cluster))
}

/// Starts a standby, and returns it with the address of the leader and its own. Workers and clients get both.
pub(crate) fn add_standby(cluster: &mut Cluster) -> (Process, String, String) {
    let args = ["-h", &own_host(), "-p", "0", "--properties-file", "master.conf"];
    let standby = cluster.sandbox.spawn(&mut cluster.sandbox.command(MASTER, &args));
    let (leader, address) = (cluster.master.word_after("listening on "), standby.word_after("listening on "));
    standby.wait_for_stderr(&format!("the leader is {leader}"));
    cluster.address = format!("{},{address}", cluster.address);
    (standby, leader, address)
}

#[test]
fn a_standby_points_to_the_leader_and_takes_over_with_all_that_was_acknowledged() {
    let Some((_etcd, mut cluster)) = on_etcd(&[]) else { return };
    let (_standby, first, second) = add_standby(&mut cluster);
    assert_eq!(cluster.json(&["status", "--master", &second])["leader"], first);
    // It is told only of the standby.
    let worker = cluster.worker("w", 1, &format!("spark.master={second}"));
    let drained = cluster.worker("drained", 1, "");
    cluster.allot(&["drain", "drained"]).ok();
    cluster.attach(&[], "exit 4").finish();
    let mut run = cluster.attach(&["--gpus", "1"], &format!("echo before; {}; echo after", until("go")));
    run.wait_for_stdout("before");
    let queued = cluster.detach(&["--gpus", "1", "--array", "1-20"], "true");

    let token = cluster.new_token(&["ana", "--role", "viewer"]);
    cluster.master.stop(Signal::KILL);
    assert_eq!(cluster.with(&token, &["status", "--json"]).json()["leader"], second);
    cluster.wait_for_worker(&worker.id, "connected", json!(true));
    cluster.wait_for_worker(&drained.id, "state", json!("draining"));
    assert_eq!((cluster.allot(&["wait", "0"]).status, &*cluster.state(&queued)), (4, "waiting"));
    cluster.sandbox.write("go", "");
    assert_eq!(run.finish().ok().stdout, "before\nafter\n");
    assert_eq!(cluster.json(&["wait", &queued])["tasks"]["finished"], 20);
}

#[tokio::test]
async fn a_standby_is_asked_again_on_the_same_connection() {
    let Some((_etcd, mut cluster)) = on_etcd_with(&[], "spark.allot.etcd.lease 60s") else { return };
    let (_standby, first, second) = add_standby(&mut cluster);
    // This is answered only when the standby has the certificate.
    let token = cluster.new_token(&["node", "--role", "worker", "--master", &second]);
    let credentials = Credentials::new(token.parse().unwrap());
    let mut masters = Masters::at(MasterAddress::parse(&first).unwrap(), Some(credentials));
    masters.addresses.extend(MasterAddress::parse(&second));
    cluster.master.stop(Signal::KILL);
    let connection = Connection::new(&masters);
    let peers_after_asking = async || {
        assert!(matches!(connection.channel().await, Err(ClientError::NoLeader(_))));
        peers_of(&second)
    };
    assert_eq!(peers_after_asking().await, peers_after_asking().await);
}

#[test]
fn doctor_goes_on_from_a_standby_to_the_leader() {
    let Some((_etcd, mut cluster)) = on_etcd(&[]) else { return };
    let (_standby, first, second) = add_standby(&mut cluster);
    let token = cluster.new_token(&["node", "--role", "worker", "--master", &second]);
    let report = cluster.with(&token, &["doctor", "--master", &second]);
    assert_has(&report.stdout, &[&format!("{first} answers")]);
}

#[test]
fn a_standby_says_so_over_http_and_leads_with_the_settings_that_it_has_reloaded() {
    let Some((_etcd, mut cluster)) = on_etcd(&[]).filter(|_| have(&["curl", "--version"])) else { return };
    let (standby, first, second) = add_standby(&mut cluster);
    let _worker = cluster.worker("w", 2, "");
    let link = cluster.allot(&["ui", "--master", &second]).ok().stdout;
    let path = link.trim().strip_prefix(&web_url(&cluster.master, "")).unwrap();
    let get = |path: &str| fetch(&cluster.sandbox, &web_url(&standby, path), &[]);
    assert_eq!(["/healthz", "/readyz", "/", path].map(|path| get(path).status), [200, 503, 503, 503]);
    assert_has(&get("/").body, &[&format!("the leader is {first}")]);
    assert_has(&get("/json/").body, &[r#""status":"STANDBY""#, r#""workers":[]"#]);
    assert_has(&get("/metrics").body, &["allot_master_leader 0"]);

    let settings = std::fs::read_to_string(cluster.sandbox.path("master.conf")).unwrap();
    cluster.sandbox.write("master.conf", settings + "\nspark.allot.scheduler.maxDevicesPerUser 1");
    standby.signal(Signal::HUP);
    standby.wait_for_stderr("reloaded");
    cluster.master.signal(Signal::TERM);
    standby.wait_for_stderr("leading in epoch");
    cluster.allot(&["run", "--gpus", "2", "true"]).says(125, &["maxDevicesPerUser is 1"]);
    assert_eq!(["/readyz", "/metrics", path].map(|path| get(path).status), [200, 401, 200]);
}

#[test]
fn a_leader_that_was_paused_changes_nothing_when_it_wakes() {
    let Some((_etcd, mut cluster)) = on_etcd(&[]) else { return };
    let (mut standby, first, second) = add_standby(&mut cluster);
    let _worker = cluster.worker("w", 1, "");
    cluster.master.signal(Signal::STOP);
    // This waits in the paused master's socket.
    let mut late = cluster.attach(&["--master", &first, "--gpus", "1"], "test -e finished");
    let script = format!("echo started; {}; touch finished", until("go"));
    let mut run = cluster.attach(&["--gpus", "1"], &script);
    run.wait_for_stdout("started");
    cluster.master.signal(Signal::CONT);
    assert_has(&cluster.master.wait_for_stderr(&format!("the leader is {second}")), &["no longer the leader"]);
    late.wait_for_stderr("is waiting for");
    cluster.sandbox.write("go", "");
    run.finish().ok();
    late.finish().ok();

    standby.stop(Signal::TERM).ok();
    assert_eq!(cluster.json(&["status"])["leader"], first);
    assert_eq!(cluster.json(&["apps"]).as_array().unwrap().len(), 2);
}

const HANDOVER: &str = "no worker can reach it";

#[test]
fn a_leader_that_no_worker_reaches_hands_over_and_gives_none_up() {
    // Below and above the number that makes an outage, whose grace would otherwise be used up first.
    for count in [1, 3] {
        let Some((_etcd, mut cluster)) = on_etcd_with(&[], "spark.worker.timeout 4s") else { return };
        let (standby, _, second) = add_standby(&mut cluster);
        let workers: Vec<_> = (0..count).map(|index| cluster.worker(&format!("w{index}"), 0, "")).collect();
        let mut run = cluster.attach(&["--on-worker-lost", "fail"], &format!("echo before; {}", until("go")));
        run.wait_for_stdout("before");
        for worker in &workers {
            worker.process.signal(Signal::STOP);
        }
        standby.wait_for_stderr("leading in epoch");
        for worker in &workers {
            worker.process.signal(Signal::CONT);
        }
        cluster.sandbox.write("go", "");
        run.finish().ok();
        assert_eq!(cluster.json(&["status"])["leader"], second);
        assert!(!cluster.master.wait_for_stderr(HANDOVER).contains("is lost"));
    }
}

#[test]
fn workers_that_are_gone_are_given_up_when_each_master_has_handed_over_once() {
    for standbys in [0, 2] {
        let Some((_etcd, mut cluster)) = on_etcd_with(&[], "spark.worker.timeout 2s") else { return };
        let standbys: Vec<_> = (0..standbys).map(|_| add_standby(&mut cluster).0).collect();
        let mut worker = cluster.worker("w", 0, "");
        worker.process.stop(Signal::KILL);
        cluster.wait_for_worker(&worker.id, "state", json!("lost"));
        for master in standbys.iter().chain([&cluster.master]) {
            assert_eq!(master.wait_for_stderr(HANDOVER).matches(HANDOVER).count(), 1);
        }
    }
}

#[test]
fn a_master_hands_over_again_once_the_workers_have_been_back() {
    let Some((_etcd, cluster)) = on_etcd_with(&[], "spark.worker.timeout 2s") else { return };
    for handovers in [1, 2] {
        let mut worker = cluster.worker("w", 0, "");
        worker.process.stop(Signal::KILL);
        let count = || cluster.master.wait_for_stderr(HANDOVER).matches(HANDOVER).count();
        wait_for("a handover", || (count() == handovers).then_some(()));
    }
}

#[test]
fn a_leader_that_one_worker_reaches_gives_the_other_up_itself() {
    let Some((_etcd, mut cluster)) = on_etcd_with(&[], "spark.worker.timeout 4s") else { return };
    let (_standby, ..) = add_standby(&mut cluster);
    let (_reaching, mut gone) = (cluster.worker("reaching", 0, ""), cluster.worker("gone", 0, ""));
    gone.process.stop(Signal::KILL);
    assert!(!cluster.master.wait_for_stderr(&format!("worker {} is lost", gone.id)).contains(HANDOVER));
}

/// Here the master's own clock says that its lease is good, so only the comparison in etcd stops it.
#[test]
fn etcd_refuses_the_writes_of_a_master_whose_key_has_been_replaced() {
    let Some((etcd, cluster)) = on_etcd(&[]) else { return };
    let sandbox = &cluster.sandbox;
    etcd.ctl(sandbox, &["del", "/allot/leader"]).ok();
    etcd.ctl(sandbox, &["put", "/allot/leader", &format!("{}:1", own_host())]).ok();
    let before = etcd.log_keys(sandbox);
    let mut client = cluster.attach(&["--detach", "--conf", "spark.allot.waitForWorkers=true"], "true");
    cluster.master.wait_for_stderr("no longer the leader: its lease ran out");
    client.wait_for_stderr("cannot be reached");
    assert_eq!(etcd.log_keys(sandbox), before);
    etcd.ctl(sandbox, &["del", "/allot/leader"]).ok();
    client.finish().ok();
}

#[test]
fn work_goes_on_while_etcd_is_away() {
    let Some((mut etcd, cluster)) = on_etcd(&[]) else { return };
    let _worker = cluster.worker("w", 2, "");
    let script = format!("echo before; {}; echo $$ >pid; echo after", until("go"));
    let mut run = cluster.attach(&["--gpus", "1", "--on-worker-lost", "fail"], &script);
    run.wait_for_stdout("before");
    etcd.process.stop(Signal::KILL);
    cluster.master.wait_for_stderr("no longer the leader: etcd does not answer");
    run.wait_for_stderr("trying again");
    cluster
        .spawn(&["status"])
        .wait_for_stderr(&format!("no master leads at the moment: etcd does not answer at {}", etcd.url));
    cluster.sandbox.write("go", "");
    cluster.sandbox.pid_in("pid");
    etcd.start_again(&cluster.sandbox);
    assert_eq!(run.finish().ok().stdout, "before\nafter\n");
}

#[test]
fn a_large_list_is_cut_up_and_does_not_fill_etcd_however_often_it_is_submitted() {
    let Some((_etcd, mut cluster)) = on_etcd(&["--quota-backend-bytes=67108864"]) else { return };
    // Over 2 MiB each, and in all more than etcd's quota.
    cluster.sandbox.write("lines", format!("{}\n", "x".repeat(50_000)).repeat(45));
    let submit = |cluster: &Cluster| {
        cluster.detach(&["--each-line", "lines", "--conf", "spark.allot.waitForWorkers=true"], "true")
    };
    for _ in 0..32 {
        cluster.allot(&["kill", &submit(&cluster)]).ok();
    }
    let id = submit(&cluster);
    cluster.master.stop(Signal::TERM).ok();
    cluster.start_master();
    let _worker = cluster.worker("w", 0, "");
    assert_eq!(cluster.json(&["wait", &id])["tasks"]["finished"], 45);
}

#[test]
fn a_store_moves_to_etcd_and_back_and_a_damaged_or_newer_log_is_refused() {
    let (mut cluster, worker) = Cluster::with_gpus(1);
    let Some(etcd) = Etcd::start(&cluster.sandbox, false, &[]) else { return };
    let mut run = cluster.attach(&["--gpus", "1"], &format!("echo before; {}; echo after", until("go")));
    run.wait_for_stdout("before");
    let move_to = |cluster: &mut Cluster, properties: &str, file: &str| {
        cluster.run_master(&["--backup", file]).says(0, &["workers: 1, applications: 1"]);
        cluster.master.stop(Signal::TERM).ok();
        cluster.sandbox.write("master.conf", properties);
        cluster.run_master(&["--restore", file]).ok();
        cluster.run_master(&["--restore", file]).says(1, &["already"]);
        cluster.start_master();
        cluster.wait_for_worker(&worker.id, "connected", json!(true));
    };
    move_to(&mut cluster, &etcd.properties(), "first");
    move_to(&mut cluster, "spark.deploy.recoveryDirectory again", "second");
    cluster.sandbox.write("go", "");
    assert_eq!(run.finish().ok().stdout, "before\nafter\n");

    let sandbox = &cluster.sandbox;
    sandbox.write("master.conf", etcd.properties());
    let refuses = |words: &[&str]| {
        let before = etcd.log_keys(sandbox);
        cluster.run_master(&[]).says(1, words);
        assert_eq!(etcd.log_keys(sandbox), before);
    };
    let keys = etcd.log_keys(sandbox);
    etcd.ctl(sandbox, &["del", &keys[1]]).ok();
    refuses(&["the entry before it is missing", "left as it is"]);
    etcd.ctl(sandbox, &["del", &keys[0]]).ok();
    refuses(&["the log has no snapshot"]);
    etcd.ctl(sandbox, &["put", &keys[0], "\x08\x63"]).ok();
    refuses(&["has format 99, which is later than this release"]);
}

#[test]
fn tls_and_a_password_get_in_and_what_is_wrong_with_either_is_said() {
    let sandbox = Sandbox::new();
    let Some(mut etcd) = Etcd::start(&sandbox, true, &["--bcrypt-cost=4"]) else { return };
    let steps = "user add root:r,user grant-role root root,role add allot,user add allot:sesame,\
                 role grant-permission allot --prefix readwrite /allot/,user grant-role allot allot,auth enable";
    steps.split(',').for_each(|step| drop(etcd.ctl(&sandbox, &step.split(' ').collect::<Vec<_>>()).ok()));
    sandbox.write("password", "sesame\r\n");
    sandbox.write("wrong", "barley\n");
    let own = ["caFile ca.pem", "certFile client.pem", "keyFile client.key", "user allot", "passwordFile password"];
    let cluster =
        Cluster::within(sandbox, &(etcd.properties() + &own.map(|it| format!("spark.allot.etcd.{it}\n")).concat()));
    let _worker = cluster.worker("w", 0, "");
    cluster.attach(&[], "true").finish().ok();

    for (setting, status, complaint) in [
        ("passwordFile=wrong", 1, "refuses this master: authentication failed"),
        ("prefix=/other", 1, "refuses this master: permission denied"),
        ("caFile=stranger.pem", 1, "cannot use TLS with etcd"),
        ("keyFile=stranger.key", 1, "cannot use TLS with etcd"),
        ("caFile=wrong", 2, "name a PEM file"),
        ("passwordFile=missing", 2, "cannot read"),
        ("endpoints=127.0.0.1:1", 2, "begin each with https://"),
        ("lease=500ms", 2, "write whole seconds"),
    ] {
        let ended = cluster.run_master(&["--conf", &format!("spark.allot.etcd.{setting}")]);
        ended.says(status, &[complaint]);
        assert!(!ended.stderr.contains("sesame") && !ended.stderr.contains("barley"));
    }
    // A restart makes etcd forget its tokens.
    etcd.process.stop(Signal::KILL);
    etcd.start_again(&cluster.sandbox);
    cluster.attach(&[], "true").finish().ok();
}

#[test]
fn a_short_chaos_run_breaks_no_promise() {
    let sandbox = Sandbox::new();
    if !(have(&["etcd", "--version"]) && have(&["ip", "-V"]) && have(&["python3", "--version"])) {
        return;
    }
    let probe = ["-rnpf", "--mount-proc", "sh", "-c", "ip link add name hub type bridge && ip link add type veth"];
    if sandbox.run("unshare", &probe).status != 0 {
        return skip_where_not_permitted("network and process namespaces with a bridge");
    }
    let mut chaos = sandbox.command(repository().join("scripts/chaos").to_str().unwrap(), &["--faults", "40"]);
    let output = chaos.env("ALLOT_BIN", Path::new(ALLOT).parent().unwrap()).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_has(&said, &["40 faults broke no promise"]);
}

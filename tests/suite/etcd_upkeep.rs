//! etcd's quota, its compaction, and changes to it under a running master.

use rustix::process::Signal;

use crate::cluster::{Cluster, own_host};
use crate::etcd::Etcd;
use crate::history::WAITS;
use crate::masters::{on_etcd, on_etcd_with};
use crate::sandbox::{Ended, Sandbox, assert_has, have, repository, wait_for};

const SMALL_QUOTA: &str = "--quota-backend-bytes=33554432";
const STORE: &str = "spark.deploy.recoveryDirectory store\n";

/// Submits an array of 1 MiB of lines that no other has.
fn submit_large(cluster: &Cluster, number: usize) -> Ended {
    let lines: String = (0..20).map(|line| format!("{number} {line} {}\n", "x".repeat(52_000))).collect();
    cluster.sandbox.write("lines", lines);
    cluster.allot(&[&["run", "--detach", "--each-line", "lines"], &WAITS[..], &["true"]].concat())
}

#[test]
fn submissions_are_refused_before_the_quota_and_killing_makes_room() {
    let Some((etcd, cluster)) = on_etcd_with(&[SMALL_QUOTA], STORE) else { return };
    wait_for("the quota to be known", || {
        cluster.page("/metrics").contains("allot_etcd_quota_bytes 33554432").then_some(())
    });
    let (accepted, refusal) =
        (0..32).map(|it| (it, submit_large(&cluster, it))).find(|(_, it)| it.status != 0).unwrap();
    refusal.says(125, &["etcd is nearly full", "quota of 32 MiB", "kill some"]);
    assert_has(&cluster.page("/metrics"), &["allot_store_full_refusals_total 1"]);
    // The refusal may have counted old revisions that have gone since.
    let mut accepted = accepted;
    while !cluster.allot(&["status"]).ok().stdout.contains("etcd is nearly full") {
        assert!(accepted < 32, "there is no warning");
        accepted += usize::from(submit_large(&cluster, accepted).status == 0);
    }
    for number in 0..accepted {
        cluster.allot(&["kill", &number.to_string()]).ok();
    }
    wait_for("room", || (submit_large(&cluster, 99).status == 0).then_some(()));
    assert_eq!(etcd.ctl(&cluster.sandbox, &["alarm", "list"]).ok().stdout, "");
}

#[test]
fn a_master_frees_an_etcd_that_old_revisions_have_filled() {
    let Some((etcd, mut cluster)) = on_etcd(&[SMALL_QUOTA]) else { return };
    let id = cluster.detach(&WAITS, "true");
    cluster.master.stop(Signal::TERM).ok();
    let fill =
        format!("while head -c 1M /dev/zero | tr '\\0' x | etcdctl --endpoints {} put other; do :; done", etcd.url);
    assert_has(&cluster.sandbox.run("sh", &["-c", &fill]).stderr, &["space exceeded"]);
    cluster.start_master();
    cluster.master.wait_for_stderr("leading in epoch");
    cluster.allot(&["kill", &id]).ok();
}

#[test]
fn a_refused_compaction_is_shown_with_its_cure_and_costs_no_term() {
    let sandbox = Sandbox::new();
    let Some(etcd) = Etcd::start(&sandbox, false, &[]).filter(|_| have(&["python3", "-c", "import grpc"])) else {
        return;
    };
    let (script, target) = (repository().join("tests/etcd_proxy.py"), etcd.url.trim_start_matches("http://"));
    let proxy = sandbox.spawn(&mut sandbox.command("python3", &["-B", script.to_str().unwrap(), &own_host(), target]));
    let properties = etcd.properties().replace(target, &proxy.word_after("listening on ")) + STORE;
    let cluster = Cluster::within(sandbox, &properties);
    cluster.master.wait_for_stderr("does not let this master compact it");
    wait_for("the metric", || cluster.page("/metrics").contains("allot_etcd_compaction_refused 1").then_some(()));
    assert_has(&cluster.allot(&["status"]).ok().stdout, &["the role root", "--auto-compaction-retention"]);
    cluster.allot(&["kill", &cluster.detach(&WAITS, "true")]).ok();
    assert!(!cluster.master.wait_for_stderr("leading in epoch 1").contains("no longer the leader"));
}

#[test]
fn authentication_can_be_turned_on_under_a_leader() {
    let sandbox = Sandbox::new();
    let Some(etcd) = Etcd::start(&sandbox, false, &["--bcrypt-cost=4"]) else { return };
    sandbox.write("password", "sesame\n");
    let login = "spark.allot.etcd.user allot\nspark.allot.etcd.passwordFile password\n";
    let cluster = Cluster::within(sandbox, &(etcd.properties() + login));
    cluster.master.wait_for_stderr("leading in epoch");
    let steps = "user add root:r,user grant-role root root,role add allot,user add allot:sesame,\
                 role grant-permission allot --prefix readwrite /allot/,user grant-role allot allot,auth enable";
    for step in steps.split(',') {
        etcd.ctl(&cluster.sandbox, &step.split(' ').collect::<Vec<_>>()).ok();
    }
    cluster.detach(&WAITS, "true");
    assert!(!cluster.master.wait_for_stderr("submitted app-").contains("no longer the leader"));
}

fn with_tls(etcd: &Etcd) -> String {
    let files = ["caFile ca.pem", "certFile client.pem", "keyFile client.key"];
    etcd.properties() + STORE + &files.map(|file| format!("spark.allot.etcd.{file}\n")).concat()
}

#[test]
fn the_quota_is_read_over_tls() {
    let sandbox = Sandbox::new();
    let Some(etcd) = Etcd::start(&sandbox, true, &[SMALL_QUOTA]) else { return };
    let cluster = Cluster::within(sandbox, &with_tls(&etcd));
    cluster.master.wait_for_stderr("leading in epoch");
    wait_for("the quota", || cluster.page("/metrics").contains("allot_etcd_quota_bytes 33554432").then_some(()));
}

#[test]
fn a_member_with_a_bad_certificate_is_passed_over() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    let Some((good, bad)) = Etcd::start(&sandbox, true, &[]).zip(Etcd::start(&elsewhere, true, &[])) else { return };
    let cluster = Cluster::within(sandbox, &with_tls(&good).replace(&good.url, &format!("{},{}", bad.url, good.url)));
    cluster.master.wait_for_stderr("leading in epoch");
    cluster.run_master(&["--backup", "copy"]).ok();
}

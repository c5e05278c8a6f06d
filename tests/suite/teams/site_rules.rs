//! The site's time limits and preferences.

use crate::changing::KINDS;
use crate::cluster::{Cluster, until};

const LIMITS: &str = "spark.allot.scheduler.defaultTimeLimit 1h\nspark.allot.scheduler.maxTimeLimit 2h";

#[test]
fn the_default_time_limit_stops_every_kind_of_work() {
    let cluster = Cluster::new("spark.allot.scheduler.defaultTimeLimit 200ms");
    let _worker = cluster.worker("w", 0, "");
    for (kind, _) in KINDS {
        let ended = cluster.attach(kind, "sleep 1000").finish();
        assert!(ended.status > 0 && ended.stderr.contains("time limit of 200ms"), "{kind:?}: {}", ended.stderr);
    }
}

#[test]
fn a_user_cannot_pass_the_maximum_by_submitting_or_by_updating() {
    let cluster = Cluster::new(LIMITS);
    let (_worker, ana) = (cluster.worker("w", 0, ""), cluster.user("ana"));
    let refusal = ["the longest here is 2h (spark.allot.scheduler.maxTimeLimit)"];
    for (kind, _) in KINDS {
        cluster.with(&ana, &[&["run"], kind, &["--time-limit", "3h", "true"]].concat()).says(125, &refusal);
        let id = cluster.detach_as(&ana, kind, &until("go"));
        for limit in ["+61min", "none"] {
            cluster.with(&ana, &["update", &id, "--time-limit", limit]).says(2, &refusal);
        }
    }
}

#[test]
fn an_administrator_can_extend_work_beyond_the_maximum() {
    let cluster = Cluster::new(LIMITS);
    let _worker = cluster.worker("w", 0, "");
    let id = cluster.detach_as(&cluster.user("ana"), &[], &until("go"));
    cluster.allot(&["update", &id, "--time-limit", "+4h"]).ok();
    assert_eq!(cluster.json(&["show", &id])["time_limit_ms"], 5 * 3_600_000);
}

#[test]
fn a_default_above_the_maximum_is_refused() {
    let cluster = Cluster::new("");
    let settings = ["--conf=spark.allot.scheduler.defaultTimeLimit=2h", "--conf=spark.allot.scheduler.maxTimeLimit=1h"];
    cluster.run_master(&settings).says(2, &["defaultTimeLimit", "above spark.allot.scheduler.maxTimeLimit"]);
}

#[test]
fn a_preference_of_the_user_replaces_that_of_the_site_for_every_kind() {
    let cluster = Cluster::new("spark.allot.scheduler.defaultPrefer rack=b");
    let workers = ["a", "b", "c"].map(|name| cluster.worker(name, 2, &format!("spark.allot.worker.label.rack={name}")));
    for (kind, _) in KINDS {
        let place = |preference: &[&str]| {
            let id = cluster.detach(&[kind, &["--gpus", "1"], preference].concat(), "true");
            cluster.json(&["wait", &id])["executors"][0]["worker"].clone()
        };
        assert_eq!([place(&[]), place(&["--prefer", "rack=c"])], [&*workers[1].id, &*workers[2].id], "{kind:?}");
    }
}

#[test]
fn a_signal_can_come_ahead_of_the_default_time_limit() {
    let cluster = Cluster::new(LIMITS);
    let _worker = cluster.worker("w", 0, "");
    for (kind, _) in KINDS {
        let run = |signal| cluster.allot(&[&["run"], kind, &["--signal", signal, "true"]].concat());
        run("USR1@5min").ok();
        run("USR1@1h").says(125, &["shorter than the time limit of 1h"]);
    }
}

#[test]
fn a_user_cannot_lose_an_administrators_priority_by_raising_it() {
    let cluster = Cluster::new("");
    let (_worker, ana) = (cluster.worker("w", 0, ""), cluster.user("ana"));
    let id = cluster.detach_as(&ana, &["--hold"], "true");
    cluster.allot(&["update", &id, "--priority", "10"]).ok();
    cluster.with(&ana, &["update", &id, "--priority", "11"]).says(2, &["an administrator gave it priority 10"]);
}

//! What `allot requeue` refuses. The table has what it does.

use crate::cluster::{Cluster, until};

#[test]
fn an_unknown_application_is_refused() {
    let cluster = Cluster::new("");
    cluster.allot(&["requeue", "7"]).says(2, &["there is no application"]);
}

#[test]
fn work_that_has_ended_is_refused() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.allot(&["run", "true"]).ok();
    cluster.allot(&["requeue", "0"]).says(2, &["has ended", "`allot rerun` runs it anew"]);
}

#[test]
fn work_that_is_being_killed_is_refused() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 0, "spark.allot.worker.killGrace=1h");
    let id = cluster.detach(&[], &format!("trap '' TERM; echo $$ >pid; {}", until("never")));
    cluster.sandbox.pid_in("pid");
    cluster.allot(&["kill", "--no-wait", &id]).ok();
    cluster.allot(&["requeue", &id]).says(2, &["is being killed"]);
}

#[test]
fn another_users_work_is_refused() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&[], &until("never"));
    let ended = cluster.with(&cluster.new_token(&["ana"]), &["requeue", &id]);
    ended.says(1, &["is another user's"]);
    assert!(cluster.json(&["show", &id])["attempts"][0]["cause"].is_null());
}

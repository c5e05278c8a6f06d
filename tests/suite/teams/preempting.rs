//! Preemption of real processes.

use serde_json::json;

use super::Lab;
use crate::changing::event_script::event;
use crate::cluster::until;
use crate::sandbox::{assert_has, wait_for};

/// It runs until it gets USR1, and then saves and exits with 0. Its second attempt finishes.
const TRAINER: &str = r#"
    echo "attempt $ALLOT_ATTEMPT" >>starts
    [ "$ALLOT_ATTEMPT" = 1 ] || exit 0
    trap 'echo saved >>saves; exit 0' USR1
    echo >>ready; while [ ! -e finish ]; do sleep 0.05; done
"#;

/// The options that make a command, a gang and an array that take two GPUs, with how many processes each has and loses.
const KINDS: [(&[&str], usize, usize); 3] =
    [(&["--gpus", "2"], 1, 1), (&["--gpus", "1", "--gang", "2"], 2, 2), (&["--gpus", "1", "--array", "1-2"], 2, 1)];

impl Lab {
    /// Ana takes both GPUs, and Bo then takes his back. Returns her application and his.
    fn reclaim(&self, (kind, processes): (&[&str], usize), script: &str) -> (String, String) {
        let victim = self.cluster.detach_as(
            &self.ana,
            &[kind, &["--preemptible", "--signal", "USR1", "--grace", "10min"]].concat(),
            script,
        );
        self.cluster.lines_in("ready", processes);
        (victim, self.cluster.detach_as(&self.bo, &["--gpus", "1"], "true"))
    }
}

#[test]
fn every_kind_of_victim_saves_and_runs_again_under_its_id_without_a_retry() {
    for (kind, processes, stopped) in KINDS {
        let lab = Lab::new(2);
        let (victim, owner) = lab.reclaim((kind, processes), TRAINER);
        lab.cluster.allot(&["wait", &owner]).ok();
        lab.cluster.sandbox.write("finish", "");
        lab.cluster.allot(&["wait", &victim]).ok();
        assert_eq!(lab.cluster.lines_in("saves", stopped).len(), stopped, "{kind:?}");
        assert_eq!(
            lab.cluster.lines_in("starts", 1),
            [vec!["attempt 1"; processes], vec!["attempt 2"; stopped]].concat(),
            "{kind:?}"
        );
    }
}

#[test]
fn an_array_of_short_tasks_makes_way_without_losing_one() {
    let lab = Lab::new(2);
    let (array, owner) = lab.reclaim((&["--gpus", "1", "--array", "1-100000"], 2), "echo >>ready; sleep 0.05");
    lab.cluster.allot(&["wait", &owner]).ok();
    assert_eq!(lab.cluster.json(&["show", &array])["changes"], json!([]));
}

#[test]
fn both_sides_can_read_who_preempted_whom() {
    let lab = Lab::new(2);
    let (victim, owner) = lab.reclaim((&["--gpus", "2"], 1), TRAINER);
    lab.cluster.allot(&["wait", &owner, &victim]).ok();
    let for_whom = format!("preempted it for {owner} of bo: that is within the quota of team speech");
    assert_has(&lab.cluster.with(&lab.ana, &["show", &victim]).ok().stdout, &[&for_whom, "(preempted)"]);
    assert_has(&lab.cluster.with(&lab.bo, &["show", &owner]).ok().stdout, &[&format!("preempting {victim} of ana")]);
    assert_has(&lab.cluster.page(&format!("/apps/{victim}")), &[&for_whom]);
    assert_has(&lab.cluster.page("/metrics"), &[r#"allot_preemptions_total{grounds="quota"} 1"#]);
    let told = event(&lab.cluster, "application_preempted");
    assert_eq!(
        [&told["id"], &told["team"], &told["for_id"], &told["for_user"], &told["grounds"]],
        [&victim, "vision", &owner, "bo", "quota"]
    );
}

#[test]
fn a_crash_of_the_master_within_the_grace_period_costs_no_second_victim() {
    let mut lab = Lab::new(2);
    let slow_to_save =
        format!("trap 'echo >>saves; {}; exit 0' USR1; echo >>ready; while :; do sleep 0.05; done", until("saved"));
    let options = ["--gpus", "1", "--preemptible", "--signal", "USR1", "--grace", "10min"];
    let borrowers = [(); 2].map(|()| lab.cluster.detach_as(&lab.ana, &options, &slow_to_save));
    lab.cluster.lines_in("ready", 2);
    let owner = lab.cluster.detach_as(&lab.bo, &["--gpus", "1"], &until("go"));
    lab.cluster.lines_in("saves", 1);
    lab.cluster.crash_and_restart_master();
    assert_has(&lab.cluster.reason(&owner), &["to stop, preempted to make room for it"]);
    lab.cluster.sandbox.write("saved", "");
    lab.cluster.wait_for_state(&owner, "running");
    assert_eq!(borrowers.iter().filter(|id| lab.cluster.json(&["show", id])["changes"] != json!([])).count(), 1);
}

#[test]
fn an_attached_client_hears_of_the_preemption_and_stays_for_the_next_attempt() {
    let lab = Lab::new(2);
    let mut run = lab
        .cluster
        .spawn_with(&lab.ana, &["run", "--gpus", "2", "--preemptible", "--signal", "USR1", "sh", "-c", TRAINER]);
    lab.cluster.lines_in("ready", 1);
    lab.cluster.with(&lab.bo, &["run", "--gpus", "1", "true"]).ok();
    run.finish().says(0, &["it was preempted, so it starts again"]);
}

#[test]
fn the_gang_of_a_preemptible_job_file_is_preemptible() {
    let lab = Lab::new(2);
    let stage = "[[stage]]\nname = 'train'\ncommand = ['sleep', '1000']\ngang = 2\ntask = { gpus = 1 }";
    let file = lab.cluster.sandbox.write("job.toml", format!("preemptible = true\n{stage}"));
    lab.cluster.with(&lab.ana, &["submit", "--detach", &file]).ok();
    lab.cluster.wait_for_cards(&[1.0, 1.0]);
    lab.cluster.with(&lab.bo, &["run", "--gpus", "1", "true"]).ok();
}

#[test]
fn past_use_still_orders_the_queue_after_a_restart() {
    let mut cluster = crate::cluster::Cluster::new("spark.deploy.recoveryDirectory store");
    let (_worker, [ana, bo]) = (cluster.worker("w", 1, ""), ["ana", "bo"].map(|name| cluster.user(name)));
    cluster.with(&ana, &["run", "--gpus", "1", "sleep", "0.2"]).ok();
    cluster.crash_and_restart_master();
    let first = cluster.detach(&["--gpus", "1"], &until("go"));
    cluster.wait_for_state(&first, "running");
    let [hers, _] = [&ana, &bo].map(|token| cluster.detach_as(token, &["--gpus", "1"], "true"));
    wait_for("bo to be ahead", || cluster.reason(&hers).contains("and their past use is 0% and 0.0").then_some(()));
}

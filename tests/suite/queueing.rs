//! Who goes first, and who makes way.

use crate::cluster::{Cluster, until};
use crate::sandbox::{assert_has, wait_for};

const SWEEP: [&str; 4] = ["--gpus", "1", "--array", "1-1000000"];

#[test]
fn an_array_makes_way_between_tasks_for_a_higher_priority_and_loses_nothing() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let script = format!("echo $ALLOT_TASK_ID >> ran; {}", until("go"));
    let array = cluster.detach(&["--gpus", "1", "--array", "1-40", "--priority", "-1"], &script);
    cluster.wait_for_tasks(&array, "running", 2);
    let urgent = cluster.detach(&["--gpus", "2"], "wc -l < ran");
    assert_has(&cluster.allot(&["why", &urgent]).ok().stdout, &["on 0,1", "arrays make way for it"]);
    wait_for("the tasks that wait to be given back", || {
        cluster.allot(&["why", &array]).ok().stdout.contains(&format!("for {urgent}, as its tasks end")).then_some(())
    });
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &array]).ok();
    let before: u32 = cluster.allot(&["logs", &urgent]).ok().stdout.trim().parse().unwrap();
    assert!(before < 10, "it waited for {before} tasks");
    let ran = std::fs::read_to_string(cluster.sandbox.path("ran")).unwrap();
    let mut ran: Vec<u32> = ran.lines().map(|line| line.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(1..=40));
}

#[test]
fn two_users_sweeps_settle_at_equal_shares_and_a_third_user_gets_in_at_once() {
    let cluster = Cluster::new("spark.allot.scheduler.reserveAfter 1h");
    let _workers = [cluster.worker("a", 4, ""), cluster.worker("b", 4, "")];
    let [ana, bo, cy] = ["ana", "bo", "cy"].map(|name| cluster.new_token(&[name]));
    let sweep = |token| cluster.with(token, &[&["run", "--detach"], &SWEEP[..], &["sleep", "0.1"]].concat()).ok();
    let holds = |id: &str, count| {
        wait_for(&format!("{id} to hold {count} cards"), || {
            (cluster.json(&["devices"]).to_string().matches(id.trim()).count() == count).then_some(())
        })
    };
    let first = sweep(&ana).stdout;
    holds(&first, 8);
    let second = sweep(&bo).stdout;
    [&second, &first].iter().for_each(|id| holds(id, 4));
    cluster.with(&cy, &["run", "--gpus", "4", "true"]).ok();
    [&second, &first].iter().for_each(|id| holds(id, 4));
}

#[test]
fn nobody_waits_for_a_whole_sweep_not_even_its_own_user() {
    let cluster = Cluster::new("spark.allot.scheduler.reserveAfter 300ms");
    let _workers = [cluster.worker("a", 2, ""), cluster.worker("b", 2, "")];
    let array = cluster.detach(&SWEEP, "sleep 0.05");
    cluster.wait_for_cards(&[1.0; 4]);
    cluster.attach(&["--gpus", "2"], "true").finish().ok();
    cluster.attach(&["--gpus", "1", "--gang", "4"], "true").finish().ok();
    cluster.wait_for_cards(&[1.0; 4]);
    assert_eq!(cluster.json(&["show", &array])["tasks"]["failed"], 0);
}

#[test]
fn under_the_cap_a_users_sweep_makes_way_for_their_own_work() {
    for (reserve_after, priority) in [("1h", "1"), ("300ms", "0")] {
        let cluster = Cluster::new(&format!(
            "spark.allot.scheduler.maxDevicesPerUser 3\nspark.allot.scheduler.reserveAfter {reserve_after}"
        ));
        let _workers = [cluster.worker("a", 4, ""), cluster.worker("b", 4, "")];
        let array = cluster.detach(&SWEEP, "sleep 0.0$(($ALLOT_TASK_ID % 10))");
        cluster.wait_for_tasks(&array, "running", 3);
        cluster.attach(&["--gpus", "3", "--priority", priority], "true").finish().ok();
        cluster.wait_for_tasks(&array, "running", 3);
    }
}

//! Paging and searching the lists of workers and applications.

use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, until};
use crate::sandbox::{assert_has, have, wait_for};

#[test]
fn long_lists_are_paged_and_searched() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let cluster = Cluster::new("");
    let _workers = [cluster.worker("small", 1, "spark.allot.worker.label.rack=B7"), cluster.worker("large", 70, "")];
    let id = cluster.detach(&["--gpus", "1", "--where", "host=small"], &until("go"));
    for number in 0..55 {
        cluster.detach(&["--gpus", "1", "--where", "host=small", "--name", &format!("Änd-{number}")], "true");
    }
    let count = |path: &str, text: &str| cluster.page(path).matches(text).count();
    assert_eq!((count("/", "class=\"tile "), count("/workers/large", "class=\"tile ")), (65, 70));
    assert_has(&cluster.page("/"), &["and 6 more devices", "All 55 that are waiting"]);
    let hosts = |query: &str| ["small", "large"].map(|host| count(&format!("/?{query}"), &format!(">{host}</a>")));
    for query in ["q=rack%3Db7", "q=admin+SMA", &format!("q={id}")] {
        assert_eq!(hosts(query), [1, 0], "{query}");
    }
    assert_eq!([hosts("show=free"), hosts("show=trouble"), hosts("q=small&show=free")], [[0, 1], [0, 0], [0, 0]]);
    let rows = ["show=waiting", "show=waiting&page=2", "q=%C3%A4nd-5", "show=failed"];
    assert_eq!(rows.map(|query| count(&format!("/apps?{query}"), ">Änd-")), [50, 5, 6, 0]);
}

#[test]
fn a_search_finds_work_by_name_and_a_free_device_of_the_kind_that_it_names() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let cluster = Cluster::new("");
    let entry = |name| json!({"id": {"componentName": "spark.worker", "resourceName": name}, "count": 1});
    let file = cluster.sandbox.write("both.json", json!([entry("gpu"), entry("fpga")]).to_string());
    let _worker = cluster.worker("w", 0, &format!("spark.worker.resourcesFile={file}"));
    cluster.detach(&["--gpus", "1", "--name", "training"], &until("go"));
    let finds = |query| !cluster.page(&format!("/?{query}")).contains("No worker matches");
    assert_eq!(["q=train", "show=free", "show=free&q=fpga+w", "show=free&q=gpu"].map(finds), [true, true, true, false]);
    let other = cluster.new_token(&["other"]);
    assert_has(&cluster.get_with(&other, "/?q=train").body, &["No worker matches"]);
}

#[test]
fn each_task_is_found_among_megabytes_of_the_others_output() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(1);
    let script = "[ $(({task} % 2)) = 0 ] || seq 400000; echo end of {task}";
    cluster.allot(&["wait", &cluster.detach(&["--gpus", "1", "--array", "0-4"], script)]).ok();
    for task in 0..5 {
        let page = cluster.page(&format!("/apps/0/logs?task={task}"));
        assert_eq!(
            (page.matches("end of ").count(), page.contains(&format!("end of {task}"))),
            (1, true),
            "task {task}"
        );
    }
}

#[test]
fn the_history_is_searched_and_counted_after_a_restart() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let mut cluster = Cluster::new("");
    let other = cluster.new_token(&["other"]);
    for name in ["sweep-1", "sweep-2", "sweeper"] {
        cluster.detach(&["--conf=spark.allot.waitForWorkers=true", "--name", name], "true");
    }
    cluster.allot(&["kill", "0", "2"]).ok();
    cluster.master.stop(Signal::TERM);
    cluster.start_master();
    for (query, found) in [
        ("", "3 applications match."),
        ("show=ended", "2 applications match."),
        ("q=sweep", "2 applications match, followed by 1"),
        ("q=sweep-1", "1 application matches."),
        ("q=admin+2&show=killed", "1 application matches."),
        ("from=2020-01-01&to=9999-12-31", "3 applications match."),
        ("to=2020-01-01", "No application matches."),
        ("from=9999-01-01&show=ended&q=sweep", "No application matches."),
    ] {
        assert_has(&cluster.page(&format!("/apps?{query}")), &[found]);
    }
    assert_has(&cluster.get_with(&other, "/apps?q=sweep").body, &["No application matches."]);
}

#[test]
fn the_charts_and_a_workers_changes_outlast_a_restart() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (mut cluster, _worker) = Cluster::with_gpus(4);
    cluster.allot(&["team", "set", "vision", "--quota", "gpu=2", "--add", "admin"]).ok();
    let id = cluster.detach(&["--gpus", "3"], &until("go"));
    cluster.allot(&["cordon", "w", "gpu:3", "--reason", "loud"]).ok();
    let has_past =
        |cluster: &Cluster, path: &str, figures: &str| cluster.page(path).contains(&format!(" ago: {figures}"));
    let (of_cluster, of_team) = ("4 connected, 3 allocated", "3 held, 2 quota, 1 borrowed");
    wait_for("a sample", || {
        (has_past(&cluster, "/", of_cluster) && has_past(&cluster, "/teams", of_team)).then_some(())
    });
    cluster.allot(&["kill", &id]).ok();
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    assert!(has_past(&cluster, "/", of_cluster) && has_past(&cluster, "/teams", of_team));
    assert_has(&cluster.page("/workers/w"), &["admin cordoned gpu 3: loud"]);
}

#[test]
fn a_gang_stage_has_no_list_of_tasks() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(0);
    let file = cluster.sandbox.write("job.toml", "[[stage]]\nname = 'a'\ngang = 2\ncommand = ['sleep', '600']");
    cluster.allot(&["submit", "--detach", &file]).ok();
    let reply = cluster.get_with(&cluster.own_token("admin"), "/apps/0/tasks");
    assert_has(&reply.body, &["that stage is a gang, and has no tasks"]);
}

#[test]
fn a_cordon_does_not_hide_that_a_worker_drains() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, worker) = Cluster::with_gpus(1);
    cluster.detach(&["--gpus", "1"], &until("go"));
    cluster.allot(&["cordon", &worker.id]).ok();
    cluster.allot(&["drain", "--no-wait", &worker.id]).ok();
    assert_has(&cluster.page("/"), &["cordoned and draining"]);
}

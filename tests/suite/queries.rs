//! The tables and the JSON of the client's queries.

use serde_json::json;

use crate::cluster::{Cluster, own_host, until};
use crate::sandbox::{ALLOT, Sandbox, assert_has};

fn squeezed(text: &str) -> String {
    text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_query_tells_the_same_story_as_a_table_and_as_json() {
    let (cluster, worker) = Cluster::with_gpus(2);
    cluster.attach(&["--name", "broken"], "echo out; echo err >&2; exit 3").finish();
    let id = cluster.detach(&["--name", "train", "--gpus", "1/3", "--cpus", "2", "--memory", "1g"], &until("go"));
    let table = |args: &[&str]| squeezed(&cluster.allot(args).ok().stdout);
    assert_has(&table(&["status"]), &["workers 1 alive, 0 lost", "1 running, 0 waiting", "gpu 0.333 of 2 in use"]);
    assert_has(&table(&["workers"]), &[&format!("{} w alive 2/16 1/8 GiB gpu 0.333/2", worker.id)]);
    assert_has(&table(&["devices"]), &[&format!("gpu 0 - healthy 0.333 {id} (0.333, admin)"), "gpu 1 - healthy 0 -"]);
    assert_has(&table(&["apps"]), &["broken failed", "exited with status 3", &format!("{id} train running")]);
    assert_has(&table(&["show", &id]), &["request 1/3 gpu, 2 cores, 1 GiB of memory", "with gpu 0 (1/3)"]);

    assert_eq!(cluster.json(&["status"])["cores"], json!({"total": 16, "used": 2}));
    let listed = &cluster.json(&["workers"])[0];
    assert_eq!(
        ["id", "host", "state", "cores", "memory_mib", "resources"].map(|field| listed[field].clone()),
        [json!(worker.id), json!("w"), json!("alive"), json!(16), json!(8192), json!({"gpu": ["0", "1"]})]
    );
    let shown = cluster.json(&["show", "0"]);
    assert_eq!((&shown["state"], &shown["exit"]), (&json!("failed"), &json!({"code": 3})));
    assert_eq!(shown["tasks"], json!({"total": 1, "finished": 0, "failed": 1, "running": 0, "retried": 0}));
    assert_eq!(cluster.json(&["apps"])[0], shown);
    assert_eq!(cluster.json(&["why", "0"])["reason"], "exited with status 3");
    assert_eq!(cluster.json(&["logs", "0"]), json!({"stdout": "out\n", "stderr": "err\n"}));
    assert_eq!(cluster.json(&["kill", &id])["state"], "killed");
    assert_eq!(cluster.json(&["kill", "0"])["state"], "failed");
}

#[test]
fn users_text_cannot_steer_the_terminal() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let name = "a\x1b[2J\nb\u{202e}";
    let refusal = cluster.allot(&["run", "--name", name, name]).stderr;
    let shown = [refusal, cluster.allot(&["apps"]).ok().stdout, cluster.allot(&["show", "0"]).ok().stdout];
    assert!(
        shown.iter().all(|text| text.contains("a\\u{1b}[2J\\nb") && !text.contains(['\x1b', '\u{202e}'])),
        "{shown:?}"
    );
    assert_eq!(cluster.json(&["show", "0"])["name"], name);
}

#[test]
fn unknown_applications_and_missing_masters_have_their_own_statuses() {
    let cluster = Cluster::new("spark.deploy.retainedApplications 1");
    let _worker = cluster.worker("w", 0, "");
    for _ in 0..2 {
        cluster.attach(&[], "true").finish().ok();
    }
    for id in ["0", "app-19990101000000-0001", "../x"] {
        for query in ["show", "why", "logs", "kill"] {
            cluster.allot(&[query, id]).says(2, &["there is no application"]);
        }
    }
    cluster.allot(&["wait", "2"]).says(125, &["there is no application"]);
    let (sandbox, nobody) = (Sandbox::new(), format!("{}:7077", own_host()));
    sandbox.run(ALLOT, &["status", "--master", &nobody]).says(1, &["cannot reach a master", &nobody, "--master"]);
    sandbox.run(ALLOT, &["run", "--master", &nobody, "true"]).says(125, &["cannot reach a master"]);
    cluster.sandbox.run(ALLOT, &["status", "--master", &format!("spark+allot://{nobody},{}", cluster.address)]).ok();
}

//! Who may call which route with which method, and what the actions record.

use rustix::process::Signal;

use super::Reply;
use crate::cluster::{Cluster, until};
use crate::sandbox::{assert_has, have};

const OF_APPLICATION: [&str; 5] = ["hold", "release", "requeue", "update", "kill"];
const OF_WORKER: [&str; 3] = ["cordon", "drain", "uncordon"];

impl Cluster {
    fn post(&self, token: &str, path: &str, form: &str) -> Reply {
        self.get(path, &["--oauth2-bearer", token, "--data", form])
    }

    /// The status of each action on application 0, and then on worker `w`.
    fn try_every_action(&self, token: &str) -> Vec<u32> {
        let paths = OF_APPLICATION
            .map(|it| format!("/apps/0/{it}"))
            .into_iter()
            .chain(OF_WORKER.map(|it| format!("/workers/w/{it}")));
        paths.map(|path| self.post(token, &path, "priority=-1").status).collect()
    }
}

#[test]
fn each_role_may_take_only_its_own_actions() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(1);
    let [owner, other] = ["owner", "other"].map(|user| cluster.new_token(&[user]));
    cluster.with(&owner, &["run", "--detach", "sh", "-c", &until("go")]).ok();
    for token in [other, cluster.new_token(&["guest", "--role", "viewer"]), cluster.own_token("worker")] {
        assert_eq!(cluster.try_every_action(&token), [403; 8]);
    }
    assert_eq!(cluster.json(&["show", "0"])["changes"], serde_json::json!([]));
    assert_eq!(cluster.try_every_action(&owner), [200, 200, 200, 200, 200, 403, 403, 403]);
    assert_eq!(cluster.try_every_action(&cluster.own_token("admin")), [409, 409, 409, 409, 200, 200, 200, 200]);
    assert_has(&cluster.allot(&["show", "0"]).ok().stdout, &["owner held it", "owner requeued it", "owner killed it"]);
}

#[test]
fn a_route_takes_only_the_methods_that_the_table_names() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(1);
    let (id, admin) = (cluster.detach(&[], &until("go")), cluster.own_token("admin"));
    for (method, path) in [
        ("GET", "/apps/0/kill"),
        ("PUT", "/apps/0/kill"),
        ("DELETE", "/apps/0"),
        ("POST", "/"),
        ("OPTIONS", "/apps/0/kill"),
        ("POST", "/healthz"),
    ] {
        assert_eq!(cluster.get(path, &["--oauth2-bearer", &admin, "--request", method]).status, 405, "{method} {path}");
    }
    assert_eq!(cluster.state(&id), "running");
}

#[test]
fn kill_enabled_false_turns_every_action_off_without_a_restart() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(1);
    cluster.detach(&[], &until("go"));
    assert_has(&cluster.page("/apps/0"), &["Kill…"]);
    cluster.sandbox.write("master.conf", "spark.deploy.recoveryDirectory store\nspark.ui.killEnabled false");
    cluster.master.signal(Signal::HUP);
    cluster.master.wait_for_stderr("reloaded");
    assert_eq!(cluster.try_every_action(&cluster.own_token("admin")), [403; 8]);
    assert!(!(cluster.page("/apps/0") + &cluster.page("/workers/w")).contains("<dialog"));
}

#[test]
fn the_download_of_a_log_that_has_lost_its_beginning_says_so_in_its_name() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 0, "spark.allot.worker.maxLogSize=1m");
    cluster.allot(&["wait", &cluster.detach(&[], "seq 500000; echo short >&2")]).ok();
    let head = |stream| {
        cluster.get_with(&cluster.own_token("admin"), &format!("/apps/0/logs/download?executor=0&stream={stream}")).head
    };
    assert_has(&(head("stdout") + &head("stderr")), &["-stdout-partial.log", "-stderr.log"]);
}

#[test]
fn a_download_link_opens_that_one_log_and_nothing_else() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(1);
    cluster.allot(&["run", "sh", "-c", "echo out; echo err >&2"]).ok();
    let link = cluster.post(&cluster.own_token("admin"), "/apps/0/logs/download?executor=0&stream=stderr", "").body;
    assert_eq!(cluster.get(&link, &[]).body, "err\n");
    let pass = link.rsplit_once('=').unwrap().1;
    for path in [link.replace("stderr", "stdout"), link.replace("/download", ""), format!("/sign-in?pass={pass}")] {
        assert_eq!(cluster.get(&path, &[]).status, 401, "{path}");
    }
    assert_eq!(cluster.get("/", &["--header", &format!("Allot-Session: {pass}")]).status, 401);
}

//! `spark.allot.master.eventScript`, and the example that posts to a chat.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::sandbox::{MARK, Sandbox, WORKER, repository, wait_for};

fn with_script(script: &str) -> Cluster {
    with_script_and(script, "spark.worker.timeout 1s")
}

pub(crate) fn with_script_and(script: &str, properties: &str) -> Cluster {
    let sandbox = Sandbox::new();
    let script = sandbox.executable("on-event", &format!("#!/bin/sh\n{script}\n"));
    let properties =
        format!("spark.deploy.recoveryDirectory store\n{properties}\nspark.allot.master.eventScript {script}");
    Cluster::within(sandbox, &properties)
}

pub(crate) fn event(cluster: &Cluster, name: &str) -> Value {
    wait_for(name, || {
        let text = std::fs::read_to_string(cluster.sandbox.path("events")).ok()?;
        text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).find(|event| event["event"] == name)
    })
}

#[test]
fn the_start_and_the_end_of_work_are_told_without_its_arguments() {
    let cluster = with_script("cat >>events");
    let _worker = cluster.worker("w", 0, "");
    let id = cluster.detach(&["--name", "fit"], "exit 3 # secret");
    assert_eq!(event(&cluster, "application_started")["id"], id);
    let ended = event(&cluster, "application_ended");
    assert_eq!(
        [&ended["name"], &ended["user"], &ended["state"], &ended["exit"]],
        [&json!("fit"), &json!("admin"), &json!("failed"), &json!({"code": 3})]
    );
    assert!(!ended.to_string().contains("secret"));
}

#[test]
fn a_lost_worker_and_a_lost_device_are_told() {
    let cluster = with_script("cat >>events");
    cluster.worker("w", 2, "").process.stop(Signal::KILL);
    assert_eq!(event(&cluster, "worker_lost")["host"], "w");
    let _worker = cluster.worker("w", 1, "");
    assert_eq!(event(&cluster, "device_lost")["address"], "1");
}

#[test]
fn a_worker_that_cannot_start_what_another_runs_is_told_as_paused() {
    let cluster = with_script("cat >>events");
    std::fs::create_dir(cluster.sandbox.path("only-a")).unwrap();
    cluster.sandbox.executable("only-a/train", "#!/bin/sh\nsleep 600\n");
    let mut able = cluster.sandbox.command(WORKER, &cluster.worker_args("a", 1, ""));
    let able = cluster.sandbox.spawn(able.env("PATH", cluster.sandbox.path("only-a") + ":/usr/bin:/bin"));
    able.word_after("registered as ");
    let mark = format!("{MARK}={}", cluster.sandbox.root.display());
    let submit = || cluster.allot(&["run", "--detach", "--clean-env", "--env", &mark, "--gpus", "1", "train"]).ok();
    submit();
    let _unable = cluster.worker("b", 1, "");
    submit();
    assert!(event(&cluster, "worker_paused")["reason"].as_str().unwrap().contains("cannot start"));
}

#[test]
fn a_faulty_device_is_told() {
    let cluster = with_script("cat >>events");
    let check = cluster.sandbox.executable("check", "#!/bin/sh\necho too hot; exit 1\n");
    let _worker = cluster.worker("w", 1, &format!("spark.allot.worker.resource.gpu.healthScript={check}"));
    assert_eq!(event(&cluster, "device_faulty")["address"], "0");
}

#[test]
fn a_script_that_hangs_holds_up_neither_work_nor_the_masters_end() {
    let mut cluster = with_script("echo $$ >pid; exec sleep 600");
    let _worker = cluster.worker("w", 0, "");
    cluster.attach(&[], "true").finish().ok();
    cluster.sandbox.pid_in("pid");
    cluster.attach(&[], "true").finish().ok();
    cluster.master.stop(Signal::TERM).ok();
}

#[test]
fn a_script_that_fails_is_logged_and_gets_the_next_event() {
    let cluster = with_script("cat >>events; exit 9");
    let _worker = cluster.worker("w", 0, "");
    cluster.detach(&[], "true");
    cluster.master.wait_for_stderr("ended with exit status: 9");
    event(&cluster, "application_ended");
}

#[test]
fn the_example_posts_a_failure_to_a_webhook_with_the_users_words_as_plain_text() {
    let chat = TcpListener::bind("127.0.0.1:0").unwrap();
    let (example, address) = (repository().join("docs/examples/post_to_chat.py"), chat.local_addr().unwrap());
    let cluster = with_script(&format!("ALLOT_WEBHOOK_URL=http://{address}/hook exec python3 {}", example.display()));
    let _worker = cluster.worker("w", 0, "");
    let id = cluster.detach(&["--name", "<!channel>"], "exit 3");
    chat.set_nonblocking(true).unwrap();
    let mut request = BufReader::new(wait_for("the post", || chat.accept().ok()).0);
    let headers: Vec<_> = request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = headers.iter().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap().parse().unwrap();
    let body: Value = serde_json::from_reader(request.by_ref().take(length)).unwrap();
    request.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    assert_eq!(body, json!({"text": format!("&lt;!channel&gt; ({id}) of admin: failed, exited with status 3")}));
}

//! What the README, the docs and `config/` show really works.

use std::fs;

use serde_json::json;

use crate::cluster::{Cluster, own_host};
use crate::sandbox::{ALLOT, MASTER, Sandbox, WORKER, assert_has, have, repository};

fn read(name: &str) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

fn path(name: &str) -> String {
    repository().join(name).to_str().unwrap().into()
}

#[test]
fn the_readmes_first_command_prints_what_the_readme_says() {
    let readme = read("README.md");
    let first = readme.split("```sh\n").nth(1).unwrap().lines().next().unwrap();
    let words = shlex::split(first.strip_prefix("cargo run -- ").unwrap()).unwrap();
    let sandbox = Sandbox::new();
    let printed = sandbox.spawn(&mut sandbox.command(ALLOT, &words)).finish().ok().stdout;
    assert_has(&printed, &["\"gpu\":{\"addresses\":[\"0\",\"1\"]"]);
    assert_has(&readme, &[&printed]);
}

#[test]
fn the_reference_page_is_the_one_that_the_table_of_keys_gives() {
    let page = Sandbox::new().run(ALLOT, &["settings"]).ok().stdout;
    assert!(page == read("docs/reference/settings.md"), "run: cargo run -- settings > docs/reference/settings.md");
}

#[test]
fn the_example_plan_gives_the_table_in_the_docs() {
    let table = Sandbox::new().run(ALLOT, &["plan", &path("docs/examples/plan.json")]).ok().stdout;
    assert_has(&table, &["gpu 1 (0.25)", "train is waiting"]);
    assert_has(&read("docs/reference/allocation.md"), &[&table]);
    let capped = Sandbox::new().run(ALLOT, &["plan", &path("docs/examples/plan.json"), "--conf", "spark.cores.max=4"]);
    assert_eq!(capped.ok().stdout.matches("start  etl").count(), 1);
}

#[test]
fn the_offline_examples_print_what_their_pages_say() {
    for page in ["docs/reference/profiles.md", "docs/admin/yarn.md"].map(read) {
        let words = shlex::split(page.split("```sh\nallot ").nth(1).unwrap().lines().next().unwrap()).unwrap();
        let sandbox = Sandbox::new();
        let printed = sandbox.spawn(&mut sandbox.command(ALLOT, &words)).finish().ok().stdout;
        assert_has(&page, &[&format!("```text\n{printed}```")]);
    }
}

#[test]
fn every_line_of_the_example_settings_is_valid() {
    let sandbox = Sandbox::new();
    let uncommented =
        |name: &str| sandbox.write(name, read(&format!("config/{name}")).replace("\n#spark.", "\nspark."));
    let mut check = sandbox.command(WORKER, &["--check", "--json", "--properties-file", &uncommented("worker.conf")]);
    check.args(["--conf=spark.allot.worker.allowRoot=true", "--conf=spark.allot.worker.enforce=none"]);
    let ended = sandbox.spawn(check.current_dir(repository())).finish();
    assert_eq!(
        ended.stderr.lines().filter(|line| !line.contains("which is not run") && !line.contains("/opt/spark")).count(),
        0,
        "{}",
        ended.stderr
    );
    assert_eq!(ended.json()["resources"], json!({"gpu": ["0", "1"], "fpga": ["0000:3b:00.1"]}));

    let args = [
        "-h",
        &own_host(),
        "--conf=spark.deploy.recoveryDirectory=store",
        "--properties-file",
        &uncommented("master.conf"),
    ];
    let log = sandbox.spawn(&mut sandbox.command(MASTER, &args)).wait_for_stderr("listening on");
    assert!(!log.contains("warning"), "{log}");
}

#[test]
fn the_python_client_lists_submits_watches_and_reads() {
    if !have(&["python3", "-c", "import grpc, grpc_tools"]) {
        return;
    }
    let (cluster, worker) = Cluster::with_gpus(1);
    let mut python = cluster.sandbox.command("python3", &[&path("docs/examples/client.py"), &cluster.address]);
    let printed = cluster.sandbox.spawn(python.arg("store").env("PYTHONPATH", path("proto"))).finish().ok().stdout;
    let device = format!("{} gpu 0 used: 0.0\n", worker.id);
    assert_has(&printed, &[&device, "exited with status 0", r#"{"gpu":{"addresses":["0"],"share":0.5}}"#]);
}

#[test]
fn the_grpcurl_commands_need_nothing_but_reflection() {
    if !have(&["grpcurl", "-version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(1);
    let page = read("docs/reference/grpc.md").replace("127.0.0.1:7077", &cluster.address);
    let page = page.replace("~/.local/state/allot/local-7077/master", "store");
    let commands = page.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let printed = cluster.sandbox.run("sh", &["-ec", commands]).ok().stdout;
    assert_has(&printed, &["allot.v1.ClusterService\n", "SERVING", "\"address\": \"0\"", "APPLICATION_STATE_FINISHED"]);
    // The second stage's "done", in base64.
    assert_has(&printed, &["5 of 5 tasks finished", "ZG9uZQo="]);
}

#[test]
fn the_protocol_is_clean_under_buf_lint() {
    if have(&["buf", "--version"]) {
        assert_eq!(Sandbox::new().run("buf", &["lint", &path("proto")]).ok().stdout, "");
    }
}

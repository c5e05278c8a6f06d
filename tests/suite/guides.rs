//! Runs the shell blocks of the README and the manual. A new one is run too, unless it is listed here.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::cluster::{Cluster, own_host};
use crate::sandbox::{ALLOT, Process, Sandbox, assert_has, repository, wait_for};

/// A page, a part of a line, and what runs that line's block or why nothing does.
const ELSEWHERE: [(&str, &str, &str); 17] = [
    ("README.md", "cargo run", "manual.rs"),
    ("README.md", "scripts/test", ".ci/run"),
    ("README.md", "cargo install", "nothing, as it is a release build; .ci/run type-checks what it builds"),
    ("README.md", "scripts/package", "packages.rs"),
    ("docs/admin/cluster.md", "allot-master", "below"),
    ("docs/tutorial.md", "allot", "below"),
    ("docs/user/devices.md", "scripts/test-gpu", "hardware/, on the stand-in"),
    ("docs/contributing/evidence.md", "--seeds 4000", "allot-sim, with fewer seeds"),
    ("docs/contributing/evidence.md", "scripts/chaos", "masters.rs, with fewer faults"),
    ("docs/reference/grpc.md", "grpc", "manual.rs"),
    ("docs/admin/masters.md", "allot-", "below"),
    ("docs/contributing/performance.md", "scripts/bench", "allot-bench, at a hundredth of the size"),
    ("docs/admin/security.md", "grpcurl", "access.rs"),
    ("docs/user/recipes.md", "_gang.py", "scripts/test-recipes"),
    ("docs/admin/services.md", "sudo", "packages.rs"),
    ("docs/user/spark.md", "allot spark-submit", "spark/setup.rs"),
    ("docs/user/spark.md", ":6066", "spark/cluster_mode.rs, in its own words"),
];

pub(crate) fn blocks(page: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// The README and every page under `docs`.
fn pages() -> Vec<String> {
    let (mut pages, mut folders) = (vec!["README.md".to_owned()], vec!["docs".to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(repository().join(&folder)).unwrap().map(Result::unwrap) {
            let path = format!("{folder}/{}", entry.file_name().display());
            if entry.path().is_dir() {
                folders.push(path);
            } else if path.ends_with(".md") {
                pages.push(path);
            }
        }
    }
    pages.sort();
    pages
}

/// With our programs, and then the sandbox's own, first on the PATH.
pub(crate) fn shell(sandbox: &Sandbox, script: &str) -> Command {
    let mut command = sandbox.command("bash", &["-eo", "pipefail", "-c", script]);
    let (ours, rest) = (Path::new(ALLOT).parent().unwrap().display(), std::env::var("PATH").unwrap());
    command.env("PATH", format!("{ours}:{}:{rest}", sandbox.path("bin")));
    command
}

#[test]
fn every_command_that_a_user_is_shown_succeeds_on_a_cluster_like_the_one_it_speaks_of() {
    let cluster = Cluster::new("");
    let (sandbox, addresses) = (&cluster.sandbox, (0..16).map(|it| it.to_string()).collect::<Vec<_>>());
    let card = json!({"model": "A100", "memory_mib": 40960, "linked": addresses.join(",")});
    let attributes: serde_json::Value = addresses.iter().map(|it| (it.clone(), card.clone())).collect();
    let id = |name| json!({"componentName": "spark.worker", "resourceName": name});
    let entries =
        json!([{"id": id("gpu"), "addresses": addresses, "attributes": attributes}, {"id": id("fpga"), "count": 1}]);
    let file = sandbox.write("devices.json", entries.to_string());
    let _worker = cluster.worker(
        "node3",
        0,
        &format!("spark.worker.resourcesFile={file}\nspark.allot.worker.cores=64\nspark.allot.worker.memory=64g"),
    );
    ["bin", "data", "spark/conf", "hadoop"].iter().for_each(|folder| fs::create_dir_all(sandbox.path(folder)).unwrap());
    std::os::unix::fs::symlink(repository().join("docs"), sandbox.path("docs")).unwrap();
    for program in ["bin/python", "bin/torchrun", "infer", "transcribe", "synthesise", "x"] {
        sandbox.executable(program, "#!/bin/sh\n[ \"$ALLOT_RESOURCES\" != {} ]\n");
    }
    ["inputs.txt", "data/a.wav", "spark/conf/spark-env.sh"].iter().for_each(|name| _ = sandbox.write(name, ""));
    sandbox.write("hadoop/yarn-site.xml", "<configuration/>");

    let mut unused = ELSEWHERE.to_vec();
    for (page, block) in pages().iter().flat_map(|page| blocks(page).into_iter().map(move |block| (page, block))) {
        let is_it = |(its_page, part, _): &(&str, &str, &str)| its_page == page && block.contains(part);
        unused.retain(|entry| !is_it(entry));
        if !ELSEWHERE.iter().any(is_it) {
            // The token is pasted by someone else, and the README's line for Spark is run with Spark.
            let block = (block.replace("allot login MASTER-HOST:7077", "HOME=$HOME/other allot login <token"))
                .replace("--expires 90d", "--expires 90d >token")
                .replace("\nallot spark-submit", "\n#")
                .replace("/etc/hadoop/conf", "hadoop");
            let mut command = shell(sandbox, &block);
            command.env("ALLOT_MASTER", &cluster.address).env("SPARK_HOME", sandbox.path("spark"));
            let ended = sandbox.spawn(&mut command).finish();
            assert_eq!(ended.status, 0, "in {page}:\n{block}{}", ended.stderr);
        }
    }
    assert_eq!(unused, []);
}

#[test]
fn the_tutorial_works_from_top_to_bottom_on_four_gpus() {
    let (cluster, _worker) = Cluster::with_gpus(4);
    let mut printed = String::new();
    for block in blocks("docs/tutorial.md") {
        let mut command = shell(&cluster.sandbox, &block);
        let ended = cluster.sandbox.spawn(command.env("ALLOT_MASTER", &cluster.address)).finish();
        assert_eq!(ended.status, 0, "{block}{}", ended.stderr);
        printed += &ended.stdout;
    }
    assert_has(&printed, &["learning rate 0.01, seed 2", "waiting for gpu", "by 30m to 1h 30m", "report written"]);
}

#[test]
fn the_daemons_start_as_an_administrator_is_shown() {
    for (page, index) in [
        ("docs/admin/cluster.md", 0),
        ("docs/admin/cluster.md", 1),
        ("docs/admin/masters.md", 0),
        ("docs/admin/masters.md", 1),
    ] {
        let (sandbox, host) = (Sandbox::new(), own_host());
        std::os::unix::fs::symlink(repository().join("config"), sandbox.path("config")).unwrap();
        std::os::unix::fs::symlink(".local/state/allot/master/worker.token", sandbox.path("worker.token")).unwrap();
        sandbox.write("master.conf", "");
        let start = |line: &str| {
            let line = line
                .replace("0.0.0.0", &host)
                .replace("MASTER-HOST", &host)
                .replace("a:7077,b:7077,c:", &format!("{host}:1,{host}:"));
            let mut command = shell(&sandbox, &format!("exec env {line}"));
            command.env("SPARK_MASTER_HOST", &host).env("ALLOT_MASTER", format!("{host}:7077"));
            if line.contains("--restore") {
                command.env("XDG_STATE_HOME", sandbox.path("new"));
            }
            sandbox.spawn(command.env("SPARK_WORKER_OPTS", "-Dspark.allot.worker.lockDir=locks"))
        };
        let block = &blocks(page)[index];
        let mut daemons: Vec<Process> = Vec::new();
        for line in (page == "docs/admin/masters.md").then_some("allot-master").into_iter().chain(block.lines()) {
            let mut process = start(line);
            if !line.contains("allot-") || ["--check", "--backup", "--restore"].iter().any(|flag| line.contains(flag)) {
                process.finish().ok();
                continue;
            }
            wait_for(line, || {
                assert_eq!(process.child.try_wait().unwrap(), None, "{line}");
                let log = process.wait_for_stderr("");
                (log.contains("listening on") || log.contains("registered as")).then_some(())
            });
            daemons.push(process);
        }
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere_and_the_readme_lists_every_page() {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for page in pages() {
        let path = repository().join(&page);
        assert!(
            page == "README.md" || read(&repository().join("README.md")).contains(&format!("]({page}) |")),
            "{page}"
        );
        for link in
            read(&path).split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|it| !it.contains("://"))
        {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let is_heading = |line: &str| line.starts_with('#') && anchor(line.trim_start_matches('#').trim()) == part;
            assert!(target.exists() && (part.is_empty() || read(&target).lines().any(is_heading)), "{page}: {link}");
        }
    }
}

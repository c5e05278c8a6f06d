//! Limits through cgroups, on device files of the test's own. They have the numbers of harmless devices.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::Machine;
use crate::cgroups::{cgroup_of, cgroups_of, mounts};
use crate::cluster::{Cluster, Worker, until};
use crate::sandbox::{Sandbox, WORKER, assert_has, send, skip_where_not_permitted, wait_for};

/// Prints the minors of the cards that can be opened, and what CUDA would be told.
pub(super) const LOOK: &str = "for n in 0 1 2 3; do (: <pairs.root/dev/nvidia$n) 2>/dev/null && printf $n; done; \
                    echo \" $CUDA_VISIBLE_DEVICES $ALLOT_RESOURCE_GPU\"";

/// Whether this account may make cgroups there.
pub(super) fn may_divide(controller: Option<&str>) -> bool {
    let is_open = |mount: &String| rustix::fs::access(mount.as_str(), rustix::fs::Access::WRITE_OK).is_ok();
    rustix::process::geteuid().is_root() && mounts(controller).first().is_some_and(is_open)
}

/// A worker that sees no hierarchy at these places, as on a machine that lacks them.
fn worker_without(cluster: &Cluster, machine: &Machine, hidden: &[String], settings: &str) -> Worker {
    let script = hidden.iter().map(|mount| format!("umount {mount} && ")).collect::<String>() + r#"exec "$@""#;
    let mut command = cluster.sandbox.command("unshare", &["--mount", "sh", "-c", &script, "sh", WORKER]);
    machine.start(cluster, command.args(machine.worker_args(cluster, settings)))
}

/// The cgroups that the process is in and that are its own.
fn cgroups_of_task(pid: i32) -> Vec<PathBuf> {
    cgroups_of(pid).into_values().filter(|cgroup| cgroup.to_string_lossy().contains("/task-")).collect()
}

fn work_opens_only_its_own_cards(controller: Option<&str>, hidden: &[String]) {
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "pairs");
    let may_unshare = Command::new("unshare").args(["--mount", "true"]).status().is_ok_and(|it| it.success());
    if !may_divide(controller) || !may_unshare || !machine.make_device_files() {
        return skip_where_not_permitted("device files, mount namespaces and cgroups of this version");
    }
    let mut worker = worker_without(&cluster, &machine, hidden, "spark.allot.worker.enforce=devices");
    let look = |options: &[&str]| cluster.attach(options, LOOK).finish().ok().stdout;
    assert_eq!(look(&[]), "  \n");
    // Minors run against indices here.
    assert_eq!(look(&["--gpus", "1", "--where", "gpu.address=2"]), "1 0 0\n");
    assert_eq!(look(&["--gpus", "2", "--where", "gpu.address!=0"]), "02 0,1 0,1\n");
    assert_eq!(look(&["--gpus", "0.5", "--gpu-uuids"]), "3 GPU-9a120000 0\n");

    let script = format!("echo $$ >task-{{task}}; {}; {LOOK}", until("go"));
    let array = cluster.detach(&["--gpus", "1", "--array", "1-8"], &script);
    let pids = [1, 2, 3, 4].map(|task| cluster.sandbox.pid_in(&format!("task-{task}")));
    let made = cgroups_of_task(pids[0]);
    assert!(made.len() == 1 && made[0].starts_with(&mounts(controller)[0]), "{made:?}");
    cluster.wait_for_tasks(&array, "running", 4);
    assert_eq!(cluster.allot(&["exec", &array, "--task", "2", "sh", "-c", LOOK]).ok().stdout, "2 0 0\n");
    // The rules need no worker.
    worker.process.stop(Signal::KILL);
    cluster.sandbox.write("go", "");
    let _worker = worker_without(&cluster, &machine, hidden, "spark.allot.worker.enforce=devices");
    cluster.allot(&["wait", &array]).ok();
    let seen = cluster.allot(&["logs", &array]).ok().stdout;
    assert_eq!(seen.lines().filter(|line| ["3 0 0", "2 0 0", "1 0 0", "0 0 0"].contains(line)).count(), 8, "{seen}");
    wait_for("the executor's cgroup to go", || (!made[0].parent().unwrap().exists()).then_some(()));

    let killed = cluster.detach(&["--gpus", "1"], "echo $PPID >executor; echo $$ >task; exec sleep 1000");
    let made = cgroups_of_task(cluster.sandbox.pid_in("task"));
    assert_eq!(cluster.allot(&["exec", &killed, "sh", "-c", LOOK]).ok().stdout, "3 0 0\n");
    send(cluster.sandbox.pid_in("executor"), Signal::KILL);
    cluster.allot(&["wait", &killed]).says(125, &["executor process died"]);
    assert!(!made[0].parent().unwrap().exists());

    // A card whose file is not known cannot be told from the others.
    machine.set(2, "minor", json!(null));
    wait_for("the card to lose its file", || cluster.column("attributes")[2]["nodes"].is_null().then_some(()));
    assert_eq!(look(&["--gpus", "1", "--where", "gpu.address=2"]), "0123 2 2\n");
}

#[test]
fn work_opens_only_its_own_cards_under_cgroups_version_1() {
    work_opens_only_its_own_cards(Some("devices"), &mounts(None));
}

#[test]
fn work_opens_only_its_own_cards_under_cgroups_version_2() {
    work_opens_only_its_own_cards(None, &mounts(Some("devices")));
}

/// Under whichever version has the memory controller here.
#[test]
fn a_task_that_takes_more_memory_than_it_reserved_is_killed_alone_and_told_so() {
    let own = cgroup_of(std::process::id() as i32).unwrap_or_default();
    let has_v2 = fs::read_to_string(own.join("cgroup.subtree_control")).is_ok_and(|it| it.contains("memory"));
    if !(may_divide(Some("memory")) || (has_v2 && may_divide(None))) {
        return skip_where_not_permitted("cgroups with the memory controller");
    }
    let cluster = Cluster::new("");
    let parent = own.join(format!("allot-test-{}", std::process::id()));
    let below = if has_v2 { format!("spark.allot.worker.cgroupParent={}", parent.display()) } else { String::new() };
    let _worker = cluster.worker("w", 1, &format!("spark.allot.worker.enforce=memory\n{below}"));
    let take = |mib: &str| format!("exec dd if=/dev/zero of=/dev/null count=1 bs={mib}M");
    cluster.attach(&["--memory", "64m"], &take("20")).finish().ok();
    cluster.attach(&[], &take("100")).finish().ok();
    cluster.attach(&["--memory", "64m"], &take("100")).finish().says(137, &["going over the 64 MiB of memory"]);

    let array = cluster.detach(&["--memory", "64m", "--array", "1,2,3,100"], &take("{task}"));
    cluster.allot(&["wait", &array]);
    let shown = cluster.json(&["show", &array]);
    assert_eq!([&shown["tasks"]["finished"], &shown["failures"][0]["task"]], [3, 100]);
    assert_has(shown["failures"][0]["stderr"].as_str().unwrap(), &["going over the 64 MiB"]);
    let together = ["--conf=spark.executor.memory=64m", "--array", "100"];
    cluster.attach(&together, &take("{task}")).finish().says(137, &["going over the 64 MiB"]);
    wait_for("the cgroups to go", || (!has_v2 || fs::remove_dir(&parent).is_ok()).then_some(()));
}

#[test]
fn a_worker_that_cannot_enforce_says_so_and_does_not_start() {
    let sandbox = Sandbox::new();
    fs::set_permissions(&sandbox.root, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let program = sandbox.path("allot-worker");
    assert!(Command::new("cp").args([WORKER, &program]).status().unwrap().success());
    let start = |setting: &str| {
        let mut command = sandbox.command(&program, &["--conf=spark.allot.worker.lockDir=locks", "--conf", setting]);
        command.arg(format!("{}:1", crate::cluster::own_host()));
        if rustix::process::geteuid().is_root() {
            command.uid(65534);
        }
        sandbox.spawn(&mut command).finish()
    };
    start("spark.allot.worker.enforce=devices").says(1, &["cannot do what spark.allot.worker.enforce asks", "as root"]);
    start("spark.allot.worker.cgroupParent=tmp/a").says(1, &["cgroupParent", "tmp is no version 2 cgroup"]);

    let id = json!({"componentName": "spark.worker", "resourceName": "tpu"});
    sandbox.write("r.json", json!([{"id": id, "addresses": ["0"]}]).to_string());
    let check = ["--check", "--conf=spark.allot.worker.enforce=devices", "--conf=spark.worker.resourcesFile=r.json"];
    sandbox.run(WORKER, &check).says(0, &["access to some tpu is not enforced", "\"nodes\""]);
}

//! Workers that behave like machines of their own: each has a local disk, and can lose power and boot again.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::cgroups::{executor_cgroup, remove_cgroup};
use crate::cluster::{Cluster, Worker};
use crate::sandbox::wait_for;

pub(super) const SHORT_TIMEOUT: &str = "spark.worker.timeout 2s";

/// Leads from an executor's folder to `NAME/data` of its own worker. From there, `../..` is the sandbox.
pub(super) const LOCAL_DISK: &str = "/proc/self/cwd/../../data";

/// Starts a worker that has a [`LOCAL_DISK`].
pub(super) fn start(cluster: &Cluster, name: &str, gpus: u32) -> Worker {
    let worker = cluster.worker(name, gpus, "");
    fs::create_dir_all(cluster.sandbox.path(&format!("{name}/data"))).unwrap();
    worker
}

/// The master gives the worker up, while its work runs on.
pub(super) fn lose(cluster: &Cluster, worker: &mut Worker) {
    worker.process.stop(Signal::KILL);
    cluster.wait_for_worker(&worker.id, "state", json!("lost"));
}

/// Ends the worker, its executors and the work on its [`LOCAL_DISK`], none of which sees another end.
pub(super) fn cut_power(cluster: &Cluster, name: &str, worker: &mut Worker) {
    worker.process.stop(Signal::KILL);
    let folder = cluster.sandbox.root.join(name);
    let is_there = |pid: &i32| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(&folder));
    let mut cgroups = BTreeSet::new();
    wait_for("the machine's processes to end", || {
        let left: Vec<_> = cluster.sandbox.processes().into_iter().filter(is_there).collect();
        cgroups.extend(left.iter().filter_map(|pid| executor_cgroup(*pid)));
        for signal in [Signal::STOP, Signal::KILL] {
            for pid in &left {
                let _ = kill_process(Pid::from_raw(*pid).unwrap(), signal);
            }
        }
        left.is_empty().then_some(())
    });
    for cgroup in cgroups {
        remove_cgroup(&cgroup);
    }
}

/// Starts a worker after [`cut_power`], with records that are of an earlier boot.
pub(super) fn boot(cluster: &Cluster, name: &str, gpus: u32) -> Worker {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let edit = format!("s/{}/00000000-0000-0000-0000-000000000000/", boot_id.trim());
    cluster.sandbox.run("sh", &["-c", &format!("sed -i {edit} {name}/worker.json {name}/live/*/journal")]).ok();
    start(cluster, name, gpus)
}

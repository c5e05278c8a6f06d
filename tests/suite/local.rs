//! `allot local` and `allot run --local`.

use rustix::process::Signal;

use crate::cluster::{own_host, until};
use crate::sandbox::{ALLOT, Process, Sandbox, is_alive, repository, wait_for};

fn run_local(sandbox: &Sandbox, options: &[&str], script: &str) -> Process {
    sandbox.spawn(&mut sandbox.command(ALLOT, &[&["run", "--local"], options, &["--", "sh", "-c", script]].concat()))
}

#[test]
fn a_private_cluster_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    let ended = run_local(&sandbox, &["--fake", "gpu=4", "--gpus", "2"], "echo $CUDA_VISIBLE_DEVICES; exit 9").finish();
    assert_eq!((ended.status, &*ended.stdout, &*ended.stderr), (9, "0,1\n", ""));
    run_local(&sandbox, &["--fake", "gpu=1", "--gpus", "2"], "true")
        .finish()
        .says(125, &["needs 2 gpu, has 1", "--fake"]);
    run_local(&sandbox, &["--fake", "gpu"], "true").finish().says(125, &["gpu=4,fpga=2"]);
    run_local(&sandbox, &["--fake", "gpu=4000000000"], "true").finish().says(125, &["4096"]);
    assert_eq!(std::fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
    assert!(!sandbox.root.join(".local").exists());
}

#[test]
fn a_private_cluster_takes_its_command_along_however_it_ends() {
    for signal in [Signal::INT, Signal::HUP, Signal::KILL] {
        let sandbox = Sandbox::new();
        let mut run = run_local(&sandbox, &["--fake", "gpu=1"], &format!("echo ready; {}", until("never")));
        run.wait_for_stdout("ready");
        run.stop(signal);
        wait_for("every process to end", || sandbox.processes().is_empty().then_some(()));
    }
}

#[test]
fn private_clusters_on_one_host_take_only_the_devices_that_they_need() {
    let sandbox = Sandbox::new();
    let file = format!("spark.worker.resourcesFile={}", repository().join("config/resources.json").display());
    let options = ["--gpus", "1", "--conf", &file, "--conf", "spark.allot.worker.lockDir=locks"];
    let first = run_local(&sandbox, &options, &format!("echo $CUDA_VISIBLE_DEVICES; {}", until("never")));
    first.wait_for_stdout("0\n");
    assert_eq!(run_local(&sandbox, &options, "echo $CUDA_VISIBLE_DEVICES").finish().ok().stdout, "1\n");
}

#[test]
fn allot_local_serves_other_clients_and_finds_its_work_again_after_a_restart() {
    let (sandbox, host) = (Sandbox::new(), own_host());
    let master = format!("{host}:7077");
    let start = || {
        let process =
            sandbox.spawn(sandbox.command(ALLOT, &["local", "--fake", "gpu=2,fpga=1"]).env("SPARK_MASTER_HOST", &host));
        process.wait_for_stderr("1 fpga, 2 gpu");
        process
    };
    let mut local = start();
    let script = format!("echo $$ >pid; {}; echo $ALLOT_RESOURCE_FPGA", until("go"));
    sandbox.run(ALLOT, &["--master", &master, "run", "--detach", "--resource", "fpga=1", "sh", "-c", &script]).ok();
    let pid = sandbox.pid_in("pid");
    local.stop(Signal::INT).says(0, &["commands left running: 1"]);
    assert!(is_alive(pid));
    let _local = start();
    sandbox.write("go", "");
    assert_eq!(sandbox.run(ALLOT, &["logs", "-f", "0", "--master", &master]).ok().stdout, "0\n");
}

#[test]
fn a_private_cluster_ignores_the_settings_of_the_machines_real_master() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("site.conf", "spark.allot.master.host 0.0.0.0\nspark.allot.worker.dir real\n");
    let ended = run_local(&sandbox, &["--fake", "gpu=1", "--properties-file", &file], "echo ran").finish();
    assert_eq!((&*ended.stdout, &*ended.stderr, sandbox.root.join("real").exists()), ("ran\n", "", false));
}

#[test]
fn descriptors_that_the_worker_inherited_do_not_reach_commands() {
    let script = "exec 7>launcher.lock; \"$0\" run --local --fake gpu=1 -- ls -l /proc/self/fd";
    let listing = Sandbox::new().run("sh", &["-c", script, ALLOT]).ok().stdout;
    assert!(listing.contains("/alive") && !listing.contains("launcher.lock"), "{listing}");
}

#[test]
fn a_private_cluster_leaves_no_history_behind() {
    let sandbox = Sandbox::new();
    sandbox.run(ALLOT, &["run", "--local", "--", "echo", "private"]).ok();
    assert_eq!(sandbox.run("find", &[".", "-name", "history", "-o", "-name", "*.db"]).ok().stdout, "");
}

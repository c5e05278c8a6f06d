//! The bridge, spoken to as an installed plug-in of any age would. The executors' Java is a script that waits.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::submitting::pretend_spark;
use crate::cluster::Cluster;
use crate::sandbox::{Process, assert_has, send};

struct Plugin(Process);

impl Plugin {
    fn start(cluster: &Cluster, conf: Value) -> Self {
        let plugin = Self::say_hello(cluster, conf);
        plugin.0.wait_for_stdout("\"started\"");
        plugin
    }

    fn say_hello(cluster: &Cluster, conf: Value) -> Self {
        let home = pretend_spark(&cluster.sandbox, "4.0.0");
        std::fs::create_dir(cluster.sandbox.path("bin")).unwrap();
        let report = "echo \"${CUDA_VISIBLE_DEVICES-unset} $*\"; cat ../spark-resources.json";
        let java = format!("#!/bin/sh\n{report}; echo $$ >$HOME/$ALLOT_EXECUTOR_ID.pid; exec sleep 1000\n");
        cluster.sandbox.executable("bin/java", &java);
        let mut plugin = Self(cluster.sandbox.spawn(cluster.client(&["spark", "bridge"]).stdin(Stdio::piped())));
        plugin.say(json!({"type": "hello", "protocol": 1, "master": cluster.address, "conf": conf, "home": home,
            "version": "4.0.0", "java_home": cluster.sandbox.root, "java_options": ["-Dlog={{EXECUTOR_ID}}.log"]}));
        plugin
    }

    fn say(&mut self, message: Value) {
        writeln!(self.0.child.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    #[track_caller]
    fn hear_of_loss(&self, executor: u32) -> Value {
        let lines = self.0.wait_for_stdout(&format!("\"executor\":{executor},\"status\""));
        let messages = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages.into_iter().find(|it| it["type"] == "lost" && it["executor"] == executor).unwrap()
    }
}

fn one_executor() -> Value {
    json!({"spark.executor.instances": "1", "spark.executor.cores": "2", "spark.executor.resource.gpu.amount": "1"})
}

#[test]
fn a_driver_whose_named_master_is_away_is_not_told_to_start_one() {
    let mut cluster = Cluster::new("");
    cluster.master.stop(Signal::TERM);
    let plugin = Plugin::say_hello(&cluster, json!({}));
    plugin.0.wait_for_stdout("check that the master there is running");
}

#[test]
fn an_executor_whose_gpu_has_no_number_keeps_it_in_the_variable() {
    let cluster = Cluster::new("");
    let mig = json!([{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": ["MIG-ab"]}]);
    let file = cluster.sandbox.write("mig.json", mig.to_string());
    let _worker = cluster.worker("w", 0, &format!("spark.worker.resourcesFile={file}"));
    let _plugin = Plugin::start(&cluster, one_executor());
    let said = cluster.spawn(&["logs", "-f", "0"]).wait_for_stdout("componentName");
    assert!(said.starts_with("MIG-ab -cp "), "{said}");
    assert_has(&said, &["-Xmx1024M -Dlog=0.log", "--cores 2", "\"addresses\":[\"MIG-ab\"]"]);
}

#[test]
fn a_closed_connection_counts_against_tasks_only_if_the_worker_is_there_to_ask() {
    let (cluster, mut worker) = Cluster::with_gpus(1);
    let mut plugin = Plugin::start(&cluster, one_executor());
    cluster.sandbox.pid_in("0.pid");
    plugin.say(json!({"type": "gone", "executor": "0"}));
    assert_eq!(plugin.hear_of_loss(0)["counts"], true);

    let pid = cluster.sandbox.pid_in("1.pid");
    worker.process.stop(Signal::KILL);
    send(pid, Signal::KILL);
    plugin.say(json!({"type": "gone", "executor": "1"}));
    assert_eq!(plugin.hear_of_loss(1)["counts"], false);
}

#[test]
fn an_application_that_the_master_has_forgotten_lasts_as_long_as_its_executors() {
    let mut cluster = Cluster::new("spark.deploy.recoveryMode NONE");
    let _worker = cluster.worker("w", 1, "");
    let mut plugin = Plugin::start(&cluster, one_executor());
    cluster.sandbox.pid_in("0.pid");
    plugin.0.wait_for_stdout("executor 0 is starting");
    plugin.say(json!({"type": "ready", "executor": "0"}));
    plugin.say(json!({"type": "targets", "profiles": [{"id": 0, "count": 2, "resources": {}}]}));
    plugin.0.wait_for_stdout("more executors are waiting");
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    assert!(!plugin.0.wait_for_stdout("goes on with the executors that it has").contains("\"ended\""));
    plugin.say(json!({"type": "stop", "executor": "0"}));
    assert_eq!(plugin.hear_of_loss(0)["counts"], false);
    plugin.0.wait_for_stdout("\"ended\"");
}

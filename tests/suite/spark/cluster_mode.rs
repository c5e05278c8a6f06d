//! Drivers that run on a worker.

use serde_json::{Value, json};

use super::site::{Site, Spark, script};
use crate::cluster::until;
use crate::sandbox::{Ended, assert_has, wait_for};

pub(super) fn a_python_driver_runs_on_a_worker_with_its_own_gpu_and_is_supervised(spark: Spark) {
    let site = Site::new(spark, "");
    let (cluster, _worker) = (&site.cluster, site.worker("w", 2, ""));
    cluster.detach(&["--gpus", "1"], &until("done"));
    std::fs::copy(script("plain.py"), cluster.sandbox.path("my app.py")).unwrap();
    let options = format!(
        "--deploy-mode cluster --supervise spark.driver.resource.gpu.amount=1 spark.authenticate=true \
         spark.authenticate.secret=hunter2 'my app.py' {}",
        cluster.sandbox.path("tried")
    );
    let id = site.submit(&options).ok().stdout.trim_end().to_owned();
    wait_for("an executor", || site.processes_with("CoarseGrainedExecutorBackend").pop());
    assert_eq!(site.processes_with("hunter2"), [0; 0]);
    assert_has(
        &cluster.allot(&["why", &id]).stdout,
        &["attempt 2; before, it exited with status 7", "its executors are app-"],
    );

    let output = cluster.allot(&["logs", "-f", &id]).ok();
    assert_has(&output.stdout, &["result: 5050 {'gpu': ['1']}"]);
    assert!(!output.stderr.contains("outside Allot's ledger"), "{}", output.stderr);
    let apps = cluster.json(&["apps"]);
    let attempts: Vec<_> = apps[1]["executors"].as_array().unwrap().iter().map(|it| it["exit"].clone()).collect();
    assert_eq!((&apps[1]["state"], json!(attempts)), (&json!("finished"), json!([{"code": 7}, {"code": 0}])));
    assert_eq!(site.wait_for_state("2", "finished")["driver"], id);
    assert!(!(apps.to_string() + &output.stderr).contains("hunter2"));
}

pub(super) fn the_real_spark_submit_creates_asks_and_kills_over_rest(spark: Spark) {
    let site = Site::new(spark, "spark.master.rest.enabled true\nspark.master.rest.port 0");
    let (cluster, sandbox) = (&site.cluster, &site.cluster.sandbox);
    let _worker = site.worker("w", 1, &format!("spark.allot.worker.sparkHome=/absent,{}", site.spark.home.display()));
    let run = |program: &str, options: &str| {
        sandbox.spawn(site.as_user(&mut sandbox.command(program, &Site::words(options)))).finish().ok().stderr
    };
    run("spark-class", &format!("scala.tools.nsc.Main -usejavacp -d app.jar {}", script("Waiter.scala")));
    let (address, token) = (cluster.master.word_after("submissions on "), cluster.new_token(&["ana"]));
    let rest = format!("--master spark://{address}/{token} spark.master.rest.enabled=true");
    let create = "--deploy-mode cluster --class Waiter spark.driver.resource.gpu.amount=1 app.jar 'a b' --c";
    let created = run("spark-submit", &format!("{rest} {create}"));

    let id = cluster.json(&["show", "0"])["id"].as_str().unwrap().to_owned();
    assert_has(&created, &[&id.replace("app-", "driver-"), "\"success\" : true"]);
    cluster.spawn(&["logs", "-f", &id]).wait_for_stdout("result: 10100 on gpu 0 with a b|--c");
    assert_has(&run("spark-submit", &format!("{rest} --status {id}")), &["\"driverState\" : \"RUNNING\""]);
    assert_has(&run("spark-submit", &format!("{rest} --kill {id}")), &["\"success\" : true"]);
    site.wait_for_state(&id, "killed");
    assert_eq!(site.wait_for_state("1", "killed")["user"], "ana");
    cluster.wait_for_cards(&[0.0]);
}

/// No JVM starts, since no worker takes the driver.
pub(super) fn once_installed_sparks_own_commands_submit_ask_and_kill(spark: Spark) {
    let site = Site::new(spark, "");
    site.install();
    let reply = |ended: Ended| serde_json::from_str::<Value>(&ended.stdout).unwrap();
    let at = |master: &str, options: &str| site.run_installed("spark-submit", &format!("--master {master} {options}"));
    let (url, rest) = (site.url(), format!("spark://{}", site.cluster.master.word_after("submissions on ")));
    at(&url, "--deploy-mode cluster --class Main /app.jar").says(2, &["no worker has registered"]);

    let create = "--deploy-mode cluster spark.allot.waitForWorkers=true --class Main /app.jar";
    let ids = [&url, &rest].map(|master| reply(at(master, create).ok())["submissionId"].as_str().unwrap().to_owned());
    assert!(ids[0].starts_with(&site.cluster.json(&["show", "0"])["id"].as_str().unwrap().replace("app", "driver")));
    assert_has(&at(&url, &format!("--status {}", ids[0])).ok().stdout, &["\"driverState\" : \"SUBMITTED\""]);
    assert_eq!(reply(at(&url, &format!("--kill {}", ids[0])).ok())["success"], true);
    site.run_installed("spark-class", &format!("org.apache.spark.deploy.Client kill {url} {}", ids[1])).ok();
    assert_eq!(ids.map(|id| site.cluster.state(&id)), ["killed"; 2]);
    assert_eq!(reply(at(&url, "--status driver-0-9"))["success"], false);
}

//! What a Spark application is given, and what it is told when that cannot be.

use serde_json::json;

use super::site::{Site, Spark, script};
use crate::cluster::until;
use crate::hardware::machine_with_device_files;
use crate::sandbox::repository;
use crate::sandbox::{assert_has, wait_for};

const ONE_GPU: &str = "spark.executor.resource.gpu.amount=1 spark.task.resource.gpu.amount=1";

pub(super) fn tasks_get_their_executors_addresses_and_secrets_stay_hidden(spark: Spark) {
    let site = Site::new(spark, "");
    let (cluster, _worker) = (&site.cluster, site.worker("w", 4, "spark.local.dir=disk"));
    cluster.detach(&["--gpus", "1"], &until("done"));
    let mut driver = site.driver(
        "--num-executors 2 --executor-cores 2 spark.executor.resource.gpu.count=1 spark.task.resource.gpu.amount=0.5 \
         spark.authenticate=true spark.authenticate.secret=hunter2 spark.executorEnv.GREETING='a \"b\" $c' \
         spark.executor.extraJavaOptions=-Dmy.password=hunter2",
    );
    assert_eq!(driver.ask(json!(["together", 4])), json!([["1"], ["1"], ["2"], ["2"]]));
    cluster.wait_for_cards(&[1.0, 1.0, 1.0, 0.0]);
    let seen = driver.ask(json!(["look"]));
    assert_eq!((&seen["visible"], &seen["greeting"]), (&json!(null), &json!("a \"b\" $c")));
    assert_eq!(driver.ask(json!(["barrier", 2, 1])), json!([["1", "2"], ["1", "2"]]));
    assert_eq!(driver.ask(json!(["sql"])), 4950);

    assert_eq!(site.processes_with("CoarseGrainedExecutorBackend").len(), 2);
    assert_eq!(site.processes_with("hunter2"), [0; 0]);
    let folders = || std::fs::read_dir(cluster.sandbox.path("disk")).unwrap().count();
    assert_eq!(folders(), 2);
    let (id, shown) = (driver.id.clone(), cluster.allot(&["show", &driver.id]).ok().stdout);
    assert_has(&shown, &["running with 2 executors", "2 wanted, each with 1 gpu, 2 cores, 512 MiB of memory"]);
    assert!(!(shown + &cluster.json(&["apps"]).to_string()).contains("hunter2"));
    driver.finish().ok();

    site.wait_for_state(&id, "finished");
    cluster.wait_for_cards(&[1.0, 0.0, 0.0, 0.0]);
    let logs = cluster.allot(&["logs", &id]).ok().stderr;
    assert_has(&logs, &["allot: executor 0 on", "allot: executor 1 on", "authentication enabled"]);
    wait_for("the shuffle files to go", || (folders() == 0).then_some(()));
    // Only the master's store may have it, in pages that are no longer used.
    let grep = ["-rl", "--exclude-dir=store", "--devices=skip", "hunter2", "."];
    wait_for("the secret to be in no file", || (cluster.sandbox.run("grep", &grep).status == 1).then_some(()));
}

pub(super) fn executors_follow_the_stages_profiles_and_a_wait_is_explained(spark: Spark) {
    let site = Site::new(spark, "");
    let (cluster, _worker) = (&site.cluster, site.worker("w", 3, ""));
    cluster.detach(&["--gpus", "1"], &until("done"));
    let holder = cluster.detach(&["--gpus", "1"], &until("go"));
    let mut driver = site.driver(
        "spark.dynamicAllocation.enabled=true spark.dynamicAllocation.executorIdleTimeout=1s \
         spark.executor.instances=0 spark.allot.narrowGpus=true",
    );
    assert_has(&cluster.allot(&["why", &driver.id]).ok().stdout, &["asks for no executors"]);
    let without_gpu = driver.ask(json!(["look"]));
    assert_eq!((&without_gpu["gpus"], &without_gpu["visible"]), (&json!([]), &json!("")));

    let refused = driver.ask(json!(["look", 1, 8]));
    assert_has(refused["error"].as_str().unwrap(), &["no known worker could ever hold 8 gpu", "needs 8 gpu, has 3"]);

    driver.tell(json!(["look", 2, 2]));
    driver.process.wait_for_stderr("waiting for 2 gpu, 1 core, 600 MiB of memory: 1 worker short of gpu");
    assert_has(&driver.process.wait_for_stderr("held by"), &[&holder]);
    cluster.sandbox.write("go", "");
    let narrowed = driver.answer();
    assert_eq!((&narrowed["gpus"], &narrowed["visible"]), (&json!(["0", "1"]), &json!("1,2")));
    cluster.wait_for_cards(&[1.0, 0.0, 0.0]);

    driver.tell(json!(["held_sum", "held"]));
    cluster.sandbox.pid_in("held");
    assert_eq!(cluster.json(&["kill", &driver.id])["state"], "killed");
    assert_has(driver.answer()["error"].as_str().unwrap(), &[&format!("Allot: {}: killed", driver.id)]);
}

pub(super) fn executors_of_two_applications_share_a_card(spark: Spark) {
    let site = Site::new(spark, "");
    let cards = json!([{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "count": 2,
        "attributes": {"0": {"model": "T4", "memory_mib": 40960}, "1": {"model": "A100", "memory_mib": 40960}}}]);
    site.cluster.sandbox.write("cards.json", cards.to_string());
    let _worker = site.worker("w", 0, "spark.worker.resourcesFile=cards.json");
    // Neither says how many executors it wants.
    let defaults = std::fs::read_to_string(site.cluster.sandbox.path("conf/spark-defaults.conf")).unwrap();
    site.cluster.sandbox.write("conf/spark-defaults.conf", defaults.replace("spark.executor.instances 1\n", ""));
    let mut drivers = ["resource.gpu.share=0.5", "gpuMemory=20g"]
        .map(|half| site.driver(&format!("{ONE_GPU} spark.allot.executor.{half} spark.allot.where=gpu.model~A100")));
    for driver in &mut drivers {
        assert_eq!(driver.ask(json!(["look"]))["gpus"], json!(["1"]));
    }
    let holders = drivers
        .each_ref()
        .map(|driver| json!({"app": driver.id, "amount": 0.5, "user": "admin", "deadline_unix_ms": null}));
    assert_eq!(site.cluster.json(&["devices"])[1]["holders"], json!(holders));
}

pub(super) fn what_cannot_work_fails_in_the_driver_with_the_reason(spark: Spark) {
    let site = Site::new(spark, "spark.deploy.maxExecutorRetries 3");
    let (_worker, plain) = (site.worker("w", 2, ""), script("plain.py"));
    let too_large = site.submit(&format!("{ONE_GPU} spark.executor.resource.gpu.amount=8 {plain}"));
    assert_eq!(too_large.status, 1);
    assert_has(&too_large.stdout, &["Allot: no known worker could ever hold 8 gpu", "needs 8 gpu, has 2"]);
    assert_eq!(site.cluster.json(&["apps"]), json!([]));

    let broken = site.submit(&format!("spark.executor.extraJavaOptions=-javaagent:absent.jar {plain}"));
    broken.says(1, &["the log of executor 0", "absent.jar", "its executors keep failing"]);
    let app = site.wait_for_state("0", "failed");
    assert_eq!(app["executors"].as_array().unwrap().len(), 3);
}

pub(super) fn by_default_a_task_stays_on_its_card_whatever_it_does_with_its_address(spark: Spark) {
    let site = Site::new(spark, "");
    let Some(machine) = machine_with_device_files(&site.cluster) else { return };
    let _worker = machine.worker(&site.cluster, "spark.allot.worker.host=127.0.0.1");
    let needs = "spark.executor.resource.gpu.amount=1 spark.task.resource.gpu.amount=1 spark.allot.where=gpu.address=2";
    let report = repository().join("tests/gpu/cuda_report.py");
    let printed = site.submit(&format!("{needs} {} {}", script("copies_address.py"), report.display())).ok().stdout;
    let own = "[\"00000002-0000-0000-0000-000000000000\"]";
    assert_has(&printed, &[&format!("found: {own} {own}\n")]);
}

pub(super) fn a_barrier_stage_waits_for_all_its_executors_and_holds_none(spark: Spark) {
    let site = Site::new(spark, "");
    let (cluster, _worker) = (&site.cluster, site.worker("w", 2, ""));
    cluster.detach(&["--gpus", "1"], &until("go"));
    let mut driver = site.driver(&format!("{ONE_GPU} --num-executors 3"));
    assert_eq!(driver.ask(json!(["look"]))["gpus"], json!(["1"]));
    driver.tell(json!(["barrier", 2, 1]));
    cluster.wait_for_cards(&[1.0, 0.0]);
    assert_eq!(cluster.allot(&["run", "--gpus", "1", "printenv", "ALLOT_RESOURCE_GPU"]).ok().stdout, "1\n");
    cluster.sandbox.write("go", "");
    assert_eq!(driver.answer(), json!([["0", "1"], ["0", "1"]]));

    let mut refusal = |tasks: u32| driver.ask(json!(["barrier", tasks, 1]))["error"].as_str().unwrap().to_owned();
    assert_has(&refusal(4), &["needs 4 executors at once", "spark.executor.instances is 3"]);
    assert_has(&refusal(3), &["needs 3 executors at once", "when idle, they hold 2"]);
    assert_eq!(driver.ask(json!(["sql"])), 4950);
}

#[test]
fn spark_4_task_sees_only_its_grant_whatever_the_application_sets() {
    let Some(spark) = Spark::installed("4") else { return };
    let site = Site::new(spark, "");
    let (cluster, _worker) = (&site.cluster, site.worker("w", 2, ""));
    cluster.detach(&["--gpus", "1"], &until("done"));
    let mut driver = site.driver(&format!("{ONE_GPU} spark.executorEnv.CUDA_VISIBLE_DEVICES=0,1"));
    let seen = driver.ask(json!(["look"]));
    assert_eq!((&seen["visible"], &seen["gpus"]), (&json!("1"), &json!(["0"])));
}

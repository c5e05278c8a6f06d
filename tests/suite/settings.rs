//! Settings as the programs read them: precedence, encodings, errors and warnings.

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::sandbox::{ALLOT, Ended, MASTER, Sandbox, WORKER, assert_has};

const NO_DETECTION: &str = "--conf=spark.allot.worker.detect=false";

fn check(sandbox: &Sandbox, properties: impl AsRef<[u8]>) -> Ended {
    sandbox.write("a.conf", properties);
    sandbox.run(
        WORKER,
        &["--check", "--json", "--properties-file", "a.conf", NO_DETECTION, "--conf=spark.allot.worker.allowRoot=true"],
    )
}

#[test]
fn each_source_wins_over_the_ones_below_it() {
    let sandbox = Sandbox::new();
    sandbox.write("spark-defaults.conf", "spark.allot.worker.cores 1\nspark.only.here yes");
    sandbox.write("a.conf", "spark.allot.worker.cores 2");
    let mut command = sandbox.command(WORKER, &["--check", "--json", NO_DETECTION]);
    let report = |command: &mut std::process::Command| sandbox.spawn(command).finish().json();
    assert_eq!(report(command.env("SPARK_CONF_DIR", &sandbox.root))["cores"], 1);
    let with_file = report(command.args(["--properties-file", "a.conf"]));
    assert_eq!((&with_file["cores"], &with_file["properties"]["spark.only.here"]), (&json!(2), &Value::Null));
    let with_options = report(command.env("SPARK_WORKER_OPTS", "-Dspark.x='a b' -Dspark.allot.worker.cores=3"));
    assert_eq!((&with_options["cores"], &with_options["properties"]["spark.x"]), (&json!(3), &json!("a b")));
    assert_eq!(report(command.env("SPARK_WORKER_CORES", "4"))["cores"], 4);
    assert_eq!(report(command.args(["--conf", "spark.allot.worker.cores=5"]))["cores"], 5);
    assert_eq!(report(command.args(["-c", "6"]))["cores"], 6);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let clean = "spark.allot.worker.cores 3\nspark.app.name Größe,\\\n  🚀\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let expected = check(&sandbox, clean).json();
    assert_eq!((&expected["cores"], &expected["properties"]["spark.app.name"]), (&json!(3), &json!("Größe,🚀")));
    for saved in [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let ended = check(&sandbox, saved);
        assert_eq!(ended.stderr, "");
        assert_eq!(ended.json(), expected);
    }
    check(&sandbox, &utf16(u16::to_le_bytes)[2..]).says(2, &["a.conf:1", "save the file as UTF-8"]);
}

#[test]
fn an_error_names_the_file_the_line_the_key_the_value_and_the_way_out() {
    let sandbox = Sandbox::new();
    check(&sandbox, "\n# c\nspark.allot.worker.killGrace soon")
        .says(2, &["a.conf:3: spark.allot.worker.killGrace is \"soon\"; write a", "30s"]);
    check(&sandbox, "spark.master spark://host")
        .says(2, &["a.conf:1: spark.master is \"spark://host\"; write host:port"]);
    sandbox.run(WORKER, &["--check", "--memory", "lots"]).says(2, &["--memory is \"lots\"; write a size"]);
    sandbox.run(WORKER, &["--check", "--conf", "novalue"]).says(2, &["KEY=VALUE"]);
    sandbox.run(WORKER, &["--check", "--properties-file", "absent"]).says(2, &["cannot read absent"]);
    sandbox.run(WORKER, &["--check", "--properties-file", "/dev/zero"]).says(2, &["limit of 16 MiB"]);
    sandbox.run(MASTER, &["-p", "0", "--conf", "spark.deploy.recoveryMode=ZOOKEEPER"]).says(2, &["ETCD"]);
    let ended = sandbox.spawn(sandbox.command(MASTER, &[""; 0]).env("SPARK_MASTER_PORT", "http")).finish();
    ended.says(2, &["SPARK_MASTER_PORT is \"http\""]);
}

#[test]
fn a_sites_spark_defaults_load_in_silence_and_secrets_stay_hidden() {
    let ended = check(
        &Sandbox::new(),
        "spark.master yarn\nspark.executor.memory lots\nspark.worker.timeout nonsense\nspark.driver.cores 2\n\
         spark.ui.port 4041\nspark.executor.resource.gpu.vendor nvidia.com\nspark.authenticate.secret hunter2\n",
    );
    assert_eq!(ended.stderr, "");
    let properties = &ended.json()["properties"];
    assert_eq!(
        (&properties["spark.master"], &properties["spark.authenticate.secret"]),
        (&json!("yarn"), &json!("(hidden)"))
    );
}

#[test]
fn near_misses_and_values_without_effect_get_a_warning() {
    let sandbox = Sandbox::new();
    for (line, expected) in [
        ("spark.worker.resourceFile x", "did you mean spark.worker.resourcesFile?"),
        ("Spark.Worker.ResourcesFile x", "did you mean spark.worker.resourcesFile?"),
        ("spark.worker.resource.gpu.amout 1", "did you mean spark.worker.resource.gpu.amount?"),
        ("spark.worker.resources.gpu.amount 1", "did you mean spark.worker.resource.gpu.amount?"),
        ("spark.worker.cores 1", "did you mean spark.allot.worker.cores?"),
        ("export SPARK_WORKER_MEMORY=2g", "environment variable; did you mean spark.allot.worker.memory?"),
        ("spark.allot.nonsense 1", "Allot does not read it"),
        ("spark.executor.logs.rolling.maxSize 1m", "has no effect"),
        ("spark.allot.tls.caFile /dev/null\nspark.allot.auth off", "spark.allot.auth is off"),
        ("spark.worker.resource.a.count 1\nspark.worker.resource.a.amount 0", "older spelling"),
    ] {
        check(&sandbox, line).says(0, &["warning: a.conf:1: ", expected]);
    }
    sandbox
        .run(WORKER, &["--check", "-p", "1", "--webui-port", "2"])
        .says(0, &["--port has no effect: a worker opens no port"]);
    Cluster::new("spark.deploy.spreadOutDrivers false")
        .master
        .wait_for_stderr("spark.deploy.spreadOutDrivers has no effect");
}

#[test]
fn executor_and_task_keys_shape_a_command_only_from_its_command_line() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let defaults =
        format!("spark.master spark://{}\nspark.executor.resource.gpu.amount 2\nspark.task.cpus x", cluster.address);
    cluster.sandbox.write("spark-defaults.conf", defaults);
    let run = |options: &[&str]| {
        let mut command =
            cluster.sandbox.command(ALLOT, &[&["run"], options, &["printenv", "CUDA_VISIBLE_DEVICES"]].concat());
        cluster.sandbox.spawn(command.env("SPARK_CONF_DIR", &cluster.sandbox.root)).finish().ok()
    };
    assert_eq!(run(&[]).stdout, "\n");
    assert_eq!(run(&["--conf", "spark.executor.resource.gpu.count=2"]).stdout, "0,1\n");
    let overridden = run(&["--conf", "spark.executor.resource.gpu.amount=2", "--gpus", "1"]);
    assert_eq!(overridden.stdout, "0\n");
    assert_has(&overridden.stderr, &["has no effect"]);
}

#[test]
fn a_master_without_tokens_stays_on_loopback() {
    let sandbox = Sandbox::new();
    let master = |conf: &[&str]| sandbox.run(MASTER, &[&["-h", "0.0.0.0", "-p", "0"], conf].concat());
    master(&["--conf=spark.allot.auth=off"]).says(2, &["loopback only"]);
}

#[test]
fn only_a_root_worker_needs_leave_to_run_work() {
    let cluster = Cluster::new("");
    let mut worker = cluster.spawn_worker("w", 0, "spark.allot.worker.allowRoot=false");
    if rustix::process::geteuid().is_root() {
        assert_has(&worker.wait_for_stderr("registered as"), &["runs as root and has no account", "allowRoot=true"]);
        cluster.attach(&[], "touch ran").finish().says(125, &["has no account", "defaultAccount"]);
        assert!(!cluster.sandbox.root.join("ran").exists());
        worker = cluster.spawn_worker("x", 0, "spark.allot.worker.allowRoot=false\nspark.allot.auth=off");
        worker.finish().says(2, &["runs as root", "allowRoot=true"]);
    } else {
        worker.wait_for_stderr("registered as");
    }
}

#[test]
fn a_bare_h_is_help() {
    let sandbox = Sandbox::new();
    for program in [MASTER, WORKER, ALLOT] {
        assert_has(&sandbox.run(program, &["-h"]).ok().stdout, &["Usage:", "--properties-file"]);
    }
}

//! What happens before any JVM runs.

use crate::cluster::Cluster;
use crate::sandbox::{ALLOT, Sandbox, have, send, wait_for};

pub(super) fn pretend_spark(sandbox: &Sandbox, version: &str) -> String {
    std::fs::create_dir_all(sandbox.path(&format!("{version}/jars"))).unwrap();
    sandbox.write(&format!("{version}/jars/spark-core_2.12-{version}.jar"), "");
    sandbox.path(version)
}

#[test]
fn a_spark_that_is_absent_or_not_supported_is_named() {
    let sandbox = Sandbox::new();
    let with_home = |home: &str, args: &[&str]| {
        sandbox.spawn(sandbox.command(ALLOT, args).env("SPARK_HOME", home).env("PATH", "/absent")).finish()
    };
    for args in [&["spark-submit", "app.py"][..], &["spark", "install"]] {
        for version in ["3.4.4", "5.0.0"] {
            with_home(&pretend_spark(&sandbox, version), args).says(2, &[version, "supports 3.5 and 4.x"]);
        }
        with_home("/absent", args).says(2, &["SPARK_HOME is set, but /absent does not exist"]);
        with_home("", args).says(2, &["Spark was not found", "pip install pyspark"]);
    }
}

#[test]
fn a_mistake_on_the_command_line_is_named() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let submit = |line: &str| cluster.allot(&[&["spark-submit"], &*line.split(' ').collect::<Vec<_>>()].concat());
    submit("--master yarn app.py").says(2, &["--master is \"yarn\""]);
    submit("--deploy-mode cluster").says(2, &["no application was named"]);
    submit("--deploy-mode remote app.py").says(2, &["client, cluster"]);
    submit("--deploy-mode cluster --driver-memory lots app.py").says(2, &["spark.driver.memory is \"lots\""]);
    submit("--deploy-mode cluster --executor-cores abc app.py").says(2, &["spark.executor.cores is \"abc\""]);
    submit("--deploy-mode cluster -c spark.shuffle.service.enabled=maybe app.py")
        .says(2, &["spark.shuffle.service.enabled is \"maybe\"", "app.py\" does not exist here"]);
    submit("--deploy-mode cluster -c spark.driver.resource.gpu.amount=2 app.py").says(2, &["could ever hold 2 gpu"]);
}

#[test]
fn a_worker_without_the_drivers_spark_says_what_it_has() {
    let cluster = Cluster::new("");
    let (theirs, ours) = (pretend_spark(&cluster.sandbox, "3.5.1"), pretend_spark(&cluster.sandbox, "4.0.0"));
    let args = ["spark-submit", "--deploy-mode=cluster", "-c", "spark.allot.waitForWorkers=true", "app.py"];
    let id = cluster.sandbox.spawn(cluster.client(&args).env("SPARK_HOME", &ours)).finish().ok().stdout;
    std::fs::remove_dir_all(&ours).unwrap();
    let _worker = cluster.worker("w", 0, &format!("spark.allot.worker.sparkHome={theirs}"));
    let said = ["no Spark 4.0 was found", "is Spark 3.5.1", "4.0.0 does not exist", "spark.allot.worker.sparkHome"];
    cluster.allot(&["wait", id.trim_end()]).says(125, &said);
}

#[test]
fn an_attached_submitter_keeps_no_secret_on_its_command_line_and_reads_sparks_variables() {
    let cluster = Cluster::new("");
    let settings = [
        "spark.allot.waitForWorkers=true",
        "spark.standalone.submit.waitAppCompletion=true",
        "spark.redaction.regex=pin(?!g)",
        "spark.my.pin=hunter2",
    ];
    let mut command = cluster.client(&["spark-submit"]);
    command.args(settings.iter().flat_map(|it| ["-c", it])).arg("app.py").env_remove("ALLOT_MASTER");
    command
        .env("MASTER", format!("spark://{}", cluster.address))
        .env("DEPLOY_MODE", "cluster")
        .env("SPARK_DRIVER_MEMORY", "3g");
    let submitter = cluster.sandbox.spawn(&mut command);
    submitter.wait_for_stderr("nothing can hold 1 core, 3 GiB of memory");
    let line = std::fs::read_to_string(format!("/proc/{}/cmdline", submitter.child.id())).unwrap();
    assert!(line.contains("app.py") && !line.contains("hunter2"), "{line}");
}

/// The driver gets no further than building its plug-in, with a compiler that never ends.
#[test]
fn shuffle_files_go_even_if_the_executor_process_is_killed() {
    if !have(&["java", "-version"]) {
        return;
    }
    let cluster = Cluster::new("");
    let (sandbox, home) = (&cluster.sandbox, pretend_spark(&cluster.sandbox, "4.0.0"));
    std::fs::create_dir_all(sandbox.path("4.0.0/conf")).unwrap();
    sandbox.write("4.0.0/conf/spark-env.sh", format!("SPARK_LOCAL_DIRS={0}/a,{0}/b", sandbox.root.display()));
    std::fs::create_dir_all(sandbox.path("4.0.0/bin")).unwrap();
    let stand_in = format!("case $1 in scala.*) echo $PPID >{}; exec sleep 1000;; esac", sandbox.path("compiler"));
    sandbox.write("4.0.0/bin/spark-class", stand_in);
    let _worker = cluster.worker("w", 0, &format!("spark.allot.worker.sparkHome={home}"));
    let mut submit = cluster.client(&["spark-submit", "--deploy-mode=cluster", "app.py"]);
    sandbox.spawn(submit.env("SPARK_HOME", &home)).finish().ok();
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", sandbox.pid_in("compiler"))).unwrap();
    let folders = || ["a", "b"].map(|root| std::fs::read_dir(sandbox.path(root)).unwrap().count());
    assert_eq!(folders(), [1, 1]);
    let own = std::fs::read_dir(sandbox.path("w/live")).unwrap().next().unwrap().unwrap().path().join("spark-token");
    let own = std::fs::read_to_string(own).unwrap();
    cluster.with(&own, &["run", "true"]).says(125, &["only ask for that driver's executors"]);
    send(stat.split(' ').nth(3).unwrap().parse().unwrap(), rustix::process::Signal::KILL);
    wait_for("the folders to go", || (folders() == [0, 0]).then_some(()));
    cluster.allot(&["wait", "0"]);
    cluster.with(&own, &["status"]).says(1, &["does not know this token"]);
}

/// The script ends its shell, so no Spark is needed.
#[test]
fn under_a_root_worker_spark_env_sees_the_works_own_account() {
    if !rustix::process::geteuid().is_root() {
        return crate::sandbox::skip_where_not_permitted("processes of other accounts");
    }
    let cluster = Cluster::new("");
    let (sandbox, home) = (&cluster.sandbox, pretend_spark(&cluster.sandbox, "4.0.0"));
    sandbox.run("chmod", &["755", "."]).ok();
    std::fs::create_dir(sandbox.path("4.0.0/conf")).unwrap();
    sandbox.write("4.0.0/conf/spark-env.sh", "echo \"as $USER in ${HOME##*/} from ${SSH_CLIENT-nowhere}\" >&2; exit");
    let mut worker = sandbox.command(crate::sandbox::WORKER, &cluster.worker_args("w", 0, ""));
    let worker = sandbox.spawn(worker.env("SSH_CLIENT", "elsewhere"));
    worker.wait_for_stderr("registered");
    let mut submit = cluster.client(&["spark-submit", "--deploy-mode=cluster", "app.py"]);
    sandbox.spawn(submit.env("SPARK_HOME", &home).env("ALLOT_TOKEN", cluster.new_token(&["daemon"]))).finish().ok();
    cluster.allot(&["wait", "0"]).says(125, &["as daemon in sbin from nowhere"]);
}

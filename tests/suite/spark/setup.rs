//! Spark's own programs and examples, unchanged.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;

use super::site::{Site, Spark, script};
use crate::sandbox::assert_has;

/// Spark in a folder of the test's own, which it may add to.
fn link_copy(home: &Path, to: &Path) {
    fs::create_dir_all(to.join("jars")).unwrap();
    let jars = fs::read_dir(home.join("jars")).unwrap().map(|jar| Path::new("jars").join(jar.unwrap().file_name()));
    for part in jars.chain(["bin".into(), "python".into()]) {
        symlink(home.join(&part), to.join(&part)).unwrap();
    }
}

pub(super) fn once_installed_sparks_own_programs_take_the_url(spark: Spark) {
    let site = Site::new(spark, "");
    let (sandbox, _worker) = (&site.cluster.sandbox, site.worker("w", 0, ""));
    let (home, url) = (sandbox.root.join("my spark"), format!("spark+allot://127.0.0.1:1,{}", site.cluster.address));
    link_copy(&site.spark.home, &home);
    let run = |mut command: std::process::Command| {
        sandbox.spawn(site.as_user(&mut command).env("SPARK_HOME", &home)).finish().ok()
    };
    let jar = home.join("jars/allot-spark.jar");
    assert_eq!(run(site.cluster.client(&["spark", "install"])).stdout.trim_end(), jar.to_str().unwrap());

    let finder = sandbox.executable("gpus.sh", "#!/bin/sh\necho '{\"name\": \"gpu\", \"addresses\": [\"5\"]}'\n");
    let own_gpu = format!("spark.driver.resource.gpu.amount=1 spark.driver.resource.gpu.discoveryScript={finder}");
    let words = Site::words(&format!("--master {url} {own_gpu} {}", script("plain.py")));
    let submitted = run(sandbox.command(home.join("bin/spark-submit").to_str().unwrap(), &words));
    assert_has(&submitted.stdout, &["result: 5050 {'gpu': ['5']}"]);
    assert_has(&submitted.stderr, &["its own gpu addresses, which are outside Allot's ledger"]);

    let defaults = fs::read_to_string(sandbox.path("conf/spark-defaults.conf")).unwrap();
    sandbox.write("conf/spark-defaults.conf", format!("{defaults}spark.master {url}\n"));
    assert_has(&run(sandbox.command("python3", &[script("plain.py")])).stdout, &["result: 5050 {}"]);

    // The workers read the spark-env.sh of the Spark that they use.
    fs::create_dir(home.join("conf")).unwrap();
    fs::write(home.join("conf/spark-env.sh"), "echo noise\nSITE=here\nexport CUDA_VISIBLE_DEVICES=0\n").unwrap();
    let typed = "import os\nprint('seen', sc.parallelize([0], 1).map(lambda _: \
                 [os.environ[name] for name in ('SITE', 'CUDA_VISIBLE_DEVICES')]).collect())\n";
    let mut shell = sandbox.command(home.join("bin/pyspark").to_str().unwrap(), &[""; 0]);
    shell.stdin(File::open(sandbox.write("typed", typed)).unwrap()).env("PYSPARK_DRIVER_PYTHON_OPTS", "-i");
    assert_has(&run(shell).stdout, &["seen [['here', '']]"]);

    ["0", "1", "2"].iter().for_each(|id| drop(site.wait_for_state(id, "finished")));
    run(site.cluster.client(&["spark", "uninstall"]));
    assert!(!jar.exists());
}

pub(super) fn the_examples_print_what_they_print_in_local_mode(spark: Spark) {
    let site = Site::new(spark, "");
    let (sandbox, _worker) = (&site.cluster.sandbox, site.worker("w", 0, ""));
    let numbers =
        sandbox.write("numbers", (0..200).map(|it| format!("{} {}\n", it * 37 % 101, it % 7)).collect::<String>());
    let links = sandbox.write("links", "1 2\n1 3\n2 1\n3 1\n3 2\n");
    let example = |name: &str| site.spark.home.join("examples/src/main/python").join(name);
    let lines = [
        json!([example("wordcount.py"), numbers]),
        json!([example("sort.py"), numbers]),
        json!([example("pagerank.py"), links, "1"]),
    ];
    let options = format!("{} '{}'", script("in_turn.py"), lines.map(|line| line.to_string()).join("' '"));
    let mut local = sandbox.command("spark-submit", &Site::words(&format!("--master local[2] {options}")));
    let local = sandbox.spawn(site.as_user(&mut local)).finish().ok().stdout;
    assert!(local.lines().count() > 500 && local.contains("has rank"), "{local}");
    assert_eq!(site.submit(&options).ok().stdout, local);
    assert_eq!(site.cluster.json(&["status"])["apps"]["finished"], json!(3));
}

#[test]
fn spark_4_runs_the_guides_commands_and_shows_in_the_web_ui_and_in_json() {
    let Some(spark) = Spark::installed("4").filter(|_| crate::sandbox::have(&["curl", "--version"])) else { return };
    let site = Site::new(spark, "");
    let (cluster, _worker) = (&site.cluster, site.worker("w", 3, ""));
    let wait = "import os, time\nfrom pyspark import SparkContext\nprint('sum', SparkContext().range(5).sum(), flush=True)\n\
                while not os.path.exists('GO'): time.sleep(0.05)\n";
    let app = cluster.sandbox.write("app.py", wait.replace("GO", &cluster.sandbox.path("go")));
    let defaults = std::fs::read_to_string(cluster.sandbox.path("conf/spark-defaults.conf")).unwrap();
    cluster.sandbox.write("conf/spark-defaults.conf", defaults.replace("ui.enabled false", "ui.port 0"));
    let start = |block: &str| {
        let line = block.replace("allot ", &format!("{} ", crate::sandbox::ALLOT)).replace("/shared/app.py", &app);
        let mut shell = cluster.sandbox.command("sh", &["-c", &line]);
        cluster.sandbox.spawn(site.as_user(&mut shell).env("ALLOT_MASTER", &cluster.address))
    };
    let (guide, readme) = (crate::guides::blocks("docs/spark.md"), crate::guides::blocks("README.md").concat());
    let mut driver = start(&guide[0]);
    driver.wait_for_stdout("sum 10");
    let page = cluster.page("/apps/0");
    assert_has(&page, &["gpu 0, 4 cores", r#"id="spark-ui" href="http://"#]);
    cluster.sandbox.write("go", "");
    driver.finish().ok();

    let id = start(&guide[1]).finish().ok().stdout;
    cluster.allot(&["wait", id.trim()]).ok();
    let report: serde_json::Value = serde_json::from_str(&cluster.page("/json/")).unwrap();
    let driver = &report["completeddrivers"][0];
    assert_eq!((&driver["id"], &driver["state"]), (&id.trim().into(), &"FINISHED".into()));
    assert!(driver["starttime"].is_string() && driver["resources"]["gpu"]["addresses"][0].is_string(), "{driver}");
    start(readme.lines().find(|line| line.starts_with("allot spark-submit")).unwrap()).finish().ok();
}

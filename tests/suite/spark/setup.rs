//! Spark's own programs and examples, unchanged.

use std::fs::{self, File};

use serde_json::json;

use super::site::{Site, Spark, script};
use crate::sandbox::{ALLOT, assert_has};

pub(super) fn once_installed_sparks_own_programs_take_the_url(spark: Spark) {
    let site = Site::new(spark.without_class_archive(), "");
    // Its Spark lacks the plug-in.
    let _worker = site.worker("w", 0, &format!("spark.allot.worker.sparkHome={}", site.spark.home.display()));
    let (sandbox, _) = (&site.cluster.sandbox, site.install());

    let finder = sandbox.executable("gpus.sh", "#!/bin/sh\necho '{\"name\": \"gpu\", \"addresses\": [\"5\"]}'\n");
    let own_gpu = format!("spark.driver.resource.gpu.amount=1 spark.driver.resource.gpu.discoveryScript={finder}");
    let url = format!("spark+allot://127.0.0.1:1,{}", site.cluster.address);
    let options = format!("--master {url} --num-executors 2 {own_gpu} {}", script("plain.py"));
    let submitted = site.run_installed("spark-submit", &options).ok();
    assert_has(&submitted.stdout, &["result: 5050 {'gpu': ['5']}"]);
    assert_has(&submitted.stderr, &["its own gpu addresses, which are outside Allot's ledger"]);
    assert_eq!(site.wait_for_state("0", "finished")["executors"].as_array().unwrap().len(), 2);

    let printed = site.run_installed("python3", &format!("{} {}", script("names_master.py"), site.url())).ok().stdout;
    assert_eq!(printed, format!("{0} {0} 5050\n", site.url()).repeat(2));
    for id in ["1", "2"] {
        assert_eq!(site.wait_for_state(id, "finished")["reason"], "its driver has finished");
    }
}

#[test]
fn spark_4s_shell_runs_on_workers_that_read_their_own_conf_folder() {
    let Some(spark) = Spark::installed("4") else { return };
    let site = Site::new(spark, "");
    let (sandbox, _worker, home) =
        (&site.cluster.sandbox, site.worker("w", 0, "spark.local.dir=unused"), site.install());
    site.add_defaults(&format!("spark.master {}", site.url()));
    fs::create_dir(home.join("conf")).unwrap();
    let variables = "echo noise\necho trouble >&2\nSITE=${SPARK_CONF_DIR##*/}\nexport CUDA_VISIBLE_DEVICES=0\n\
                     LD_LIBRARY_PATH=/site\nSPARK_LOCAL_DIRS=$HOME/disk\n";
    fs::write(home.join("conf/spark-env.sh"), variables).unwrap();
    fs::write(home.join("conf/java-opts"), "-Dsite='a b'\n").unwrap();
    let typed = "import os\njvm = lambda: open(f'/proc/{os.getppid()}/stat').read().split()[3]\n\
                 print('seen', sc.parallelize([0], 1).map(lambda _: [os.environ[name] for name in \
                 ('SITE', 'CUDA_VISIBLE_DEVICES')] + ['/disk/' in os.environ['SPARK_EXECUTOR_DIRS']] + [word in \
                 open(f'/proc/{jvm()}/{file}').read() \
                 for file, word in [('cmdline', '-Dsite=a b'), ('environ', '=/extra:/env:/site')]]).collect())\nmistake\n";
    let options = "spark.executor.extraLibraryPath=/extra spark.executorEnv.LD_LIBRARY_PATH=/env";
    let mut shell = site.installed_command("pyspark", options);
    shell.stdin(File::open(sandbox.write("typed", typed)).unwrap()).env("PYSPARK_DRIVER_PYTHON_OPTS", "-i");
    assert_has(&sandbox.spawn(&mut shell).finish().ok().stdout, &["seen [['conf', '', True, True, True]]"]);
    assert_eq!(site.wait_for_state("0", "finished")["reason"], "its driver has finished");
    assert_has(&site.cluster.allot(&["logs", "0"]).stderr, &["spark-env.sh says: trouble"]);
}

#[test]
fn spark_4_is_as_it_was_after_two_installs_and_an_uninstall() {
    let Some(spark) = Spark::installed("4") else { return };
    let site = Site::new(spark, "");
    let home = site.install();
    site.run_installed(ALLOT, "spark install").ok();
    site.run_installed(ALLOT, "spark uninstall").ok();
    for file in ["bin/load-spark-env.sh", "java_gateway.py"] {
        assert_eq!(fs::read(home.join(file)).unwrap(), fs::read(site.spark.home.join(file)).unwrap());
    }
    assert!(!home.join("jars/allot-spark.jar").exists());
}

#[test]
fn spark_4_without_the_plug_in_is_told_so_and_named_in_the_masters_log() {
    let Some(spark) = Spark::installed("4") else { return };
    let site = Site::new(spark, "");
    let mut command = site.cluster.sandbox.command("spark-submit", &["--master", &site.url(), &script("plain.py")]);
    site.cluster.sandbox.spawn(site.as_user(&mut command)).wait_for_stderr("Run `allot spark install` for this Spark");
    site.cluster.master.wait_for_stderr("a Spark process on 127.");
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
    let site = Site::new(spark, "spark.master.ui.historyServerUrl http://history:18080/");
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
    let (guide, readme) = (crate::guides::blocks("docs/user/spark.md"), crate::guides::blocks("README.md").concat());
    let mut driver = start(&guide[0]);
    driver.wait_for_stdout("sum 10");
    let page = cluster.page("/apps/0");
    assert_has(&page, &["gpu 0, 4 cores", r#"id="spark-ui" href="http://"#]);
    let shown = cluster.json(&["show", "0"]);
    let (id, ui) = (shown["id"].as_str().unwrap(), shown["ui_url"].as_str().unwrap());
    let executors = cluster.sandbox.run("curl", &["-s", &format!("{ui}/api/v1/applications/{id}/executors")]).json();
    let links: Vec<_> =
        executors.as_array().unwrap().iter().filter_map(|it| it["executorLogs"]["stderr"].as_str()).collect();
    let path = links[0].strip_prefix(&crate::web::web_url(&cluster.master, "").replace("http:", "https:")).unwrap();
    assert_has(&cluster.page(path.split('#').next().unwrap()), &[r#"id="whose">executor "#, r#"id="stderr""#]);
    cluster.sandbox.write("go", "");
    driver.finish().ok();
    site.wait_for_state(id, "finished");
    assert_has(&cluster.page("/apps/0"), &[&format!(r#"href="http://history:18080/history/{id}""#)]);

    let id = start(&guide[1]).finish().ok().stdout;
    cluster.allot(&["wait", id.trim()]).ok();
    let report: serde_json::Value = serde_json::from_str(&cluster.page("/json/")).unwrap();
    let driver = &report["completeddrivers"][0];
    assert_eq!((&driver["id"], &driver["state"]), (&id.trim().replace("app-", "driver-").into(), &"FINISHED".into()));
    assert!(driver["starttime"].is_string() && driver["resources"]["gpu"]["addresses"][0].is_string(), "{driver}");
    start(readme.lines().find(|line| line.starts_with("allot spark-submit")).unwrap()).finish().ok();
}

#[test]
fn spark_4_still_reaches_a_master_of_its_own_once_installed() {
    let Some(spark) = Spark::installed("4") else { return };
    let site = Site::new(spark, "");
    let (sandbox, host, _) = (&site.cluster.sandbox, crate::cluster::own_host(), site.install());
    let logging = fs::read_to_string(sandbox.path("conf/log4j2.properties")).unwrap();
    sandbox.write("conf/log4j2.properties", logging.replace("spark.deploy.rest", "spark.deploy"));
    site.add_defaults("spark.master.rest.enabled false");
    let words = format!("org.apache.spark.deploy.master.Master --host {host} --port 7077 --webui-port 0");
    let master = sandbox.spawn(&mut site.installed_command("spark-class", &words));
    let code = "'print(sc.getConf().get(\"spark.plugins.defaultList\") or \"no plug-in for executors\")'";
    let ended =
        site.run_installed("spark-submit", &format!("--master spark://{host}:7077 {} {code}", script("ends.py")));
    assert_has(&ended.ok().stdout, &["no plug-in for executors"]);
    assert!(!master.wait_for_stderr("Registered app").contains("Too large frame"));
}

//! The daemons as services: reloads, logs, and Spark's start scripts. `packages` has them under systemd.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, own_host, until};
use crate::sandbox::{ALLOT, MASTER, Sandbox, WORKER, assert_has, is_alive, repository, wait_for};

fn append(sandbox: &Sandbox, name: &str, lines: &str) {
    sandbox.write(name, fs::read_to_string(sandbox.path(name)).unwrap() + "\n" + lines + "\n");
}

#[test]
fn a_master_takes_a_new_policy_on_hangup_and_keeps_the_old_one_if_the_file_is_wrong() {
    let cluster = Cluster::new("spark.allot.scheduler.maxDevicesPerUser 1");
    let _worker = cluster.worker("w", 2, "");
    let [_, second] = [(); 2].map(|()| cluster.detach(&["--gpus", "1"], &until("go")));
    append(&cluster.sandbox, "master.conf", "spark.allot.scheduler.maxDevicesPerUser 2\nspark.worker.timeout soon");
    cluster.master.signal(Signal::HUP);
    assert_has(
        &cluster.master.wait_for_stderr("the settings stay as they were"),
        &["spark.worker.timeout is \"soon\""],
    );
    assert_eq!(cluster.state(&second), "waiting");

    append(&cluster.sandbox, "master.conf", "spark.worker.timeout 90s");
    cluster.master.signal(Signal::HUP);
    let log = cluster.master.wait_for_stderr("reloaded the settings");
    cluster.wait_for_cards(&[1.0, 1.0]);
    assert_eq!(log.matches("takes a restart").count(), 1, "{log}");
    assert_has(&log, &["spark.worker.timeout has changed, which takes a restart"]);
    assert!(!log.contains("disconnected"), "{log}");
}

#[test]
fn a_worker_starts_over_on_hangup_while_its_work_goes_on_and_goes_back_if_it_cannot() {
    let (cluster, worker) = Cluster::with_gpus(1);
    let (sandbox, limit) = (&cluster.sandbox, cluster.attach(&[], "ulimit -n").finish().ok().stdout);
    let id = cluster.detach(&["--gpus", "1"], &format!("echo $PPID > executor; {}; echo done", until("go")));
    let executor = sandbox.pid_in("executor");
    let reload = |lines: &str, answer: &str| {
        append(sandbox, "w.conf", lines);
        worker.process.signal(Signal::HUP);
        worker.process.wait_for_stderr(answer);
    };
    reload("spark.allot.worker.dir elsewhere", "drain this worker and restart it");
    reload("spark.allot.worker.dir w\nspark.worker.resource.gpu.amount 2", "found 1 address");
    let devices = fs::read_to_string(sandbox.path("w.json")).unwrap();
    sandbox.write("w.json", "[{oops");
    reload("", "not a list of resources");
    sandbox.write("w.json", devices.replace(":1", ":2"));
    let (conf, script) = (
        fs::read_to_string(sandbox.path("w.conf")).unwrap(),
        sandbox.executable("hang", "#!/bin/sh\necho $$ > hung; exec sleep 600"),
    );
    append(sandbox, "w.conf", &format!("spark.worker.resource.fpga.discoveryScript {script}"));
    worker.process.signal(Signal::HUP);
    let hung = sandbox.pid_in("hung");
    cluster.allot(&["run", "true"]).ok();
    sandbox.run("kill", &[&hung.to_string()]).ok();
    worker.process.wait_for_stderr("discoveryScript");
    sandbox.write("w.conf", &conf);
    reload("spark.allot.token.file absent.token", "absent.token");
    sandbox.write("w.conf", &conf);
    if rustix::process::geteuid().is_root() {
        // This shows only once the old worker has stopped.
        reload("spark.allot.worker.defaultAccount absent-account", "there is no account");
    }
    sandbox.write("w.conf", &conf);
    reload("spark.allot.worker.label.rack b", "reloaded the settings");
    cluster.wait_for_cards(&[1.0, 0.0]);
    let told = cluster.attach(&["--gpus", "1", "--where", "rack=b"], "echo $ALLOT_RESOURCE_GPU; ulimit -n");
    assert_eq!({ told }.finish().ok().stdout, format!("1\n{limit}"));

    sandbox.write("w.json", devices.replace(r#""count":1"#, r#""addresses":["5","6"]"#));
    worker.process.signal(Signal::HUP);
    let warning = format!("{id} still holds gpu 0, which is no longer offered");
    wait_for(&warning, || {
        let told = cluster.allot(&["workers"]).ok();
        (told.stdout + &told.stderr).contains(&warning).then_some(())
    });

    sandbox.write("go", "");
    assert_eq!(cluster.allot(&["logs", "-f", &id]).ok().stdout, "done\n");
    assert_eq!(cluster.json(&["wait", &id])["executors"].as_array().unwrap().len(), 1);
    wait_for("the executor to be reaped", || (!Path::new(&format!("/proc/{executor}")).exists()).then_some(()));
}

#[test]
fn a_daemon_says_that_it_is_ready_and_alive_and_its_work_cannot() {
    let cluster = Cluster::new("");
    let socket = UnixDatagram::bind(cluster.sandbox.path("notify")).unwrap();
    socket.set_nonblocking(true).unwrap();
    let script = ["-c".into(), r#"WATCHDOG_PID=$$ exec "$0" "$@""#.into(), WORKER.into()];
    let mut worker = cluster.sandbox.command("sh", &[&script[..], &cluster.worker_args("w", 2, "")].concat());
    worker.env("NOTIFY_SOCKET", cluster.sandbox.path("notify")).env("WATCHDOG_USEC", "400000");
    let worker = cluster.sandbox.spawn(&mut worker);
    let next = || {
        let mut message = [0; 4096];
        let length = wait_for("a message", || socket.recv(&mut message).ok());
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    assert_has(&next(), &["READY=1", "STATUS=worker w-", "offers 2 gpu"]);
    assert_eq!([next(), next(), next()], ["WATCHDOG=1\n"; 3]);
    worker.wait_for_stderr("registered");
    let mut run = cluster.attach(&[], r"tr '\0' '\n' < /proc/$PPID/environ");
    // The socket holds only a few, and a sender waits.
    wait_for("the command", || socket.recv(&mut [0]).map_or_else(|_| run.child.try_wait().unwrap(), |_| None));
    let inherited = run.finish().ok().stdout;
    assert!(inherited.contains("HOME=") && !inherited.contains("NOTIFY") && !inherited.contains("WATCHDOG"));
}

#[test]
fn in_json_every_line_of_the_log_is_an_object_from_the_first_warning_to_the_last_error() {
    let sandbox = Sandbox::new();
    let args = ["--conf=spark.allot.log.format=json", "--conf=spark.allot.nothing=1", "--port", "\"x\n"];
    let ended = sandbox.run(MASTER, &args);
    let lines: Vec<Value> = ended.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((ended.status, lines.iter().map(|it| it["level"].clone()).collect()), (2, json!(["warn", "error"])));
    assert_has(lines[1]["message"].as_str().unwrap(), &["--port is"]);
    assert!(humantime::parse_rfc3339(lines[0]["time"].as_str().unwrap()).is_ok());
    sandbox.run(MASTER, &["--conf=spark.allot.log.format=xml"]).says(2, &["write one of text, json"]);
}

#[test]
fn sparks_scripts_start_and_stop_daemons_by_spark_env_and_signal_nothing_else() {
    let (sandbox, host) = (Sandbox::new(), own_host());
    fs::create_dir_all(sandbox.path("spark home/conf")).unwrap();
    sandbox.write("gpus.json", r#"[{"id":{"componentName":"spark.worker","resourceName":"gpu"},"count":2}]"#);
    let options = "-Dspark.worker.resourcesFile=gpus.json -Dspark.worker.resource.gpu.amount=1 \
                   -Dspark.allot.worker.lockDir=locks -Dspark.allot.worker.allowRoot=true";
    let variables = format!(
        "SPARK_MASTER_HOST={host}\nSPARK_MASTER_PORT=7177\nSPARK_WORKER_CORES=3\nSPARK_WORKER_INSTANCES=2\n\
         SPARK_PID_DIR='my pids'\nexport SPARK_WORKER_OPTS='{options}'\n"
    );
    sandbox.write("spark home/conf/spark-env.sh", variables);
    let search = format!("{}:{}", Path::new(ALLOT).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let script = |name: &str, args: &[&str]| {
        let mut command = sandbox.command(repository().join("scripts").join(name).to_str().unwrap(), args);
        sandbox.spawn(command.env("SPARK_HOME", sandbox.path("spark home")).env("PATH", &search)).finish()
    };
    script("start-master.sh", &["--webui-port", "x"]).says(1, &["--webui-port is \"x\"", "has not started"]);
    script("start-master.sh", &[]).ok();
    script("start-master.sh", &[]).says(1, &["runs already"]);
    let master = format!("spark://{host}:7177");
    script("start-worker.sh", &[&master, "--work-dir", "w"]).says(2, &["set SPARK_WORKER_DIR"]);
    script("start-worker.sh", &[&format!("spark://{host}:1")]).says(0, &["has not registered yet", "cannot reach"]);
    script("stop-worker.sh", &[]).ok();
    let started = script("start-worker.sh", &[&master]).ok();
    assert_eq!(started.stdout.lines().count(), 2);
    assert_has(&started.stderr, &["warning: access to some gpu is not enforced"]);
    let workers = || sandbox.run(ALLOT, &["workers", "--json", "--master", &master]).json().as_array().cloned();
    let workers = wait_for("both workers", || workers().filter(|all| all.len() == 2));
    assert!(workers.iter().all(|it| it["cores"] == 3) && workers[0]["resources"] != workers[1]["resources"]);

    let another_hosts = sandbox.path("my pids").to_owned() + "/allot-x-worker-1-big-h.pid";
    fs::write(&another_hosts, "").unwrap();
    let mut stop = sandbox.command(repository().join("scripts/stop-worker.sh").to_str().unwrap(), &[""; 0]);
    stop.env("SPARK_HOME", sandbox.path("spark home")).env("SPARK_IDENT_STRING", "x").env("HOSTNAME", "h");
    sandbox.spawn(&mut stop).finish().ok();
    fs::remove_file(another_hosts).unwrap();
    assert_eq!(script("stop-worker.sh", &[]).ok().stdout.matches("stopped the worker").count(), 2);
    let file = fs::read_dir(sandbox.path("my pids")).unwrap().next().unwrap().unwrap().path();
    let record = fs::read_to_string(&file).unwrap();
    assert_has(&script("stop-master.sh", &[]).ok().stdout, &["stopped the master"]);
    assert_eq!(sandbox.processes(), [0; 0]);

    let bystander = sandbox.spawn(&mut sandbox.command("sleep", &["1000"]));
    fs::write(file, format!("{}\n{}", bystander.child.id(), record.split_once('\n').unwrap().1)).unwrap();
    assert_eq!(script("stop-master.sh", &[]).ok().stdout, "no master to stop\n");
    assert!(is_alive(bystander.child.id() as i32));
}

#[test]
fn start_all_starts_the_workers_in_the_list_and_hands_them_their_token() {
    let (sandbox, host) = (Sandbox::new(), own_host());
    fs::create_dir_all(sandbox.path("spark home/conf")).unwrap();
    let options = "-Dspark.allot.worker.detect=false -Dspark.allot.worker.allowRoot=true";
    let variables = format!("SPARK_MASTER_HOST={host}\nSPARK_MASTER_PORT=7178\nSPARK_WORKER_OPTS='{options}'\n");
    sandbox.write("spark home/conf/spark-env.sh", variables);
    sandbox.write("spark home/conf/workers", "\u{feff}one # the first\r\n\r\n  two\r\nabsent\r\none");
    // Each host has a home of its own, so none can find the master's files.
    let ssh = "#!/bin/sh\nshift 3\n[ $1 != absent ] || exit 255\nmkdir -p $1\n\
               exec env -i PATH=\"$PATH\" HOME=$PWD/$1 SPARK_LOCAL_HOSTNAME=$1 bash -c \"$2\"\n";
    sandbox.executable("ssh", ssh);
    let programs = Path::new(ALLOT).parent().unwrap();
    let search = format!("{}:{}:{}", sandbox.root.display(), programs.display(), std::env::var("PATH").unwrap());
    let script = |name: &str| {
        let mut command = sandbox.command(repository().join("scripts").join(name).to_str().unwrap(), &[""; 0]);
        sandbox.spawn(command.env("SPARK_HOME", sandbox.path("spark home")).env("PATH", &search)).finish()
    };
    let started = script("start-all.sh");
    let workers = sandbox.run(ALLOT, &["workers", "--json", "--master", &format!("{host}:7178")]);
    let stopped = script("stop-all.sh");

    started.says(1, &["it has failed on absent;"]);
    let hosts: Vec<_> = workers.json().as_array().unwrap().iter().map(|it| it["host"].clone()).collect();
    assert_eq!(hosts, ["one", "two"]);
    assert_has(&stopped.stdout, &["one: stopped the worker", "two: stopped the worker", "stopped the master"]);
}

//! Asking by memory, by attribute and by connection.

use serde_json::json;

use super::{Machine, cluster_of};
use crate::cluster::{Cluster, until};
use crate::sandbox::{ALLOT, Sandbox, WORKER, assert_has};

#[test]
fn a_40_gib_card_takes_four_of_10_gib_and_an_80_gib_card_eight() {
    let (cluster, _machine, _worker) = cluster_of("mixed", "");
    let script = format!("echo $ALLOT_RESOURCES >>seen; {}", until("done"));
    let array = cluster.detach(&["--gpu-memory", "10g", "--array", "1-13"], &script);
    cluster.wait_for_tasks(&array, "running", 12);
    // The card between them does not tell its memory.
    cluster.wait_for_cards(&[1.0, 0.0, 1.0]);
    assert_has(
        &cluster.why(&array),
        &["10 GiB of gpu memory", "needs 10 GiB on one gpu, and none has more than 0 MiB"],
    );
    let seen = crate::sandbox::wait_for("the tasks to say what they have", || {
        std::fs::read_to_string(cluster.sandbox.path("seen")).ok().filter(|seen| seen.lines().count() == 12)
    });
    let count = |card, share| seen.matches(&format!(r#"{{"gpu":{{"addresses":["{card}"],"share":{share}}}}}"#)).count();
    assert_eq!((count(0, 0.25), count(4, 0.125)), (4, 8));
    cluster.sandbox.write("done", "");
    cluster.allot(&["wait", &array]).ok();

    assert_eq!(cluster.addresses(&["--gpu-memory", "40g"]), "0");
    assert_eq!(cluster.addresses(&["--gpu-memory", "41g"]), "4");
    cluster
        .attach(&["--gpu-memory", "81g"], "")
        .finish()
        .says(125, &["could ever hold 81 GiB", "none has more than 80 GiB"]);
}

#[test]
fn constraints_choose_cards_and_workers_and_a_refusal_says_what_there_is() {
    let (cluster, _mixed, _worker) = cluster_of("mixed", "spark.allot.worker.label.rack=a");
    let _pairs = Machine::new(&cluster.sandbox, "pairs").worker(&cluster, "spark.allot.worker.label.rack=b");
    let _plain = cluster.worker("plain", 0, "spark.allot.worker.cores=64");
    let place = |options: &[&str]| {
        let id = cluster.detach(options, "");
        let executor = cluster.json(&["wait", &id])["executors"][0].clone();
        format!("{:.5} {}", executor["worker"].as_str().unwrap(), executor["resources"]["gpu"])
    };
    assert_eq!(place(&["--gpus", "1", "--where", "gpu.memory>40g"]), r#"mixed ["4"]"#);
    assert_eq!(place(&["--gpus", "2", "--where", "rack=a"]), r#"mixed ["0","2"]"#);
    assert_eq!(place(&["--gpus", "2", "--where", "rack=a", "--where", "gpu.model!~unified"]), r#"mixed ["0","4"]"#);
    assert_eq!(place(&["--gpus", "3", "--alike"]), r#"pairs ["0","1","2"]"#);
    assert_eq!(place(&["--where", "host=pairs"]), "pairs null");
    assert_eq!(place(&[]), "plain null");
    assert_eq!(cluster.json(&["apps"])[0]["request"]["where"], json!(["gpu.memory>40g"]));
    assert_eq!(cluster.json(&["workers"])[0]["labels"], json!({"host": "mixed", "rack": "a"}));

    let refused = |options: &[&str], parts: &[&str]| cluster.attach(options, "").finish().says(125, parts);
    refused(&["--gpus", "1", "--where", "gpu.model~H100"], &["gpu.model in this cluster is: Test 40G, Test 40G PCIe"]);
    refused(&["--gpus", "1", "--where", "gpu.modle~H100"], &["nothing here has gpu.modle; there are: ", " model, "]);
    refused(&["--gpus", "1", "--where", "model~40G"], &["nothing here has model; there are: gpu.model, host, rack"]);
    assert_has(&cluster.allot(&["workers"]).ok().stdout, &["gpu 1 cannot be used, because it has fallen off the bus"]);
    refused(&["--where", "rack=c"], &["needs rack=c, has rack=a", "needs rack=c, has no such label"]);
    refused(&["--gpus", "2", "--alike", "--where", "rack=a"], &["needs 2 gpu of one kind, has no such set"]);
}

#[test]
fn linked_pairs_stay_together_for_commands_and_for_tasks() {
    let (cluster, _machine, _worker) = cluster_of("pairs", "");
    let script = format!("echo $CUDA_VISIBLE_DEVICES; {}", until("both"));
    let mut array = cluster.attach(&["--gpus", "2", "--array", "1-2"], &script);
    ["0,2\n", "1,3\n"].iter().for_each(|pair| _ = array.wait_for_stdout(pair));
    cluster.sandbox.write("both", "");
    array.finish().ok();

    assert_eq!(cluster.hold(&["--gpus", "1"], "done").1, "0");
    assert_eq!(cluster.cards(&["--gpus", "0.5"]), "2");
    assert_eq!(cluster.cards(&["--gpus", "2"]), "1,3");
    cluster.hold(&["--gpus", "1", "--where", "gpu.address=1"], "done");
    assert_eq!(cluster.cards(&["--gpus", "2", "--link", "switch"]), "2,3");
    let waiting = cluster.detach(&["--gpus", "2", "--link", "nvlink"], "echo $CUDA_VISIBLE_DEVICES");
    assert_has(&cluster.why(&waiting), &["needs 2 gpu joined by NVLink or XGMI, has no such set free (held by app-"]);

    let _eight = Machine::new(&cluster.sandbox, "switch").worker(&cluster, "");
    cluster.allot(&["wait", &waiting]).ok();
    // The fuller worker would be the better fit, but for its links.
    assert_eq!(cluster.cards(&["--gpus", "2"]), "0,1");
    cluster.sandbox.write("done", "");
}

#[test]
fn a_job_file_and_a_plan_ask_in_the_same_ways() {
    let (cluster, _machine, _worker) = cluster_of("pairs", "");
    let stage = |name: &str, task: &str| {
        format!(
            "[[stage]]\nname = '{name}'\ncommand = ['sh', '-c', 'echo $ALLOT_RESOURCES >{name}']\ntask = {{ {task} }}\n"
        )
    };
    let submit = |job: String| cluster.allot(&["submit", &cluster.sandbox.write("job.toml", job)]);
    let wide = stage("wide", "gpus = 2, link = 'direct', alike = true, where = ['gpu.address!=0', 'host=pairs']");
    submit(wide + &stage("small", "gpu_memory = '8g', where = 'gpu.address=2'")).ok();
    let told = |name| std::fs::read_to_string(cluster.sandbox.path(name)).unwrap();
    assert_has(&(told("wide") + &told("small")), &[r#"["1","3"]"#, r#"["2"],"share":0.2}"#]);
    submit(stage("a", "gpus = 1, gpu_memory = '8g'")).says(2, &["stage a", "keep one"]);
    submit(stage("a", "where = 'gpu.model~A'")).says(2, &["no gpu is asked for"]);
    submit(stage("a", "gpu_memory = '8g'") + "executor = { gpus = 1 }").says(2, &["by memory", "fixed number"]);

    cluster.sandbox.write("job.toml", stage("a", "gpus = 1"));
    cluster
        .allot(&["submit", "job.toml", "--conf=spark.allot.where=gpus.model~H100"])
        .says(2, &["no stage asks for gpus"]);

    let cards = json!({"0": {"memory_mib": 16384}, "1": {"memory_mib": 81920}});
    let worker = json!({"id": "w", "cores": 8, "memory_mib": 8192, "labels": {"rack": "a"},
        "resources": {"gpu": ["0", "1"]}, "attributes": {"gpu": cards}});
    let conf = json!({"spark.executor.resource.gpu.amount": 1, "spark.allot.executor.gpuMemory": "20g",
        "spark.allot.where": "rack=a", "spark.executor.cores": 1});
    let plan = json!({"workers": [worker], "apps": [{"id": "a", "conf": conf, "executor_limit": 9}]});
    let planned = cluster.sandbox.run(ALLOT, &["plan", &cluster.sandbox.write("plan.json", plan.to_string())]).ok();
    assert_eq!((planned.stdout.matches("gpu").count(), planned.stdout.matches("gpu 1 (0.25)").count()), (4, 4));
}

#[test]
fn a_private_cluster_claims_the_cards_that_its_command_asks_for() {
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "pairs");
    machine.set(0, "processes", json!([[1, 100]]));
    let run = [
        "run",
        "--local",
        "--conf=spark.allot.worker.lockDir=locks",
        "--gpus",
        "2",
        "printenv",
        "CUDA_VISIBLE_DEVICES",
    ];
    assert_eq!(
        cluster.sandbox.spawn(machine.under(&mut cluster.sandbox.command(ALLOT, &run))).finish().ok().stdout,
        "1,3\n"
    );
}

#[test]
fn slips_are_refused_with_the_way_out() {
    let sandbox = Sandbox::new();
    for (options, advice) in [
        ("--gpus 2 --gpu-memory 10g", "--where 'gpu.memory>=10240m'"),
        ("--gpus 10g", "use --gpu-memory"),
        ("--gpu-memory 10", "needs a unit"),
        ("--gpu-memory 0", "at least 1m"),
        ("--where gpu.model~A100", "no gpu is asked for"),
        ("--array 1-2 --where gpu.model~A100", "no gpu is asked for"),
        ("--where gpu.memory", "write it in quotes"),
        ("--gpus 2 --link fast", "direct (or nvlink or xgmi), switch, numa"),
        ("--gpu-memory 1g", "none has a memory_mib attribute"),
    ] {
        let words: Vec<_> = "run --local --fake gpu=2".split(' ').chain(options.split(' ')).chain(["true"]).collect();
        sandbox.run(ALLOT, &words).says(125, &[advice]);
    }
    for (setting, advice) in [
        ("label.host=a", "use --host"),
        ("label.a.b=c", "names of letters"),
        ("label.rack=a|b", "without ! = ~"),
        ("enforce=cpu", "devices, memory, none"),
        ("health.ignoredXids=13 31", "commas between"),
    ] {
        sandbox.run(WORKER, &["--check", &format!("--conf=spark.allot.worker.{setting}")]).says(2, &[advice]);
    }
}

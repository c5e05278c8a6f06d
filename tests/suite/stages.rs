//! Job files, and the profiles of their stages.

use serde_json::{Value, json};

use crate::arrays::sorted;
use crate::cluster::{Cluster, until};
use crate::sandbox::{ALLOT, Sandbox, assert_has, repository};

fn stage(name: &str, script: &str, mut rest: Value) -> Value {
    (rest["name"], rest["command"]) = (json!(name), json!(["sh", "-c", script]));
    rest
}

fn states(cluster: &Cluster, id: &str) -> Value {
    cluster.json(&["show", id])["stages"].as_array().unwrap().iter().map(|stage| stage["state"].clone()).collect()
}

#[test]
fn the_example_runs() {
    let sandbox = Sandbox::new();
    let example = repository().join("docs/examples/pipeline.toml");
    let ended =
        sandbox.run(ALLOT, &["submit", "--local", "--fake", "gpu=2,fpga=1", "--tag", example.to_str().unwrap()]).ok();
    assert_eq!(ended.stdout.matches("[infer ").count(), 16);
    // The squares of 1 to 16000.
    assert_has(&ended.stdout, &["[merge 0] gpu 0: total 1365461336000", "[encode 0] fpga 0: "]);
}

#[test]
fn executors_are_reused_where_the_profile_allows_and_else_released_first() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let report = "echo $ALLOT_STAGE ${ALLOT_EXECUTOR##*_} gpu=$CUDA_VISIBLE_DEVICES $A$B";
    let job = json!({"executor": {"cores": 4, "gpus": 1}, "env": {"A": "a", "B": "b"}, "stages": [
        stage("own", report, json!({"after": ["whole"], "executor": {"cores": 16}, "task": {"gpus": 0.5}})),
        stage("quarters", &format!("{}; {report}", until("go")), json!({"tasks": 4, "task": {"gpus": "1/4"}})),
        stage("whole", report, json!({"after": "quarters", "tasks": 2, "task": {"gpus": 1}, "env": {"B": "!"}})),
    ]});
    let id = cluster.allot(&["submit", "--detach", &cluster.sandbox.write("job.json", job.to_string())]).ok().stdout;
    let id = id.trim();
    cluster.wait_for_tasks(id, "running", 4);
    assert_eq!(states(&cluster, id), json!(["waiting", "running", "waiting"]));
    assert_has(&cluster.allot(&["why", id]).ok().stdout, &["stage whole: waiting for quarters to finish"]);
    cluster.sandbox.write("go", "");
    let expected = ["own 1 gpu=0 ab\n", &"quarters 0 gpu=0 ab\n".repeat(4), &"whole 0 gpu=0 a!\n".repeat(2)].concat();
    assert_eq!(sorted(&cluster.allot(&["logs", "-f", id]).ok().stdout), sorted(&expected));
    assert_eq!(cluster.allot(&["logs", id, "--stage", "whole", "--task", "1"]).ok().stdout, "whole 0 gpu=0 a!\n");
    cluster.allot(&["logs", id, "--task", "1"]).says(2, &["add --stage with one of: own, quarters, whole"]);
}

#[test]
fn a_failed_stage_skips_its_followers_and_a_rerun_goes_on_from_there() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let say = "echo ${ALLOT_STAGE}{task}";
    let job = json!({"stages": [
        stage("first", say, json!({})),
        stage("flaky", &format!("[ {{task}} = 0 ] || [ -e mended ] && {say}"), json!({"after": "first", "tasks": 2})),
        stage("aside", say, json!({"after": "first"})),
        stage("last", say, json!({"after": ["flaky", "aside"]})),
    ]});
    let ended = cluster.allot(&["submit", &cluster.sandbox.write("job", job.to_string())]);
    ended.says(1, &["task 1 of flaky: exited with status 1", "stages that were skipped: last"]);
    assert_eq!(sorted(&ended.stdout), ["aside0", "first0", "flaky0"]);
    assert_eq!(states(&cluster, "0"), json!(["finished", "failed", "finished", "skipped"]));
    cluster.sandbox.write("mended", "");
    assert_eq!(sorted(&cluster.allot(&["rerun", "0"]).ok().stdout), ["flaky1", "last0"]);
}

#[test]
fn a_bad_job_is_refused_before_anything_starts() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let start = "[[stage]]\nname = 'a'\ncommand = ['touch', 'started']\n[[stage]]\nname = 'b'\ncommand = ['true']\n";
    for (rest, words) in [
        ("after = 'c'\n[[stage]]\nname = 'c'\ncommand = ['true']\nafter = ['a', 'b']", "b follows c follows b"),
        ("after = 'x'", "stage b: it follows \"x\", which is no stage"),
        ("[[stage]]\nname = 'a'\ncommand = ['true']", "two stages are named \"a\""),
        ("retry = 2", "job.toml:7: unknown field `retry`"),
        ("task = { gpu = 1 }", "unknown field `gpu`, expected one of `cpus`, `memory`, `gpus`"),
        ("tasks = 0", "stage b: tasks is \"0\"; write a count above 0"),
        ("task.gpus = 1.5", "a share cannot span devices"),
        ("task.memory = 4", "it needs a unit"),
        ("task.gpus = 2\nexecutor.gpus = 1", "a task needs 2 gpu, but the executor has 1"),
        ("task.gpus = 3", "stage b: no known worker could ever hold 3 gpu"),
        ("task.resources.fpga = 1", "the resources in this cluster are: gpu"),
        ("env.A = [1]", "job.toml:7: write text in quotes, or a number (in \"env.A = [1]\")"),
        ("env.VERSION = 3.10", "put it in quotes"),
        ("env.CUDA_VISIBLE_DEVICES = '0'", "Allot's to set"),
        ("[[stage]]\nname = 'c'\ncommand = 'ls -l'", "no shell is involved"),
        ("tasks = '7'", "write 7 for that many"),
        (
            "output = 'o/{task}'\n[[stage]]\nname = 'c'\ncommand = ['true']\noutput = './o/{task}'",
            "stage c: an earlier stage writes",
        ),
        ("each_line = 'list'", "each_line is read before any stage runs"),
        ("[[stage", "job.toml:7: "),
    ] {
        cluster.sandbox.write("job.toml", format!("{start}{rest}"));
        cluster.allot(&["submit", "job.toml"]).says(2, &[words]);
    }
    assert_eq!(cluster.json(&["apps"]), json!([]));
}

#[test]
fn profile_says_what_would_sit_idle() {
    let sandbox = Sandbox::new();
    let file = "spark.executor.cores 4\nspark.executor.resource.gpu.amount 1\nspark.executor.resource.gpu.vendor nvidia.com\n\
                spark.executor.resource.gpu.discoveryScript find.sh\nspark.task.resource.gpu.amount 0.125";
    let args = ["profile", "--properties-file", &sandbox.write("spark.conf", file)];
    let ended = sandbox.run(ALLOT, &args).ok();
    assert_has(&ended.stdout, &["4, limited by cpus", "4 cores allow 4 tasks, but the GPU could hold 8"]);
    assert_eq!(ended.stderr, "");
    let printed = sandbox.run(ALLOT, &[&args[..], &["--gpus", "0.4", "--json"]].concat()).json();
    assert_eq!(
        printed["idle"],
        json!(["the GPU allows 2 tasks, but 4 cores could hold 4", "0.2 of each gpu is left over at 0.4 a task"])
    );
    assert_eq!(
        printed["executor"]["resources"]["gpu"],
        json!({"amount": 1, "vendor": "nvidia.com", "discovery_script": "find.sh"})
    );
    let example = repository().join("docs/examples/pipeline.toml");
    let stages = sandbox.run(ALLOT, &["profile", "--json", example.to_str().unwrap()]).json();
    assert_eq!(stages["stages"][1]["task"]["resources"], json!({"gpu": "0.25"}));
}

#[test]
fn profile_warns_that_it_merges_no_profiles() {
    let ended = Sandbox::new().run(ALLOT, &["profile", "--conf=spark.scheduler.resource.profileMergeConflicts=true"]);
    ended.says(0, &["profileMergeConflicts has no effect"]);
}

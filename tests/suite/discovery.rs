//! Scripts and their limits, and NVIDIA detection through the real bindings against a stand-in library.

use std::process::Command;

use serde_json::{Value, json};

use crate::hardware::Machine;
use crate::sandbox::{ALLOT, Ended, Sandbox, WORKER, assert_has, is_alive, repository, wait_for};

fn with_script(sandbox: &Sandbox, name: &str, script: &str, more: &[&str]) -> Ended {
    let conf = format!("--conf=spark.worker.resource.{name}.discoveryScript={}", sandbox.executable("find.sh", script));
    sandbox.run(WORKER, &[&["--check", "--json", "--conf=spark.allot.worker.detect=false", &conf], more].concat())
}

/// The command, on a machine with this description.
fn on_machine(sandbox: &Sandbox, machine: &str, program: &str, args: &[&str]) -> Command {
    let mut command = sandbox.command(program, args);
    Machine::new(sandbox, machine.trim_end_matches(".json")).under(&mut command);
    command
}

#[test]
fn a_failing_script_shows_its_path_status_and_stderr() {
    let sandbox = Sandbox::new();
    let ended = with_script(&sandbox, "gpu", "#!/bin/sh\necho driver is old >&2; exit 3", &[]);
    ended.says(2, &[&sandbox.path("find.sh"), "exit status: 3", "stderr: driver is old"]);
    with_script(&sandbox, "gpu", "#!/bin/sh\r\ntrue\r\n", &[]).says(2, &["CRLF"]);
}

#[test]
fn a_script_is_killed_with_its_children_at_the_time_limit_and_at_the_output_limit() {
    let sandbox = Sandbox::new();
    let limit = ["--conf=spark.allot.worker.discoveryTimeout=500ms"];
    with_script(&sandbox, "gpu", "#!/bin/sh\nsleep 1000 & wait", &limit)
        .says(2, &["killed after 500ms", "discoveryTimeout"]);
    with_script(&sandbox, "gpu", "#!/bin/sh\nyes", &[]).says(2, &["limit of 4 MiB"]);
    wait_for("the scripts' processes to end", || sandbox.processes().is_empty().then_some(()));
}

#[test]
fn a_script_need_not_have_a_first_line_and_may_leave_a_daemon_behind() {
    let sandbox = Sandbox::new();
    let script = r#"sleep 1000 & echo $! >pid; echo '{"name": "numa", "addresses": [0, 1]}'"#;
    assert_eq!(with_script(&sandbox, "numa", script, &[]).json()["resources"], json!({"numa": ["0", "1"]}));
    assert!(is_alive(sandbox.pid_in("pid")));
}

#[test]
fn a_count_makes_a_quantity_or_numbers_the_cards_within_the_limit() {
    let sandbox = Sandbox::new();
    let count = |name: &str, count: u64, more: &[&str]| {
        let listing = json!({"name": name, "count": count, "units": "seats"});
        with_script(&sandbox, name, &format!("#!/bin/sh\necho '{listing}'"), more)
    };
    let report = count("licence", 5, &["--conf=spark.worker.resource.licence.count=3"]).json();
    assert_eq!(
        (&report["resources"], &report["quantities"]),
        (&json!({}), &json!({"licence": {"count": 3, "units": "seats"}}))
    );
    assert_eq!(count("fpga", 2, &[]).json()["resources"], json!({"fpga": ["0", "1"]}));
    count("gpu", u64::MAX, &[]).says(2, &["more than the 4096"]);
    count("gpu", 2, &["--conf=spark.worker.resource.gpu.amount=4"])
        .says(2, &["is \"4\"", "find.sh found 2 addresses (0, 1)"]);
}

#[test]
fn nvidia_cards_are_found_with_no_setting_and_a_bad_card_costs_only_itself() {
    let sandbox = Sandbox::new();
    let ended = sandbox.spawn(&mut on_machine(&sandbox, "mixed.json", ALLOT, &["discover", "gpu"])).finish();
    assert_has(&ended.stderr, &["gpu 1 cannot be used", "gpu 3 is not offered, because it is in MIG mode"]);
    let listing = ended.json();
    assert_eq!(listing["addresses"], json!(["0", "2", "4"]));
    assert_eq!(
        listing["attributes"]["0"],
        json!({"vendor": "nvidia", "uuid": "GPU-aaaa0000", "model": "Test 40G", "memory_mib": 40960, "pci_id": "0000:3b:00.0"})
    );
    assert_eq!(listing["attributes"]["2"]["runtime_name"], "GPU-cccc2222");

    let args = [
        "run",
        "--local",
        "--conf=spark.allot.worker.lockDir=locks",
        "--gpus",
        "2",
        "printenv",
        "CUDA_VISIBLE_DEVICES",
    ];
    // CUDA's numbers cannot be relied on behind a dead card.
    let told = sandbox.spawn(&mut on_machine(&sandbox, "mixed.json", ALLOT, &args)).finish().ok().stdout;
    assert_eq!(told, "0,GPU-cccc2222\n");
}

#[test]
fn no_driver_is_normal_and_a_broken_one_is_a_warning() {
    let sandbox = Sandbox::new();
    let options = ["--check", "--json", "--conf=spark.allot.worker.allowRoot=true"];
    let check = |machine| sandbox.spawn(&mut on_machine(&sandbox, machine, WORKER, &options)).finish();
    let absent = check("driver-not-loaded.json");
    assert_eq!(absent.stderr, "");
    assert_eq!(absent.json()["resources"], json!({}));
    check("version-mismatch.json").says(0, &["warning: no NVIDIA GPU is offered", "do not match its kernel module"]);

    // A library that does not load is the same to the bindings as none.
    let mut command = on_machine(&sandbox, "mixed.json", ALLOT, &["discover", "gpu"]);
    Machine::new(&sandbox, "mixed").write("libnvidia-ml.so.1", "");
    let ended = sandbox.spawn(&mut command).finish();
    assert_eq!(ended.stderr, "");
    assert_eq!(ended.json(), json!({"name": "gpu", "addresses": []}));
}

#[test]
fn detection_obeys_the_amount_the_switch_and_the_workers_own_visibility() {
    let sandbox = Sandbox::new();
    let offered = |conf: &[&str], visible: Option<&str>| -> Value {
        let mut command = on_machine(&sandbox, "mixed.json", WORKER, &[&["--check", "--json"], conf].concat());
        sandbox.spawn(command.envs(visible.map(|list| ("CUDA_VISIBLE_DEVICES", list)))).finish().json()["resources"]
                ["gpu"]
                .clone()
    };
    assert_eq!(offered(&["--conf=spark.worker.resource.gpu.amount=2"], None), json!(["0", "2"]));
    assert_eq!(offered(&["--conf=spark.allot.worker.detect=false"], None), Value::Null);
    assert_eq!(offered(&[], Some("4,GPU-aaaa,9,2")), json!(["4", "0"]));
    assert_eq!(offered(&[], Some("")), Value::Null);
    // A card that is dead or in MIG mode cuts no list short, and is not offered for being listed.
    assert_eq!(offered(&[], Some("1,3,GPU-bbbb,2")), json!(["2"]));
    let id = json!({"componentName": "spark.worker", "resourceName": "gpu"});
    sandbox.write("r.json", json!([{"id": id, "count": 6}]).to_string());
    assert_eq!(offered(&["--conf=spark.worker.resourcesFile=r.json"], None), json!(["0", "2", "4"]));
    assert_eq!(offered(&["--conf=spark.worker.resourcesFile=r.json"], Some("4")), json!(["4"]));
}

#[test]
fn a_card_is_one_device_whether_it_is_named_by_index_or_by_uuid() {
    let sandbox = Sandbox::new();
    let run = ["run", "--local", "--conf=spark.allot.worker.lockDir=locks", "--gpus", "1"];
    let script = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exec sleep 1000"];
    let holder = sandbox.spawn(&mut on_machine(&sandbox, "mixed.json", ALLOT, &[&run[..], &script].concat()));
    holder.wait_for_stdout("0\n");
    let id = json!({"componentName": "spark.worker", "resourceName": "gpu"});
    sandbox.write("r.json", json!([{"id": id, "addresses": ["GPU-aaaa0000", "GPU-eeee4444"]}]).to_string());
    let by_uuid = ["--conf=spark.worker.resourcesFile=r.json", "printenv", "CUDA_VISIBLE_DEVICES"];
    assert_eq!(sandbox.run(ALLOT, &[&run[..], &by_uuid].concat()).ok().stdout, "GPU-eeee4444\n");
}

#[test]
fn the_shipped_script_reads_nvidia_smi_and_reports_its_failure() {
    let sandbox = Sandbox::new();
    let script = repository().join("scripts/discover-nvidia-gpus.sh");
    let discover = |smi: &str| {
        sandbox.executable("nvidia-smi", &format!("#!/bin/sh\n{smi}"));
        let conf = format!("--conf=spark.worker.resource.gpu.discoveryScript={}", script.display());
        let path = format!("{}:{}", sandbox.root.display(), std::env::var("PATH").unwrap());
        sandbox.spawn(sandbox.command(ALLOT, &["discover", "gpu", &conf]).env("PATH", path)).finish()
    };
    assert_eq!(
        discover("echo '0, GPU-a, 40960, Test \"A\"'; echo '1, GPU-b, [N/A], Test B'").json(),
        json!({"name": "gpu", "addresses": ["0", "1"], "attributes": {
            "0": {"uuid": "GPU-a", "model": "Test A", "memory_mib": 40960}, "1": {"uuid": "GPU-b", "model": "Test B"}}})
    );
    discover("echo no driver; exit 9").says(2, &["stderr: nvidia-smi failed: no driver"]);
}

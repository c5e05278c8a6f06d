//! `allot doctor`, and the same warnings elsewhere.

use serde_json::{Value, json};

use super::Machine;
use crate::cluster::{Cluster, own_host};
use crate::sandbox::{ALLOT, Ended, WORKER, assert_has};

struct Patient {
    cluster: Cluster,
    machine: Machine,
}

impl Patient {
    fn new(model: &str) -> Self {
        let cluster = Cluster::new("");
        let machine = Machine::new(&cluster.sandbox, model);
        machine.write("dev/nvidia0", "");
        Self { machine, cluster }
    }

    fn arguments(&self, properties: &str) -> Vec<String> {
        let usual = format!("spark.allot.worker.enforce=none\nspark.allot.worker.host={}", own_host());
        self.machine.worker_args(&self.cluster, &format!("{usual}\n{properties}"))
    }

    /// Runs a shell script that ends in the program, with the machine's own programs first on the path.
    fn run(&self, preamble: &str, words: &[&str], properties: &str) -> Ended {
        let script = format!("PATH={}/bin:$PATH; {preamble}; exec \"$@\"", self.machine.root.display());
        let mut command = self.cluster.sandbox.command("sh", &[&["-c", &script, "sh"], words].concat());
        self.cluster.sandbox.spawn(self.machine.under(command.args(self.arguments(properties)))).finish()
    }

    /// The status, and the checks that were not passed.
    fn findings(&self, preamble: &str, properties: &str) -> (i32, Vec<Value>) {
        let ended = self.run(preamble, &[ALLOT, "doctor", "--json"], properties);
        let report: Value = serde_json::from_str(&ended.stdout).unwrap();
        (ended.status, report["checks"].as_array().unwrap().iter().filter(|it| it["status"] != "ok").cloned().collect())
    }

    /// There must be just one.
    #[track_caller]
    fn finds(&self, preamble: &str, properties: &str, (status, subject): (i32, &str), cure: &str) {
        let (ended_with, findings) = self.findings(preamble, properties);
        assert_eq!((ended_with, findings.len(), &findings[0]["subject"]), (status, 1, &json!(subject)), "{findings:?}");
        assert_has(findings[0]["cure"].as_str().unwrap(), &[cure]);
    }

    fn with_remove_ipc(self) -> Self {
        self.machine.write("run/systemd/system/unit", "");
        self.machine.write("bin/placeholder", "");
        self.cluster.sandbox.executable("desktop.root/bin/busctl", "#!/bin/sh\necho b true");
        self
    }
}

#[test]
fn a_sound_machine_passes_every_check() {
    let ended = Patient::new("desktop").run("true", &[ALLOT, "doctor"], "").ok();
    assert!(!ended.stdout.contains("cure"), "{}", ended.stdout);
    let subjects = ["driver", "devices", "cgroups", "accounts", "access", "limits", "address", "master", "clock"];
    assert_has(&ended.stdout, &subjects);
}

#[test]
fn the_json_has_what_a_bug_report_needs_and_no_secret() {
    let patient = Patient::new("desktop");
    let token = patient.cluster.own_token("worker");
    let secret = format!("spark.executorEnv.WANDB_API_KEY={token}");
    let report = patient.run(&format!("export ALLOT_TOKEN={token}"), &[ALLOT, "doctor", "--json"], &secret).json();
    assert_has(
        &report.to_string(),
        &[env!("CARGO_PKG_VERSION"), "\"kernel\"", "RTX 4090", "580.82.07", "spark.master"],
    );
    assert!(!report.to_string().contains(&token));
}

#[test]
fn a_fabric_that_is_not_ready_is_a_problem() {
    let ended = Patient::new("hgx-h100").run("true", &[ALLOT, "doctor"], "");
    assert_eq!(ended.status, 1);
    assert_has(
        &ended.stdout,
        &["PROBLEM", "gpu 7 would be faulty", "cure: see `systemctl status nvidia-fabricmanager`"],
    );
}

#[test]
fn a_driver_that_does_not_match_its_library_is_named() {
    Patient::new("version-mismatch").finds("true", "", (1, "driver"), "reboot");
}

#[test]
fn a_card_without_its_driver_is_named() {
    let patient = Patient::new("driver-not-loaded");
    patient.machine.plug_in("0000:01:00.0", 0, &[("vendor", "0x10de"), ("class", "0x030000")]);
    patient.finds("true", "", (1, "driver"), "nouveau");
}

#[test]
fn a_card_without_its_driver_beside_one_that_works_is_only_a_warning() {
    let patient = Patient::new("desktop");
    patient.machine.plug_in("0000:7f:00.0", 0, &[("vendor", "0x10de"), ("class", "0x030000")]);
    patient.finds("true", "", (0, "driver"), "nouveau");
}

#[test]
fn a_device_file_that_is_missing_is_named() {
    let patient = Patient::new("desktop");
    std::fs::remove_file(patient.machine.root.join("dev/nvidia0")).unwrap();
    patient.finds("true", "", (0, "access"), "container");
}

#[test]
fn a_low_limit_on_open_files_is_named() {
    Patient::new("desktop").finds("ulimit -n 1024", "", (0, "limits"), "LimitNOFILE");
}

#[test]
fn a_limit_on_locked_memory_is_named_where_there_is_rdma() {
    let patient = Patient::new("desktop");
    patient.machine.write("sys/class/infiniband/mlx5_0/node_type", "");
    patient.finds("ulimit -Sl 64", "", (0, "limits"), "LimitMEMLOCK");
}

#[test]
fn a_master_that_is_away_is_a_problem() {
    let (status, findings) =
        Patient::new("desktop").findings("true", &format!("spark.master=spark://{}:1", own_host()));
    assert_eq!((status, &findings[0]["subject"]), (1, &json!("master")));
}

#[test]
fn a_revoked_token_is_a_problem() {
    let patient = Patient::new("desktop");
    let token = patient.cluster.new_token(&["old", "--role", "worker"]);
    patient.cluster.allot(&["token", "revoke", "old"]).ok();
    let (status, findings) = patient.findings(&format!("export ALLOT_TOKEN={token}"), "");
    assert_eq!((status, &findings[0]["subject"]), (1, &json!("master")));
}

#[test]
fn a_folder_that_cannot_be_made_is_a_problem() {
    let patient = Patient::new("desktop");
    patient.cluster.sandbox.write("file", "");
    for key in ["dir", "lockDir"] {
        let (status, findings) = patient.findings("true", &format!("spark.allot.worker.{key}=file/below"));
        assert_eq!((status, &findings[0]["subject"]), (1, &json!("folders")), "{key}");
    }
}

#[test]
fn a_copied_work_directory_is_a_problem_and_one_in_use_is_not() {
    let patient = Patient::new("desktop");
    let mut worker = patient.cluster.sandbox.command(WORKER, &patient.arguments(""));
    let _worker = patient.machine.start(&patient.cluster, &mut worker);
    assert_eq!(patient.findings("true", ""), (0, Vec::new()));
    let copy = "mkdir copy; cp desktop/worker.json desktop/key desktop/lock copy";
    patient.finds(copy, "spark.allot.worker.dir=copy", (1, "folders"), "delete it");
}

#[test]
fn a_users_token_is_a_problem() {
    let patient = Patient::new("desktop");
    let token = patient.cluster.new_token(&["ana"]);
    patient.finds(&format!("export ALLOT_TOKEN={token}"), "", (1, "master"), "worker.token");
}

#[test]
fn a_bad_setting_is_a_problem_and_the_report_is_still_printed() {
    Patient::new("desktop").finds("true", "spark.allot.worker.enforce=maybe", (1, "settings"), "auto");
}

#[test]
fn a_root_worker_without_an_account_for_work_is_named() {
    if !rustix::process::geteuid().is_root() {
        return crate::sandbox::skip_where_not_permitted("a root worker");
    }
    Patient::new("desktop").finds("true", "spark.allot.worker.allowRoot=false", (0, "accounts"), "defaultAccount");
}

#[test]
fn remove_ipc_is_named_by_the_doctor_by_check_and_by_the_worker() {
    let patient = Patient::new("desktop").with_remove_ipc();
    patient.finds("true", "", (0, "logout"), "RemoveIPC=no");
    patient.run("true", &[WORKER, "--check"], "").says(0, &["RemoveIPC=no"]);
    let mut command = patient.cluster.sandbox.command(WORKER, &patient.arguments(""));
    let _worker = patient.machine.start(&patient.cluster, command.env("PATH", patient.machine.root.join("bin")));
    assert_has(&patient.cluster.warnings(), &["RemoveIPC=no"]);
}

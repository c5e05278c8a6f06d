//! `allot doctor`: what is wrong with this machine as a worker, and the cure.

use std::collections::BTreeMap;
use std::path::Path;

use allot_config::{Role, SITE_FILE, Settings};
use allot_core::Inventory;
use allot_devices::listing_json;
use allot_proto::v1;
use allot_worker::{Diagnosis, Severity, examine, examine_network};
use serde::Serialize;

use super::global_options::GlobalOptions;
use crate::output::{Format, console, json};

/// The unit's `StateDirectory`.
const SERVICE_WORK_DIR: &str = "/var/lib/allot/worker";
const WORKERS_KEYS: [&str; 2] = ["spark.worker.", "spark.allot."];

#[derive(Serialize)]
struct CheckJson<'a> {
    subject: &'a str,
    status: Severity,
    finding: &'a str,
    cure: Option<&'a str>,
}

impl<'a> From<&'a Diagnosis> for CheckJson<'a> {
    fn from(Diagnosis { subject, severity, text }: &'a Diagnosis) -> Self {
        let parts = text.split_once("; ").filter(|_| *severity > Severity::Ok);
        let (finding, cure) = parts.map_or((text.as_str(), None), |(finding, cure)| (finding, Some(cure)));
        Self { subject, status: *severity, finding, cure }
    }
}

/// All that a bug report needs to say about the machine. It has no token.
#[derive(Serialize)]
struct ReportJson<'a> {
    version: &'static str,
    kernel: String,
    architecture: &'static str,
    uid: u32,
    checks: Vec<CheckJson<'a>>,
    inventory: Option<json::Inventory>,
    /// Each resource as `allot discover` prints it, with its devices' attributes.
    resources: Vec<serde_json::Value>,
    properties: &'a BTreeMap<String, String>,
}

#[derive(Default)]
struct Report {
    diagnoses: Vec<Diagnosis>,
    inventory: Option<Inventory>,
    properties: BTreeMap<String, String>,
}

impl Report {
    /// Fails if the settings cannot be read, and keeps what it has found by then.
    async fn fill(&mut self, global: &GlobalOptions) -> anyhow::Result<()> {
        let (given, site_file) = (&global.settings, Path::new(SITE_FILE));
        let is_for_service = given.properties_file.is_none() && given.conf.is_empty() && site_file.exists();
        if is_for_service {
            // As in the unit, so that relative paths in that file mean what they do to the service.
            std::env::set_current_dir(site_file.parent().expect("it is in a folder"))?;
        }
        let sources = global.settings.sources(&[Role::Worker]).master_argument(global.master.as_deref());
        let settings = Settings::load(&sources)?;
        let warning =
            |text: &String| Diagnosis { subject: "settings", severity: Severity::Warning, text: text.clone() };
        self.diagnoses.extend(settings.warnings().iter().map(warning));
        self.properties = settings.properties()?;
        // Spark's other settings often hold passwords under names that do not show it.
        self.properties
            .retain(|key, _| key == "spark.master" || WORKERS_KEYS.iter().any(|start| key.starts_with(start)));
        let mut worker = settings.worker()?;
        if is_for_service && rustix::process::geteuid().is_root() {
            worker.work_dir.get_or_insert_with(|| SERVICE_WORK_DIR.into());
        }
        let examination = examine(&worker);
        self.inventory = examination.inventory.ok();
        self.diagnoses.extend(examination.diagnoses);
        self.diagnoses.extend(examine_network(&worker, &settings.masters()?).await);
        Ok(())
    }

    fn json(&self) -> ReportJson<'_> {
        ReportJson {
            version: env!("CARGO_PKG_VERSION"),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            architecture: std::env::consts::ARCH,
            uid: rustix::process::geteuid().as_raw(),
            checks: self.diagnoses.iter().map(Into::into).collect(),
            inventory: self.inventory.as_ref().map(|inventory| v1::Inventory::from(inventory).into()),
            resources: self
                .inventory
                .iter()
                .flat_map(|it| &it.resources)
                .map(|(name, it)| listing_json(name, it))
                .collect(),
            properties: &self.properties,
        }
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        for CheckJson { subject, status, finding, cure } in self.diagnoses.iter().map(CheckJson::from) {
            let status = match status {
                Severity::Ok => "ok",
                Severity::Warning => "warning",
                Severity::Problem => "PROBLEM",
            };
            lines.push(format!("{status:9}{subject:10}{finding}"));
            lines.extend(cure.map(|cure| format!("{:19}cure: {cure}", "")));
        }
        if !rustix::process::geteuid().is_root() {
            lines.push("These hold for a worker under your account. For the service, run this as root.".into());
        }
        console::plain_lines(lines.join("\n"))
    }
}

/// Returns 1 if it has found a problem, and 0 if only warnings or nothing.
pub(super) async fn doctor(format: Format, global: &GlobalOptions) -> anyhow::Result<u8> {
    let mut report = Report::default();
    if let Err(error) = report.fill(global).await {
        report.diagnoses.push(Diagnosis::problem("settings", error));
    }
    format.print(|| report.json(), || report.text())?;
    Ok(report.diagnoses.iter().any(|it| it.severity == Severity::Problem).into())
}

//! What may be wrong with a machine as a worker. `allot doctor` shows all of it, and `--check` and a starting worker warn
//! of the same things.

pub(crate) mod accounts;
mod devices;
pub(crate) mod folders;
mod network;
mod system;

use allot_config::WorkerSettings;
use allot_core::Inventory;
use serde::Serialize;

pub use self::network::examine_network;
use crate::devices::inventory::survey;
use crate::error::WorkerError;

/// How bad something is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Ok,
    /// Some work may fail, or is not protected.
    Warning,
    /// The worker would not start, or it or a device would run nothing.
    Problem,
}

/// What one check has found.
#[derive(Debug, Clone)]
pub struct Diagnosis {
    /// What was checked, in one word.
    pub subject: &'static str,
    pub severity: Severity,
    /// What was found. If that is not well, a semicolon and the cure follow.
    pub text: String,
}

impl Diagnosis {
    fn ok(subject: &'static str, text: impl ToString) -> Self {
        Self { subject, severity: Severity::Ok, text: text.to_string() }
    }

    fn warning(subject: &'static str, text: impl ToString) -> Self {
        Self { subject, severity: Severity::Warning, text: text.to_string() }
    }

    /// Something that keeps a worker from running anything.
    pub fn problem(subject: &'static str, text: impl ToString) -> Self {
        Self { subject, severity: Severity::Problem, text: text.to_string() }
    }
}

/// All that can be told of a machine without a master.
pub struct Examination {
    /// What a worker would offer, or why it could not say.
    pub inventory: Result<Inventory, WorkerError>,
    pub diagnoses: Vec<Diagnosis>,
}

/// The checks that neither discovery nor enforcement makes as it goes.
fn of_machine(settings: &WorkerSettings, inventory: &Inventory) -> Vec<Diagnosis> {
    let root = &settings.discovery.device_root;
    let mut diagnoses = vec![accounts::can_run_work(settings)];
    diagnoses.extend(devices::without_driver(settings, inventory));
    diagnoses.extend(accounts::can_open_devices(settings, inventory));
    diagnoses.extend(system::limits(root));
    diagnoses.extend(system::shared_memory(root, inventory));
    diagnoses.extend(system::remove_ipc(root));
    diagnoses
}

/// For a worker that is starting.
pub(crate) fn machine_warnings(settings: &WorkerSettings, inventory: &Inventory) -> Vec<String> {
    of_machine(settings, inventory).into_iter().filter(|it| it.severity > Severity::Ok).map(|it| it.text).collect()
}

/// Examines this machine as a worker with these settings, also beside one that runs. Blocks while drivers and scripts do.
pub fn examine(settings: &WorkerSettings) -> Examination {
    let found = survey(settings);
    let (mut diagnoses, nothing) = (Vec::new(), Inventory::default());
    match &found {
        Ok(found) => diagnoses.extend(devices::of_survey(found)),
        Err(error) => diagnoses.push(Diagnosis::problem("devices", error)),
    }
    diagnoses.push(devices::enforcement(settings, found.as_ref().ok()));
    diagnoses.push(folders::can_be_used(settings));
    diagnoses.extend(of_machine(settings, found.as_ref().map_or(&nothing, |found| &found.inventory)));
    Examination { inventory: found.map(|found| found.inventory), diagnoses }
}

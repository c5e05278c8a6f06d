//! Drivers, devices, and whether work is held to its own.

use std::collections::BTreeSet;

use allot_config::WorkerSettings;
use allot_core::{Inventory, attribute};
use allot_devices::{cards_without_driver, is_gpu};

use super::Diagnosis;
use crate::devices::inventory::Survey;
use crate::enforcement::Enforcement;

pub(super) fn of_survey(survey: &Survey) -> Vec<Diagnosis> {
    let mut diagnoses = Vec::new();
    let drivers: BTreeSet<_> = survey.inventory.devices().filter_map(|(_, it)| it.text(attribute::DRIVER)).collect();
    diagnoses
        .extend(drivers.iter().map(|it| Diagnosis::ok("driver", format_args!("{it} answers through its library"))));
    match survey.inventory.devices().count() {
        0 if survey.warnings.is_empty() => diagnoses.push(Diagnosis::ok("devices", "none was found")),
        offered @ 1.. if survey.faults.is_empty() => {
            diagnoses.push(Diagnosis::ok("devices", format_args!("{offered} found, and none is faulty")));
        }
        _ => {}
    }
    diagnoses.extend(survey.faults.iter().map(|fault| Diagnosis::problem("devices", fault)));
    for warning in &survey.warnings {
        diagnoses.push(match survey.driver_failures.contains(warning) {
            true => Diagnosis::problem("driver", warning),
            false => Diagnosis::warning("devices", warning),
        });
    }
    diagnoses
}

/// Beside GPUs that work, such a card may be meant only for the display.
pub(super) fn without_driver(settings: &WorkerSettings, inventory: &Inventory) -> Option<Diagnosis> {
    let cards = settings.discovery.detect.then(|| cards_without_driver(&settings.discovery.device_root))?;
    (!cards.is_empty()).then(|| {
        let text = format!(
            "NVIDIA's driver does not have the cards at {}; install it, and see that neither nouveau nor Secure Boot \
             keeps it from loading",
            cards.join(", ")
        );
        match inventory.devices().any(|(name, _)| is_gpu(name)) {
            true => Diagnosis::warning("driver", text),
            false => Diagnosis::problem("driver", text),
        }
    })
}

pub(super) fn enforcement(settings: &WorkerSettings, survey: Option<&Survey>) -> Diagnosis {
    const SUBJECT: &str = "cgroups";
    let mut enforcement = match Enforcement::prepare(settings) {
        Ok(enforcement) => enforcement,
        Err(error) => return Diagnosis::problem(SUBJECT, error),
    };
    if let Some(shortfall) = survey.and_then(|survey| enforcement.decide(&survey.device_files)) {
        return Diagnosis::warning(SUBJECT, shortfall);
    }
    match enforcement.summary().as_str() {
        "" => Diagnosis::ok(SUBJECT, "nothing would be enforced"),
        enforced => Diagnosis::ok(SUBJECT, format_args!("work is held to its {enforced}")),
    }
}

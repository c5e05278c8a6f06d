//! Drivers, devices, and whether work is held to its own.

use std::collections::BTreeSet;

use allot_config::WorkerSettings;
use allot_core::attribute;
use allot_devices::cards_without_driver;

use super::Diagnosis;
use crate::devices::inventory::Survey;
use crate::enforcement::Enforcement;

pub(super) fn of_survey(survey: &Survey) -> Vec<Diagnosis> {
    let mut diagnoses = Vec::new();
    let drivers: BTreeSet<_> = survey.inventory.devices().filter_map(|(_, it)| it.text(attribute::DRIVER)).collect();
    diagnoses
        .extend(drivers.iter().map(|it| Diagnosis::ok("driver", format_args!("{it} answers through its library"))));
    let (offered, faulty) = (survey.inventory.devices().count(), survey.faults.len());
    if faulty == 0 {
        diagnoses.push(Diagnosis::ok("devices", format_args!("{offered} found, and none is faulty")));
    }
    diagnoses.extend(survey.faults.iter().map(|fault| Diagnosis::problem("devices", fault)));
    diagnoses.extend(survey.warnings.iter().map(|warning| Diagnosis::warning("devices", warning)));
    diagnoses
}

pub(super) fn without_driver(settings: &WorkerSettings) -> Option<Diagnosis> {
    let cards = settings.discovery.detect.then(|| cards_without_driver(&settings.discovery.device_root))?;
    (!cards.is_empty()).then(|| {
        let text = format!(
            "NVIDIA's driver does not have the cards at {}; install it, and see that neither nouveau nor Secure Boot \
             keeps it from loading",
            cards.join(", ")
        );
        Diagnosis::warning("driver", text)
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
        "" => Diagnosis::ok(SUBJECT, "there is nothing to enforce"),
        enforced => Diagnosis::ok(SUBJECT, format_args!("work is held to its {enforced}")),
    }
}

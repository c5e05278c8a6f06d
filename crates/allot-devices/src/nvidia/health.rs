//! Telling a broken card from a program that has crashed on it.

use std::collections::BTreeSet;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{ComputeMode, EccCounter, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id;
use nvml_wrapper::{Device as Handle, EventSet, Nvml};

use super::{Card, raw};
use crate::faults::{Finding, Recovery};
use crate::probe::Counters;

/// A storm of events must not keep the other cards from being looked at.
const EVENTS_AT_ONCE: usize = 64;
const MEMORY_ERROR: &str = "an uncorrectable memory error (ECC)";

/// Fields that are 0 on a sound card. They stay set until it is reset, so they keep it out of use until then.
const FLAGS: [(u32, &str); 4] = [
    (field_id::NVML_FI_DEV_RETIRED_PENDING_DBE, "a page of its memory waits to be retired; reset the card"),
    (field_id::NVML_FI_DEV_REMAPPED_FAILURE, "a row of its memory could not be remapped; replace the card"),
    (field_id::NVML_FI_DEV_REMAPPED_PENDING, "a row of its memory waits to be remapped; reset the card"),
    (field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, "the driver asks for a reset or a reboot; see nvidia-smi -q"),
];

/// NVIDIA's catalogue asks for a reset or a reboot after these. It does after 109 too, but programs cause that.
const NEED_RESET: [u64; 14] = [46, 62, 64, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158];

pub(super) const FABRIC_CURE: &str = "see `systemctl status nvidia-fabricmanager`";
const FABRIC_NOT_STARTED: u8 = 1;
const FABRIC_IN_PROGRESS: u8 = 2;
const FABRIC_COMPLETED: u8 = 3;

/// Whether the driver says how far the card has come with its fabric. From Hopper on it does, if there is one.
pub(super) fn tells_fabric_state(nvml: &Nvml, card: &Handle<'_>) -> bool {
    raw::fabric_info(nvml, card).is_some_and(|info| info.state != 0)
}

/// What keeps CUDA from a card that is sound.
pub(super) fn obstacle(nvml: &Nvml, card: &Handle<'_>) -> Option<Finding> {
    let reason = match raw::fabric_info(nvml, card).map(|info| (info.state, info.status)) {
        Some((FABRIC_NOT_STARTED, _)) => format!("it has not joined its NVSwitch fabric; {FABRIC_CURE}"),
        Some((FABRIC_IN_PROGRESS, _)) => format!("it is still joining its NVSwitch fabric; {FABRIC_CURE}"),
        Some((FABRIC_COMPLETED, status @ 1..)) => {
            format!("it could not join its NVSwitch fabric (NVML error {status}); {FABRIC_CURE}")
        }
        _ if matches!(card.compute_mode(), Ok(ComputeMode::Prohibited)) => {
            "its compute mode prohibits all programs; run nvidia-smi --compute-mode=DEFAULT".into()
        }
        _ => return None,
    };
    Some(Finding::passing(reason))
}

/// Whether the driver keeps a flag set for as long as the card needs a reset.
fn advises_on_recovery(card: &Handle<'_>) -> bool {
    let samples = card.field_values_for(&[FieldId(field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)]);
    samples.into_iter().flatten().flatten().any(|sample| sample.value.is_ok())
}

fn meaning(xid: u64) -> &'static str {
    match xid {
        48 | 95 | 140 => " (an uncorrectable memory error)",
        64 => " (a row of its memory could not be remapped)",
        74 => " (NVLink)",
        79 => " (it has fallen off the bus)",
        119 | 120 => " (its system processor)",
        _ => "",
    }
}

pub(super) fn failure(error: &NvmlError) -> String {
    match error {
        NvmlError::GpuLost => "it has fallen off the bus".into(),
        error => format!("NVML failed on it: {error}"),
    }
}

/// None for a card that announces nothing. Asking for a kind of event that it lacks would fail the whole call.
pub(super) fn listen<'a>(nvml: &'a Nvml, card: &Handle<'a>) -> Option<EventSet<'a>> {
    let kinds =
        card.supported_event_types().ok()? & (EventTypes::CRITICAL_XID_ERROR | EventTypes::DOUBLE_BIT_ECC_ERROR);
    (!kinds.is_empty()).then(|| card.register_events(kinds, nvml.create_event_set().ok()?).ok())?
}

pub(crate) struct Judge {
    ignored_xids: BTreeSet<u64>,
    errors: Counters,
}

impl Judge {
    pub(crate) fn new(ignored_xids: BTreeSet<u64>) -> Self {
        Self { ignored_xids, errors: Counters::default() }
    }

    /// A query that a card does not support says nothing against it.
    pub(super) fn poll(&mut self, Card { handle, uuid, .. }: &Card<'_>) -> Option<String> {
        let errors = handle.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
        let has_new_errors = errors.as_ref().is_ok_and(|count| self.errors.has_risen(uuid, *count));
        let failures = [errors.err(), handle.memory_info().err(), handle.utilization_rates().err()];
        if let Some(error) =
            failures.iter().flatten().find(|it| matches!(it, NvmlError::GpuLost | NvmlError::ResetRequired))
        {
            return Some(failure(error));
        }
        let samples = handle.field_values_for(&FLAGS.map(|(id, _)| FieldId(id))).unwrap_or_default();
        let is_set = |value| matches!(value, Ok(SampleValue::U32(1..) | SampleValue::U64(1..) | SampleValue::I64(1..)));
        let flag =
            samples.into_iter().zip(FLAGS).find_map(|(sample, (_, why))| is_set(sample.ok()?.value).then_some(why));
        flag.or(has_new_errors.then_some(MEMORY_ERROR)).map(Into::into)
    }

    /// Takes the events that have come, and returns the first that is the card's fault.
    pub(super) fn hear(&self, uuid: &str, set: &EventSet<'_>) -> Option<Finding> {
        let (mut fault, mut recovery) = (None, Recovery::CleanChecks);
        for event in std::iter::from_fn(|| set.wait(0).ok()).take(EVENTS_AT_ONCE) {
            let reason = match event.event_data {
                Some(XidError::Value(xid)) if self.ignored_xids.contains(&xid) => {
                    tracing::info!("{uuid} had Xid {xid}, which is taken for an application's error");
                    continue;
                }
                Some(XidError::Value(xid)) => {
                    if NEED_RESET.contains(&xid) && !advises_on_recovery(&event.device) {
                        recovery = Recovery::RebootOrUncordon;
                    }
                    format!("Xid {xid}{}", meaning(xid))
                }
                Some(XidError::Unknown) => "an Xid error of no known number".into(),
                None if event.event_type.contains(EventTypes::DOUBLE_BIT_ECC_ERROR) => MEMORY_ERROR.into(),
                None => continue,
            };
            fault.get_or_insert(reason);
        }
        fault.map(|reason| Finding { reason, recovery })
    }
}

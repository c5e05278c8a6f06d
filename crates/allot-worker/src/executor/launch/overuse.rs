//! Notices a task that holds more of a card's memory than its share. The worker asks the driver; only the process that
//! started the task knows which processes are that task's.

use std::collections::BTreeSet;

use allot_core::{Grant, Mib, Share};
use allot_proto::executor::v1::DeviceMemory;
use tokio::sync::watch;

use super::visibility::Visibility;
use crate::os::process;

/// A task's part of one device's memory.
pub(crate) struct Allowance {
    /// The device's lasting name.
    device: String,
    /// Such as `gpu 0`.
    label: String,
    memory: Mib,
}

/// One for each share of a device whose memory is known.
pub(crate) fn allowances(grant: &Grant, visibility: &Visibility) -> Vec<Allowance> {
    let allowance = |(name, address, share): (_, _, Share)| {
        let device = visibility.device(name, address);
        let memory = Mib((f64::from(device.memory()?.0) * share.to_f64()).round() as u32);
        Some(Allowance { device: device.lasting_name()?.into(), label: format!("{name} {address}"), memory })
    };
    grant.devices().filter(|(.., share)| *share != Share::WHOLE).filter_map(allowance).collect()
}

/// Calls `complain` once for each device, with the words for it and whether the task is to be stopped. Never returns.
pub(crate) async fn watch(
    allowances: &[Allowance],
    mut reports: watch::Receiver<DeviceMemory>,
    mut complain: impl FnMut(String, bool),
) -> std::convert::Infallible {
    let mut complained_of = BTreeSet::new();
    while !allowances.is_empty() && reports.changed().await.is_ok() {
        let DeviceMemory { processes, stops_overuse } = reports.borrow_and_update().clone();
        for Allowance { device, label, memory } in allowances {
            let own = processes.iter().filter(|it| it.device == *device && process::is_descendant(it.pid));
            let held = Mib(own.map(|it| it.memory_mib).fold(0, u32::saturating_add));
            if held > *memory && complained_of.insert((device, stops_overuse)) {
                let way_out = "ask for more with --gpu-memory, or limit its memory pool";
                let (held, memory) = (held.0, memory.0);
                complain(
                    format!("it holds {held} MiB of {label}, and its share is {memory} MiB; {way_out}"),
                    stops_overuse,
                );
            }
        }
    }
    std::future::pending().await
}

//! Every device of the cluster, counted by what can be done with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_core::{Device, Presence, ResourceName, Share, Worker, WorkerId};

use super::WebServer;
use crate::rejection::Rejection;
use crate::state::State;

/// What keeps a device from taking work, as the core ranks that, or else how much of it is held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DeviceStatus {
    Free,
    Shared,
    Full,
    Reserved,
    Closed,
    Occupied,
    Cordoned,
    Faulty,
    Unknown,
}

impl DeviceStatus {
    /// With its word and its meaning.
    pub(super) const ALL: [(Self, &str, &str); 9] = [
        (Self::Free, "free", "nobody holds it"),
        (Self::Shared, "shared", "a part of it is left"),
        (Self::Full, "full", "all of it is held"),
        (Self::Reserved, "reserved", "it is kept for an application that waits"),
        (Self::Closed, "closed", "its worker is draining or cannot start work"),
        (Self::Occupied, "occupied", "it has a process from outside Allot"),
        (Self::Cordoned, "cordoned", "an administrator has taken it out"),
        (Self::Faulty, "faulty", "it has failed a health check"),
        (Self::Unknown, "unknown", "its worker is not connected"),
    ];

    pub(super) fn word(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub(super) fn of(
        state: &State,
        (id, worker): (&WorkerId, &Worker),
        (name, device): (&ResourceName, &Device),
    ) -> Self {
        let remark = worker.remark_on(name, device).and_then(|(word, _)| Self::ALL.iter().find(|it| it.1 == word));
        match (remark, worker.ledger().free_share(name, &device.address)) {
            _ if worker.presence() != Presence::Connected => Self::Unknown,
            (Some((status, ..)), _) => *status,
            _ if worker.is_draining() || worker.trouble().is_some() => Self::Closed,
            (_, None) => Self::Full,
            _ if state.cluster.reserved_for(id).is_some() => Self::Reserved,
            (_, Some(Share::WHOLE)) => Self::Free,
            (_, Some(_)) => Self::Shared,
        }
    }
}

/// The devices of one resource. The amounts are in devices, on connected workers.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct DeviceCounts {
    /// In the order of [`DeviceStatus::ALL`].
    pub(super) by_status: [u64; DeviceStatus::ALL.len()],
    pub(super) allocated: f64,
    /// The sum of their utilisations, if any driver tells that.
    pub(super) busy: Option<f64>,
    /// How many have a driver that tells their utilisation.
    pub(super) measured: u64,
    /// What is allocated of those.
    pub(super) measured_allocated: f64,
}

impl DeviceCounts {
    pub(super) fn count(&self, status: DeviceStatus) -> u64 {
        self.by_status[status as usize]
    }

    pub(super) fn connected(&self) -> u64 {
        self.by_status.iter().sum::<u64>() - self.count(DeviceStatus::Unknown)
    }
}

pub(super) type CountsByResource = BTreeMap<ResourceName, DeviceCounts>;

fn count_in(by_resource: &mut CountsByResource, state: &State, (id, worker): (&WorkerId, &Worker)) {
    let loads = state.transient.loads.get(id);
    for (name, device) in worker.ledger().inventory().devices() {
        let (counts, status) =
            (by_resource.entry(name.clone()).or_default(), DeviceStatus::of(state, (id, worker), (name, device)));
        counts.by_status[status as usize] += 1;
        if status != DeviceStatus::Unknown {
            let held = 1. - worker.ledger().free_share(name, &device.address).map_or(0., Share::to_f64);
            counts.allocated += held;
            if let Some(percent) = loads.and_then(|loads| loads.of(name, &device.address)?.utilisation_percent) {
                *counts.busy.get_or_insert(0.) += f64::from(percent.min(100)) / 100.;
                counts.measured += 1;
                counts.measured_allocated += held;
            }
        }
    }
}

impl WebServer {
    pub(super) async fn device_counts(&self) -> Result<Arc<CountsByResource>, Rejection> {
        self.device_counts.walk_workers(&self.engine, count_in).await
    }
}

//! How much was allocated and how much was busy over the last day, for the chart. It is not stored.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allot_core::{ResourceName, Timestamp};

use super::WebServer;
use super::device_counts::DeviceCounts;
use crate::clock;

const INTERVAL: Duration = Duration::from_secs(15);
const SAMPLES_KEPT: usize = 24 * 3600 / INTERVAL.as_secs() as usize;

/// In devices.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    pub(super) at: Timestamp,
    pub(super) total: f32,
    pub(super) allocated: f32,
    pub(super) busy: Option<f32>,
}

impl From<&DeviceCounts> for Sample {
    fn from(counts: &DeviceCounts) -> Self {
        let (total, allocated) = (counts.connected() as f32, counts.allocated as f32);
        Self { at: clock::wall(), total, allocated, busy: counts.busy.map(|busy| busy as f32) }
    }
}

#[derive(Default)]
pub(super) struct History(Mutex<BTreeMap<ResourceName, VecDeque<Sample>>>);

impl History {
    fn samples(&self) -> MutexGuard<'_, BTreeMap<ResourceName, VecDeque<Sample>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Oldest first.
    pub(super) fn of(&self, name: &ResourceName) -> Vec<Sample> {
        self.samples().get(name).into_iter().flatten().copied().collect()
    }

    /// A master that stands by knows nothing, and so starts afresh when it leads.
    pub(super) async fn sample_forever(&self, server: &WebServer) -> Infallible {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let by_resource = server.device_counts.latest(&server.engine).await.unwrap_or_default();
            let mut samples = self.samples();
            samples.retain(|name, _| by_resource.contains_key(name));
            for (name, counts) in by_resource.iter() {
                let samples = samples.entry(name.clone()).or_default();
                samples.drain(..(samples.len() + 1).saturating_sub(SAMPLES_KEPT));
                samples.push_back(counts.into());
            }
        }
    }
}

//! For how long work has left its GPUs idle, going by what its workers measure.
//!
//! Only time between two reports counts, so silence never makes work look idle. None of this is stored: after a restart
//! the count begins anew.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::{AppId, Application, ExecutorId, ResourceName, Uptime, Used};

#[derive(Debug, Default)]
pub(crate) struct Idleness {
    /// For each executor whose GPUs are measured, the time up to its last report in which none was ever busy.
    periods: BTreeMap<ExecutorId, Range<Uptime>>,
    /// The applications that are flagged, each with since when.
    flagged: BTreeMap<AppId, Uptime>,
}

impl Idleness {
    pub(crate) fn note_report(&mut self, now: Uptime, id: &ExecutorId, before: Used, after: Used) {
        if after.gpu_sampled_ms > before.gpu_sampled_ms {
            let period = self.periods.entry(id.clone()).or_insert(now..now);
            *period = if after.gpu_busy_ms > before.gpu_busy_ms { now..now } else { period.start..now };
        }
    }

    pub(crate) fn forget(&mut self, id: &ExecutorId) {
        self.periods.remove(id);
    }

    /// For how long all the GPUs that it holds have been idle. Zero if any of them is not measured.
    pub(crate) fn idle_time(&self, app: &Application) -> Duration {
        let with_gpus = app
            .live_executors()
            .filter(|(_, it)| it.is_wanted() && it.grant.resources.contains_key(&ResourceName::gpu()));
        with_gpus.map(|(id, _)| self.idle_time_of(&id)).min().unwrap_or_default()
    }

    pub(crate) fn idle_time_of(&self, id: &ExecutorId) -> Duration {
        self.periods.get(id).map_or(Duration::ZERO, |period| period.end - period.start)
    }

    pub(crate) fn flagged_at(&self, id: &AppId) -> Option<Uptime> {
        self.flagged.get(id).copied()
    }

    pub(crate) fn set_flag(&mut self, id: &AppId, since: Option<Uptime>) {
        _ = match since {
            Some(time) => self.flagged.insert(id.clone(), time),
            None => self.flagged.remove(id),
        };
    }

    pub(crate) fn flagged(&self) -> impl Iterator<Item = &AppId> {
        self.flagged.keys()
    }
}

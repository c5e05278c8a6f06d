//! Flagging work that leaves its GPUs idle, and killing it if the site has set a timeout.

use std::time::Duration;

use super::{Cluster, Milestone};
use crate::{AppId, Application, ExecutorId};

/// Who is on record as having killed it.
pub const SCHEDULER: &str = "Allot";

impl Cluster {
    /// The applications that are flagged, each with for how long its GPUs have been idle.
    pub fn idle_applications(&self) -> impl Iterator<Item = (&Application, Duration)> {
        self.idleness.flagged().map(|id| (&self.apps[id], self.idleness.idle_time(&self.apps[id])))
    }

    /// To be called when the executor has been measured.
    pub(super) fn judge_idleness(&mut self, measured: &ExecutorId) {
        let id = &measured.app;
        let (policy, now, flagged_at) = (self.policy.idleness, self.now.awake, self.idleness.flagged_at(id));
        if flagged_at.is_none() && policy.threshold().is_none_or(|least| self.idleness.idle_time_of(measured) < least) {
            return;
        }
        let idle_time = self.idleness.idle_time(&self.apps[id]);
        let threshold = policy.threshold().filter(|threshold| idle_time >= *threshold && !idle_time.is_zero());
        self.idleness.set_flag(id, threshold.map(|_| flagged_at.unwrap_or(now)));
        if threshold.is_some() != flagged_at.is_some() {
            // Those who follow the application hear of what is stored.
            self.outcome.applications.insert(id.clone());
            self.outcome.milestones.extend(threshold.map(|_| Milestone::Idle(id.clone(), idle_time)));
        } else if let Some((timeout, flagged_at)) = policy.timeout.zip(flagged_at)
            && idle_time >= timeout
            && now - flagged_at >= timeout / 2
            && self.apps[id].killed_by.is_none()
        {
            self.outcome.milestones.push(Milestone::IdleTimeout(id.clone(), idle_time));
            self.kill(id, SCHEDULER.into());
        }
    }

    /// Lifts the flag of an application whose executors have changed, if they are no longer all idle.
    pub(super) fn review_idle_flag(&mut self, id: &AppId) {
        if self.idleness.flagged_at(id).is_some() && self.idleness.idle_time(&self.apps[id]).is_zero() {
            self.idleness.set_flag(id, None);
        }
    }
}

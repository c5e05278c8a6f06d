//! Giving up on workers and drivers that have gone silent.
//!
//! When many workers are silent together, the fault is likelier the master's or a switch's than theirs, and giving
//! their work up would do harm. So two things come first:
//!
//! - A leader that no worker reaches *hands over* to a standby. The store lists the masters that have done so, and none
//!   does it twice, so workers that really are gone are still given up.
//! - Silence of most workers is an *outage*: nobody is given up until it is over or has lasted too long.

use std::time::Duration;

use allot_core::{Cause, Directions, Event, Executor, ExecutorId, Exit, Worker};

use super::Engine;
use crate::connections::workers::Silence;

/// Fewer say nothing about the cause.
const LEAST_FOR_AN_OUTAGE: usize = 3;
const LONGEST_REVIEW_PAUSE: Duration = Duration::from_secs(60);

impl Engine {
    pub(super) fn expire_deadlines(&mut self) {
        let now = self.now.awake;
        for worker in self.workers.stopped.take_overdue(now) {
            self.apply(Event::Lost(worker));
        }
        let silence @ Silence { silent, all } = self.workers.silence();
        let is_unreached = silent > 0 && silent == all;
        let is_outage = silent >= LEAST_FOR_AN_OUTAGE && 2 * silent > all;
        if !is_outage && self.state.transient.outage_ends.take().is_some() {
            tracing::info!("most workers are back, so timeouts begin again");
            self.workers.deadlines.set_all(now + self.settings.worker_timeout);
            self.drivers.deadlines.set_all(now + self.settings.driver_timeout);
        }
        let (workers, drivers) = (self.workers.deadlines.take_overdue(now), self.drivers.deadlines.take_overdue(now));
        let is_any_overdue = !(workers.is_empty() && drivers.is_empty());
        if is_any_overdue && is_unreached && self.begin_handover() {
            return;
        }
        if is_any_overdue && is_outage {
            let end = self.outage_end(silence);
            if now < end {
                for worker in &workers {
                    self.workers.deadlines.set(worker, Some(end));
                }
                for app in &drivers {
                    self.drivers.deadlines.set(app, Some(end));
                }
                return;
            }
        }
        // One worker that gets through is not enough: if it came and went, each new leader would start the timeouts of
        // the others anew, and then hand over again.
        if self.workers.silence().silent == 0 || (!is_unreached && !workers.is_empty()) {
            self.forget_handovers();
        }
        for worker in workers {
            tracing::warn!("worker {worker} is lost: silent for {:?}", self.settings.worker_timeout);
            self.apply(Event::Lost(worker));
        }
        for app in drivers {
            let timeout = humantime::format_duration(self.settings.driver_timeout);
            let reason = format!("its driver was not heard from for {timeout} (spark.allot.master.driverTimeout)");
            self.apply(Event::Directed(app, Directions { end: Some(Exit::Lost(reason)), ..Directions::default() }));
        }
        if self.state.transient.outage_ends.is_some_and(|end| end <= now) && self.workers.deadlines.len() == 0 {
            self.state.transient.outage_ends = None;
        }
    }

    /// Forgets the workers that have been lost for long, unless that could start a second copy of some work, or would
    /// lift a drain or a cordon on a machine that is away for repair.
    pub(super) fn forget_long_lost(&mut self) {
        let Some(after) = self.settings.forget_after.filter(|_| self.now.awake >= self.review_lost_at) else { return };
        self.review_lost_at = self.now.awake + (after / 4).min(LONGEST_REVIEW_PAUSE);
        // Each has had the time to return to this master.
        if self.now.awake < self.settings.worker_timeout {
            return;
        }
        let cluster = &self.state.cluster;
        let is_given_up = |(id, executor): (&ExecutorId, &Executor)| {
            executor.cause == Some(Cause::Superseded)
                || cluster.application(id.app.number()).is_some_and(|app| app.state.has_ended())
        };
        let is_due = |worker: &Worker| {
            worker.lost_at().is_some_and(|time| self.now.wall.since(time) >= after)
                && !worker.is_draining()
                && !worker.has_cordon()
                && cluster.executors_on(worker).all(is_given_up)
        };
        let due: Vec<_> = cluster.workers("").filter(|(_, worker)| is_due(worker)).map(|(id, _)| id.clone()).collect();
        for worker in due {
            if self.forget(&worker, false).is_ok() {
                tracing::info!(
                    "worker {worker} has been gone for long, and is forgotten (spark.allot.master.forgetWorkersAfter)"
                );
            }
        }
    }

    /// Begins the outage if it has not begun.
    fn outage_end(&mut self, Silence { silent, all }: Silence) -> Duration {
        let (now, grace) = (self.now.awake, self.settings.outage_grace);
        *self.state.transient.outage_ends.get_or_insert_with(|| {
            tracing::warn!(
                "{silent} of {all} workers are silent together, so none counts as lost for another {} \
                 (spark.allot.master.outageGrace)",
                humantime::format_duration(grace)
            );
            now + grace
        })
    }

    /// Has the term end after the next commit. Returns false if this master is not elected, or has had its turn.
    fn begin_handover(&mut self) -> bool {
        let unreached = &mut self.state.header.unreached_leaders;
        let Some(address) = self.settings.elected_as.as_ref().filter(|address| !unreached.contains(address)) else {
            return false;
        };
        unreached.push(address.clone());
        self.state.uncommitted.has_header = true;
        self.is_handing_over = true;
        true
    }

    fn forget_handovers(&mut self) {
        if !self.state.header.unreached_leaders.is_empty() {
            self.state.header.unreached_leaders.clear();
            self.state.uncommitted.has_header = true;
        }
    }
}

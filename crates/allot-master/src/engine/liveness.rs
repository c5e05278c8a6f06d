//! Giving up on workers and drivers that have gone silent.
//!
//! When most workers are silent together, the fault is likelier the master's or a switch's than theirs, and running all
//! their work again would do harm. That is an *outage*: nobody is given up until it is over or has lasted too long.

use allot_core::{Directions, Event, Exit};

use super::Engine;

/// Fewer say nothing about the cause.
const LEAST_FOR_AN_OUTAGE: usize = 3;

impl Engine {
    pub(super) fn expire_deadlines(&mut self) {
        let now = self.now.awake;
        let (silent, all) = self.workers.census();
        let most_are_silent = silent >= LEAST_FOR_AN_OUTAGE && 2 * silent > all;
        if !most_are_silent && self.state.transient.outage_ends.take().is_some() {
            tracing::info!("most workers are back, so timeouts begin again");
            self.workers.deadlines.set_all(now + self.settings.worker_timeout);
            self.drivers.deadlines.set_all(now + self.settings.driver_timeout);
        }
        let (workers, drivers) = (self.workers.deadlines.take_overdue(now), self.drivers.deadlines.take_overdue(now));
        if most_are_silent && !(workers.is_empty() && drivers.is_empty()) {
            let grace = self.settings.outage_grace;
            let end = *self.state.transient.outage_ends.get_or_insert_with(|| {
                let grace_text = humantime::format_duration(grace);
                tracing::warn!(
                    "{silent} of {all} workers are silent together, so none counts as lost for another {grace_text} \
                     (spark.allot.master.outageGrace)"
                );
                now + grace
            });
            if now < end {
                workers.iter().for_each(|worker| self.workers.deadlines.set(worker, Some(end)));
                return drivers.iter().for_each(|app| self.drivers.deadlines.set(app, Some(end)));
            }
        }
        for worker in workers {
            tracing::warn!("worker {worker} is lost: silent for {:?}", self.settings.worker_timeout);
            self.apply(Event::Lost(worker));
        }
        for app in drivers {
            let silence = humantime::format_duration(self.settings.driver_timeout);
            let reason = format!("its driver was not heard from for {silence} (spark.allot.master.driverTimeout)");
            self.apply(Event::Directed(app, Directions { end: Some(Exit::Lost(reason)), ..Directions::default() }));
        }
        if self.state.transient.outage_ends.is_some_and(|end| end <= now) && self.workers.deadlines.len() == 0 {
            self.state.transient.outage_ends = None;
        }
    }
}

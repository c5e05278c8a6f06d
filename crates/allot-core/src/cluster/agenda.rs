//! The applications that are to be reconciled, at once or at a certain time.

use std::collections::BTreeSet;

use crate::ids::AppId;
use crate::time::Uptime;

#[derive(Debug, Default)]
pub(super) struct Agenda {
    dirty: BTreeSet<AppId>,
    timers: BTreeSet<(Uptime, AppId)>,
}

impl Agenda {
    pub(super) fn add(&mut self, id: &AppId) {
        self.dirty.insert(id.clone());
    }

    pub(super) fn add_at(&mut self, time: Uptime, id: &AppId) {
        self.timers.insert((time, id.clone()));
    }

    pub(super) fn next_timer(&self) -> Option<Uptime> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub(super) fn take_next(&mut self, now: Uptime) -> Option<AppId> {
        while self.next_timer().is_some_and(|time| time <= now) {
            self.dirty.extend(self.timers.pop_first().map(|(_, id)| id));
        }
        self.dirty.pop_first()
    }
}

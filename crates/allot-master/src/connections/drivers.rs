//! The engine's end of the drivers' streams: who is connected, and when the silent ones are given up.

use std::collections::BTreeMap;
use std::time::Duration;

use allot_core::{AppId, Application, Outcome};
use tokio::sync::watch;

use crate::deadlines::Deadlines;
use crate::state::State;
use allot_core::Moment;

/// One stream of one driver. It is woken when the application changes, and closed when it is no longer the latest.
#[derive(Clone)]
pub(crate) struct DriverConnection {
    pub(crate) app: AppId,
    pub(crate) changes: watch::Receiver<()>,
    /// For how long the driver may be silent.
    pub(crate) timeout: Duration,
}

impl DriverConnection {
    pub(crate) fn is_current(&self) -> bool {
        self.changes.has_changed().is_ok()
    }
}

pub(crate) struct DriverConnections {
    timeout: Duration,
    open: BTreeMap<AppId, watch::Sender<()>>,
    pub(crate) deadlines: Deadlines<AppId>,
}

impl DriverConnections {
    /// No driver is connected, and each has the whole timeout to connect.
    pub(crate) fn new(state: &State, timeout: Duration, now: Moment) -> Self {
        let mut drivers = Self { timeout, open: BTreeMap::new(), deadlines: Deadlines::new() };
        for app in state.cluster.applications(0) {
            drivers.await_if_driven(app, now);
        }
        drivers
    }

    fn await_if_driven(&mut self, app: &Application, now: Moment) {
        if app.state.has_ended() {
            self.deadlines.set(&app.id, None);
        } else if app.driving().is_some() && !self.open.contains_key(&app.id) && !self.deadlines.has(&app.id) {
            self.deadlines.set(&app.id, Some(now.awake + self.timeout));
        }
    }

    pub(crate) fn open(&mut self, app: &AppId) -> DriverConnection {
        let (sender, changes) = watch::channel(());
        self.open.insert(app.clone(), sender);
        self.deadlines.set(app, None);
        DriverConnection { app: app.clone(), changes, timeout: self.timeout }
    }

    pub(crate) fn close(&mut self, app: &AppId, silent_for: Duration, now: Moment) {
        self.open.remove(app);
        self.deadlines.set(app, Some(now.awake + self.timeout.saturating_sub(silent_for)));
    }

    /// Has the application's stream send a response.
    pub(crate) fn wake(&self, app: &AppId) {
        if let Some(connection) = self.open.get(app) {
            connection.send_replace(());
        }
    }

    pub(crate) fn publish(&mut self, state: &State, outcome: &Outcome, now: Moment) {
        for id in &outcome.applications {
            self.wake(id);
            if let Some(app) = state.cluster.application(id.number()) {
                self.await_if_driven(app, now);
            }
        }
    }
}

//! A daemon's dealings with systemd, if that has started it: readiness, the watchdog, and reloads.

use std::convert::Infallible;
use std::io;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot reach systemd through NOTIFY_SOCKET: {error}");
    }
}

/// After the start, and after each reload whether or not it has worked. `systemctl status` shows the text.
pub(crate) fn ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Watchdog, NotifyState::Status(&allot_core::plain(status))]);
}

/// Tells the watchdog each time that `ping` completes, so a daemon that is stuck is started again.
pub(crate) async fn notify_watchdog(ping: impl AsyncFn()) -> Infallible {
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        ping().await;
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 4).await;
    }
}

/// SIGHUP, which asks for the settings to be read again.
pub(crate) struct Reloads(Signal);

impl Reloads {
    /// Until this is called, the signal ends the process.
    pub(crate) fn listen() -> io::Result<Self> {
        signal(SignalKind::hangup()).map(Self)
    }

    /// Safe to cancel.
    pub(crate) async fn next(&mut self) {
        self.0.recv().await;
        let now = NotifyState::monotonic_usec_now().ok();
        notify(&[NotifyState::Reloading, NotifyState::Watchdog].into_iter().chain(now).collect::<Vec<_>>());
    }
}

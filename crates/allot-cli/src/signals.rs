//! The signals that ask one of our programs to stop.

use std::io;
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) struct Stops(Vec<(u8, Signal)>);

/// As under `nohup`, which a handler would undo.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (kind.as_raw_value() - 1) & 1 == 1)
}

impl Stops {
    /// From now on INT and TERM are heard through [`Self::next`], and HUP too if there is something to clean up.
    pub(crate) fn listen(cleans_up_on_hangup: bool) -> io::Result<Self> {
        let hangup = Some(SignalKind::hangup()).filter(|kind| cleans_up_on_hangup && !is_ignored(*kind));
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        kinds.map(|kind| Ok((kind.as_raw_value() as u8, signal(kind)?))).collect::<io::Result<_>>().map(Self)
    }

    /// The number of the next signal.
    pub(crate) async fn next(&mut self) -> u8 {
        std::future::poll_fn(|context| {
            let heard =
                self.0.iter_mut().find_map(|(number, signal)| signal.poll_recv(context).is_ready().then_some(*number));
            heard.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub(crate) async fn first(mut self) {
        self.next().await;
    }
}

//! The signals that ask one of our programs to stop.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use procfs::process::Process;
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::signal::unix::{Signal, SignalKind, signal};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// `timeout` and service managers send TERM to a process and then to its group, which is one request and not two.
const REPEATED_WITHIN: Duration = Duration::from_millis(500);

pub(crate) struct Stops {
    signals: Vec<(u8, Signal)>,
    last_term: Option<Instant>,
}

/// As under `nohup`, which a handler would undo.
fn is_ignored(kind: SignalKind) -> bool {
    let status = Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (kind.as_raw_value() - 1) & 1 == 1)
}

impl Stops {
    /// From now on INT and TERM are heard through [`Self::next`], and HUP too if there is something to clean up.
    pub(crate) fn listen(cleans_up_on_hangup: bool) -> io::Result<Self> {
        let hangup = Some(SignalKind::hangup()).filter(|kind| cleans_up_on_hangup && !is_ignored(*kind));
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        let signals = kinds.map(|kind| Ok((kind.as_raw_value() as u8, signal(kind)?))).collect::<io::Result<_>>()?;
        Ok(Self { signals, last_term: None })
    }

    /// The number of the next signal.
    pub(crate) async fn next(&mut self) -> u8 {
        loop {
            let number = self.receive().await;
            if number != SIGTERM as u8 {
                return number;
            } else if self.last_term.is_none_or(|then| then.elapsed() > REPEATED_WITHIN) {
                self.last_term = Some(Instant::now());
                return number;
            }
        }
    }

    async fn receive(&mut self) -> u8 {
        std::future::poll_fn(|context| {
            let heard = self
                .signals
                .iter_mut()
                .find_map(|(number, signal)| signal.poll_recv(context).is_ready().then_some(*number));
            INTERRUPTED.fetch_or(heard == Some(SIGINT as u8), Ordering::Relaxed);
            heard.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub(crate) async fn first(mut self) {
        self.next().await;
    }
}

/// A shell stops its loop or script on Ctrl-C only if the program died of it, not if it exited with 130.
pub(crate) fn die_if_ctrl_c_was_pressed() {
    let is_in_foreground = || {
        let terminal = std::fs::File::open("/dev/tty");
        terminal.is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp()))
    };
    if INTERRUPTED.load(Ordering::Relaxed) && is_in_foreground() {
        let _ = signal_hook::low_level::emulate_default_handler(SIGINT);
    }
}

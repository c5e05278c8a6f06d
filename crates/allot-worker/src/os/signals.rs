//! Keeps what was done to the worker's signals from its work.

use std::io;

use nix::sys::signal::SigSet;
use procfs::process::Status;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::proc_file;

/// Before it executes a task, a child still shares our memory. There, the handler for TERM would take the child's signal
/// for ours; nobody listens to the others. PIPE is ignored by every Rust program, and that would be inherited.
pub(super) const RESET_IN_CHILD: [Signal; 2] = [Signal::TERM, Signal::PIPE];

/// For a process that starts tasks, within its runtime. They then have no signal blocked or ignored, whatever started the
/// worker: a handler is not inherited, and it stays installed when its stream is dropped.
pub(crate) fn reset_for_children() -> io::Result<()> {
    // Limits on file size and on processor time, which this process has or takes on for a moment, must not end it.
    for kind in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::XFSZ, Signal::XCPU] {
        drop(signal(SignalKind::from_raw(kind.as_raw()))?);
    }
    let ignored = proc_file::read::<Status>("self", "status").map_or(0, |status| status.sigign);
    // This process must go on ignoring PIPE, so each child resets that itself.
    for number in (1..=64).filter(|number| ignored >> (number - 1) & 1 == 1 && *number != Signal::PIPE.as_raw()) {
        // The C library keeps two for itself.
        let _ = signal(SignalKind::from_raw(number));
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

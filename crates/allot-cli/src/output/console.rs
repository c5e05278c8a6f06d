//! Printing. Results go to stdout and everything else to stderr. Text from users cannot steer the terminal, and a
//! closed pipe is no panic.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

pub(crate) use allot_core::plain;
use indicatif::ProgressBar;
use rustix::fs::FileType;

use crate::attach::raw_terminal;
use crate::daemon::logging;

/// The bar at the bottom of the terminal, if there is one. Locked while something is written above it.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Takes the bar off the screen when it is dropped.
pub(crate) struct OnScreen;

impl Drop for OnScreen {
    fn drop(&mut self) {
        remove_bar();
    }
}

fn remove_bar() {
    BAR.lock().unwrap_or_else(PoisonError::into_inner).take().inspect(|bar| bar.finish_and_clear());
}

/// What goes into a pipe may reach the same terminal at any moment, as through `tee`, and would land on the bar.
pub(crate) fn remove_bar_if_piped() {
    if rustix::fs::fstat(io::stdout()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_fifo()) {
        remove_bar();
    }
}

/// From now on, what is said goes above this bar.
pub(crate) fn keep_below(bar: ProgressBar) -> OnScreen {
    *BAR.lock().unwrap_or_else(PoisonError::into_inner) = Some(bar);
    OnScreen
}

/// Takes the bar away while `write` writes whole lines.
pub(crate) fn above<T>(write: impl FnOnce() -> T) -> T {
    let guard = BAR.lock().unwrap_or_else(PoisonError::into_inner);
    match &*guard {
        Some(bar) => bar.suspend(write),
        None => {
            drop(guard);
            write()
        }
    }
}

/// Draws, unless a write is under way, which a stopped terminal may hold up for any time.
pub(crate) fn unless_busy(draw: impl FnOnce()) {
    if let Ok(bar) = BAR.try_lock()
        && bar.is_some()
    {
        draw();
    }
}

/// Like [`plain`], but line breaks stay.
pub(crate) fn plain_lines(text: impl Display) -> String {
    text.to_string().lines().map(plain).collect::<Vec<_>>().join("\n")
}

/// Prints a result. A reader that has seen enough is not an error.
pub(crate) fn print(text: impl Display) -> io::Result<()> {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(io::Error::other(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn print_json(value: &serde_json::Value) -> io::Result<()> {
    print(format_args!("{value:#}"))
}

pub(crate) fn say(text: impl Display) {
    if !logging::take_over(&text) {
        let lines = format!("allot: {}\n", plain_lines(text));
        let lines = if raw_terminal::is_raw() { lines.replace('\n', "\r\n") } else { lines };
        let _ = above(|| io::stderr().write_all(lines.as_bytes()));
    }
}

pub(crate) fn warn_all(warnings: &[String]) {
    warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
}

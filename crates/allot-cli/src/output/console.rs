//! Printing. Results go to stdout and everything else to stderr. Text from users cannot steer the terminal, and a
//! closed pipe is no panic.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

pub(crate) use allot_core::plain;
use indicatif::ProgressBar;
use rustix::fs::FileType;
use serde::Serialize;

/// Whether the terminal is in raw mode, where a line needs a carriage return of its own.
static IS_RAW: AtomicBool = AtomicBool::new(false);
/// Whether messages become events of the log, because a program reads stderr.
static LOGS_MESSAGES: AtomicBool = AtomicBool::new(false);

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
    if let Some(bar) = BAR.lock().unwrap_or_else(PoisonError::into_inner).take() {
        bar.finish_and_clear();
    }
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

/// The keys of each object are sorted, which the way through `Value` does.
pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(format_args!("{:#}", serde_json::to_value(value)?))
}

/// That of the terminal, if stdout is one.
pub(crate) fn width() -> Option<usize> {
    rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| size.ws_col.into()).filter(|columns| *columns > 0)
}

pub(crate) fn is_raw() -> bool {
    IS_RAW.load(Ordering::Relaxed)
}

pub(crate) fn set_raw(is_raw: bool) {
    IS_RAW.store(is_raw, Ordering::Relaxed);
}

pub(crate) fn set_logs_messages(logs_messages: bool) {
    LOGS_MESSAGES.store(logs_messages, Ordering::Relaxed);
}

fn logs_messages() -> bool {
    LOGS_MESSAGES.load(Ordering::Relaxed)
}

fn write_message(text: impl Display) {
    let lines = format!("allot: {}\n", plain_lines(text));
    let lines = if is_raw() { lines.replace('\n', "\r\n") } else { lines };
    let _ = above(|| io::stderr().write_all(lines.as_bytes()));
}

pub(crate) fn say(text: impl Display) {
    if logs_messages() { tracing::info!("{text}") } else { write_message(text) }
}

pub(crate) fn warn(text: impl Display) {
    if logs_messages() { tracing::warn!("{text}") } else { write_message(format_args!("warning: {text}")) }
}

pub(crate) fn error(text: impl Display) {
    if logs_messages() { tracing::error!("{text}") } else { write_message(format_args!("error: {text}")) }
}

pub(crate) fn warn_all(warnings: &[String]) {
    for warning in warnings {
        warn(warning);
    }
}

/// Shows the warnings that `work` adds, whether or not it succeeds.
pub(crate) fn with_warnings<T>(work: impl FnOnce(&mut Vec<String>) -> T) -> T {
    let mut warnings = Vec::new();
    let result = work(&mut warnings);
    warn_all(&warnings);
    result
}

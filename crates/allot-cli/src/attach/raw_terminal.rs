//! Our own terminal while a command has one too: every key goes to the command's, which does the echoing and editing.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use allot_proto::v1::Terminal;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::output::console;

static INTERRUPTED_AT: Mutex<Option<Instant>> = Mutex::new(None);

const CTRL_C: u8 = 3;
/// For Ctrl-C to reach the command.
const INTERRUPT_TAKES: Duration = Duration::from_secs(1);
/// Output comes in larger pieces only to a reader that is behind.
const BACKLOG_BYTES: usize = 32 << 10;
const BACKLOG_BYTES_SHOWN: usize = 512;

/// The usual one where there is no terminal.
pub(crate) fn size() -> Terminal {
    let known = [tcgetwinsize(io::stdin()), tcgetwinsize(io::stdout())].into_iter().flatten().find(|it| it.ws_col > 0);
    known
        .map_or(Terminal { rows: 24, columns: 80 }, |it| Terminal { rows: it.ws_row.into(), columns: it.ws_col.into() })
}

/// Puts the terminal back as it was when it is dropped.
pub(crate) struct Raw(Termios);

impl Raw {
    /// None if stdin is no terminal.
    pub(crate) fn begin() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok()?;
        console::set_raw(true);
        Some(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        console::set_raw(false);
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Looks for `~.` and `~d` at the start of a line. As in ssh, those are the ways out when Ctrl-C only reaches the command.
pub(crate) struct Escape {
    is_at_line_start: bool,
    /// A tilde there is kept back until the next key says what it is.
    has_tilde: bool,
}

pub(crate) enum WayOut {
    End,
    Detach,
}

impl Escape {
    pub(crate) fn new() -> Self {
        Self { is_at_line_start: true, has_tilde: false }
    }

    /// Returns the keys that are for the command, and the way out if one follows them.
    pub(crate) fn filter(&mut self, typed: &[u8]) -> (Vec<u8>, Option<WayOut>) {
        let mut keys = Vec::with_capacity(typed.len());
        for &key in typed {
            match (std::mem::take(&mut self.has_tilde), key) {
                (true, b'.') => return (keys, Some(WayOut::End)),
                (true, b'd') => return (keys, Some(WayOut::Detach)),
                (true, b'~') => keys.push(key),
                (true, _) => keys.extend([b'~', key]),
                (false, b'~') if self.is_at_line_start => self.has_tilde = true,
                (false, _) => keys.push(key),
            }
            self.is_at_line_start = key == b'\r';
        }
        (keys, None)
    }
}

pub(crate) fn note_keys(typed: &[u8]) {
    if typed.contains(&CTRL_C) {
        *INTERRUPTED_AT.lock().expect("nothing panics with it") = Some(Instant::now());
    }
}

/// A command writes faster than a terminal shows. So that Ctrl-C ends a flood, what has piled up by then is cut short.
#[derive(Default)]
pub(crate) struct Backlog {
    /// For how much longer what comes may be from before the latest Ctrl-C. Only time spent waiting for output counts,
    /// since a slow terminal can take any time over what is on its way.
    time_left: Duration,
    bytes_since_interrupt: usize,
    is_cutting: bool,
}

impl Backlog {
    /// `waited` is how long the piece took to come once the one before had been shown.
    pub(crate) fn cut(&mut self, piece: &mut Vec<u8>, waited: Duration) {
        let interrupted_at = INTERRUPTED_AT.lock().expect("nothing panics with it").take();
        if interrupted_at.is_some() {
            (self.time_left, self.bytes_since_interrupt) = (INTERRUPT_TAKES, 0);
        }
        self.time_left = self.time_left.saturating_sub(interrupted_at.map_or(waited, |at| waited.min(at.elapsed())));
        self.bytes_since_interrupt = self.bytes_since_interrupt.saturating_add(piece.len());
        let is_flood = !self.time_left.is_zero() && self.bytes_since_interrupt >= BACKLOG_BYTES;
        self.is_cutting = is_flood || (self.is_cutting && piece.len() >= BACKLOG_BYTES);
        if self.is_cutting {
            piece.drain(..piece.len().saturating_sub(BACKLOG_BYTES_SHOWN));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_in_small_pieces_is_cut_from_ctrl_c_until_there_is_a_pause() {
        let mut backlog = Backlog::default();
        let mut shown = |waited| {
            let mut piece = vec![0; BACKLOG_BYTES / 2];
            backlog.cut(&mut piece, waited);
            piece.len()
        };
        note_keys(&[CTRL_C]);
        let lengths = [Duration::ZERO, Duration::ZERO, INTERRUPT_TAKES].map(&mut shown);
        assert_eq!(lengths, [BACKLOG_BYTES / 2, BACKLOG_BYTES_SHOWN, BACKLOG_BYTES / 2]);
    }
}

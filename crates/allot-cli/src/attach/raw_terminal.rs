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
pub(crate) struct Backlog {
    last_piece_at: Instant,
    is_cutting: bool,
}

impl Backlog {
    pub(crate) fn new() -> Self {
        Self { last_piece_at: Instant::now(), is_cutting: false }
    }

    pub(crate) fn cut(&mut self, piece: &mut Vec<u8>) {
        let before = std::mem::replace(&mut self.last_piece_at, Instant::now());
        let interrupted_at = *INTERRUPTED_AT.lock().expect("nothing panics with it");
        let is_interrupted = interrupted_at.is_some_and(|time| time + INTERRUPT_TAKES > before);
        self.is_cutting = piece.len() >= BACKLOG_BYTES && (self.is_cutting || is_interrupted);
        if self.is_cutting {
            piece.drain(..piece.len() - BACKLOG_BYTES_SHOWN);
        }
    }
}

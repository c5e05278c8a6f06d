//! Chooses the part of a log to draw, and draws it.

use allot_proto::start_of_last_lines;
use allot_proto::v1::inspect_request::Question;
use allot_proto::v1::{InspectResponse, LogPiece, LogSearchRequest, LogWindow, LogWindowRequest};
use maud::Markup;
use serde::Serialize;

use super::OpenLog;
use super::styles::lines_as_html;
use super::terminal::{Row, Terminal};
use crate::rejection::Rejection;
use crate::web::WebServer;

/// How much of a log to draw when going back: at most so many bytes, and so many line feeds. Progress bars can take up
/// megabytes and leave a single row, so the next is tried while the rows are few. A pane must have room for several
/// of the largest.
const REACHES: [(u32, u32); 3] = [(128 << 10, 1000), (512 << 10, 4000), (2 << 20, 8000)];
const ENOUGH_ROWS: usize = 100;
const BYTES_FORWARD: u32 = 128 << 10;
/// Enough to see which of the last rows of a part are drawn again after it.
const BYTES_AHEAD: u32 = 16 << 10;

/// A part of a log. The offsets are places in it.
#[derive(Default, Serialize)]
pub(in crate::web) struct Excerpt {
    /// As HTML, the rows that will not change again.
    pub(in crate::web) lines: String,
    /// As HTML, the rows below those, which later output may draw over.
    pub(in crate::web) screen: String,
    /// What to send back with `end`, to get what follows.
    pub(in crate::web) state: String,
    pub(in crate::web) start: u64,
    pub(in crate::web) end: u64,
    pub(in crate::web) kept_from: u64,
    pub(in crate::web) length: u64,
    pub(in crate::web) has_ended: bool,
    pub(in crate::web) is_incomplete: bool,
    pub(in crate::web) is_from_history: bool,
}

fn joined(pieces: &[LogPiece]) -> Vec<u8> {
    pieces.iter().map(LogPiece::data).collect::<Vec<_>>().concat()
}

/// The place in the log of the byte at this position among the pieces.
fn offset_of(pieces: &[LogPiece], mut position: usize) -> Option<u64> {
    for piece in pieces {
        match position.checked_sub(piece.data().len()) {
            Some(rest) => position = rest,
            None => return Some(piece.offset + position as u64),
        }
    }
    None
}

/// Where to begin in output that was cut anywhere: at a line, or else at a redrawing of one, or else at a character.
fn clean_start(bytes: &[u8]) -> usize {
    let first_half = &bytes[..bytes.len() / 2];
    let line = first_half.iter().position(|byte| *byte == b'\n').map(|end| end + 1);
    let redrawing = || (0..first_half.len()).find(|at| bytes[*at] == b'\r' && bytes[at + 1] != b'\n');
    let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
    line.or_else(redrawing).unwrap_or_else(|| first_half.iter().take(3).take_while(is_continuation).count())
}

/// Draws the last lines of a window. Returns the terminal, and the place at which the drawing began.
fn draw_last(window: &LogWindow, mut line_feeds: u32) -> (Terminal, u64) {
    let bytes = joined(&window.before);
    let first = match start_of_last_lines(&bytes, true, &mut line_feeds) {
        Some(first) => first,
        None if window.start > window.kept_from => clean_start(&bytes),
        None => 0,
    };
    let mut terminal = if first > 0 { Terminal::with_room_for(&bytes[first..]) } else { Terminal::new() };
    terminal.write(&bytes[first..]);
    (terminal, offset_of(&window.before, first).filter(|_| first > 0).unwrap_or(window.start))
}

pub(in crate::web) struct Reader<'a> {
    pub(in crate::web) server: &'a WebServer,
    pub(in crate::web) log: &'a OpenLog,
    /// A text to mark, or nothing.
    pub(in crate::web) marked: &'a str,
}

impl WebServer {
    /// Does the work on a thread that may block, once it is its turn.
    pub(in crate::web) async fn draw<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        let turn = self.turns_to_draw.clone().acquire_owned().await;
        let drawn = tokio::task::spawn_blocking(move || (work(), turn).0).await;
        drawn.map_err(|_| Rejection::Interrupted)
    }
}

impl Reader<'_> {
    /// Also returns an excerpt without text, which says what the worker has said of the log.
    pub(in crate::web) async fn window(
        &self,
        offset: Option<u64>,
        bytes_before: u32,
        bytes_after: u32,
    ) -> Result<(LogWindow, Excerpt), Rejection> {
        let request = LogWindowRequest { selection: Some(self.log.id.selection()), offset, bytes_before, bytes_after };
        let answer = self.server.inspect(&self.log.executor, Question::Window(request)).await?;
        let window = answer.window.unwrap_or_default();
        let excerpt = Excerpt {
            start: window.offset,
            end: window.offset,
            kept_from: window.kept_from,
            length: window.length,
            has_ended: self.log.has_ended,
            is_incomplete: answer.incomplete,
            is_from_history: answer.from_history,
            ..Default::default()
        };
        Ok((window, excerpt))
    }

    /// `finish` draws the excerpt from the terminal, and from the bytes that follow.
    async fn back_from(
        &self,
        offset: Option<u64>,
        bytes_after: u32,
        finish: fn(Terminal, &[u8], &str, Excerpt) -> Excerpt,
    ) -> Result<Excerpt, Rejection> {
        let mut found = None;
        for (bytes_before, line_feeds) in REACHES {
            let (window, excerpt) = self.window(offset, bytes_before, bytes_after).await?;
            let marked = self.marked.to_owned();
            let draw = move || {
                let (terminal, start) = draw_last(&window, line_feeds);
                let is_enough = start <= window.kept_from || terminal.row_count() >= ENOUGH_ROWS;
                (finish(terminal, &joined(&window.after), &marked, Excerpt { start, ..excerpt }), is_enough)
            };
            let (excerpt, is_enough) = self.server.draw(draw).await?;
            found = Some(excerpt);
            if is_enough {
                break;
            }
        }
        Ok(found.unwrap_or_default())
    }

    /// The last lines up to a place, or else up to the end.
    pub(in crate::web) async fn until(&self, offset: Option<u64>) -> Result<Excerpt, Rejection> {
        self.back_from(offset, 0, |terminal, _, marked, excerpt| to_go_on_from(terminal, marked, excerpt)).await
    }

    /// The lines before a part that the reader has, less those that this part draws again.
    pub(in crate::web) async fn before(&self, offset: u64) -> Result<Excerpt, Rejection> {
        let finish = |terminal: Terminal, after: &[u8], marked: &str, excerpt| Excerpt {
            lines: lines_as_html(&terminal.rows_before(after), marked).into_string(),
            ..excerpt
        };
        self.back_from(Some(offset), BYTES_AHEAD, finish).await
    }

    /// What follows a place, on a terminal in this state.
    pub(in crate::web) async fn from(&self, offset: u64, state: Vec<u8>) -> Result<Excerpt, Rejection> {
        let (window, excerpt) = self.window(Some(offset), 0, BYTES_FORWARD).await?;
        let marked = self.marked.to_owned();
        let draw = move || {
            let mut terminal = Terminal::resume(&state);
            let bytes = joined(&window.after);
            // The part of a line would look like all of it.
            let whole_lines = bytes
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map(|last| last + 1)
                .filter(|_| window.end < window.length);
            terminal.write(&bytes[..whole_lines.unwrap_or(bytes.len())]);
            let end = whole_lines.and_then(|length| offset_of(&window.after, length)).unwrap_or(window.end);
            to_go_on_from(terminal, &marked, Excerpt { end, ..excerpt })
        };
        self.server.draw(draw).await
    }

    /// The last few rows, if there are any.
    pub(in crate::web) async fn tail(&self, count: usize) -> Result<Option<Markup>, Rejection> {
        let (window, _) = self.window(None, REACHES[0].0, 0).await?;
        let draw = move || {
            let rows: Vec<Row> = draw_last(&window, REACHES[0].1).0.into_rows();
            (!rows.is_empty()).then(|| lines_as_html(&rows[rows.len().saturating_sub(count)..], ""))
        };
        self.server.draw(draw).await
    }

    /// The lines from a place on that have the marked text in them.
    pub(in crate::web) async fn search(&self, offset: u64) -> Result<InspectResponse, Rejection> {
        let request = LogSearchRequest { selection: Some(self.log.id.selection()), text: self.marked.into(), offset };
        self.server.inspect(&self.log.executor, Question::Search(request)).await
    }
}

fn to_go_on_from(terminal: Terminal, marked: &str, excerpt: Excerpt) -> Excerpt {
    Excerpt {
        lines: lines_as_html(terminal.scrolled_off(), marked).into_string(),
        screen: lines_as_html(&terminal.screen(), marked).into_string(),
        state: hex::encode(terminal.state()),
        ..excerpt
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_begins_at_a_line_or_else_at_a_redrawing_or_else_at_a_character() {
        assert_eq!(clean_start(b"st\r\nwhole line\n"), 4);
        assert_eq!(clean_start(b"0%\r 20%\r 30%"), 2);
        assert_eq!(clean_start(&"██████".as_bytes()[1..]), 2);
    }
}

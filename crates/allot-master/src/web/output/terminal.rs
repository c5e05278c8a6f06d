//! Output as a terminal would show it. The emulator is `avt`; this keeps the rows that leave its screen.

use std::time::{Duration, Instant};

use avt::ansi::Function;
use avt::{Observation, Observer, Operation, Pen};
use maud::Markup;

use super::styles::lines_as_html;

/// A wider progress bar leaves a row for each time that it is drawn, as on any terminal.
const COLUMNS: usize = 500;
/// The tallest group of progress bars that can be redrawn.
const ROWS: usize = 60;
/// A few bytes can ask for a whole screen of text, so a drawing is bounded in size, by that of its input, and in time.
const BYTES_DRAWN_PER_BYTE: usize = 16;
const LEAST_BYTES_DRAWN: usize = 4 << 10;
const MOST_BYTES_DRAWN: usize = 8 << 20;
/// Enough to see a group of progress bars drawn once.
const BYTES_TRIED: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(20);
const GIVEN_UP: &str = "[The rest of this part is too large to draw. The download has all of it.]";

#[derive(Debug, Clone, Default)]
pub(super) struct Row {
    pub(super) runs: Vec<(Pen, String)>,
    /// Whether its line goes on in the next row.
    pub(super) wraps: bool,
}

impl From<&avt::Row> for Row {
    fn from(row: &avt::Row) -> Self {
        let is_written =
            |cell: &avt::Cell| cell.char() != ' ' || cell.pen().background().is_some() || cell.pen().is_inverse();
        let (cells, wraps) = (row.cells(), row.wraps_to_next());
        let length = if wraps { cells.len() } else { cells.iter().rposition(is_written).map_or(0, |last| last + 1) };
        let run = |cells: &[avt::Cell]| {
            (*cells[0].pen(), cells.iter().filter(|cell| cell.width() > 0).map(avt::Cell::char).collect())
        };
        Self { runs: cells[..length].chunk_by(|a, b| a.pen() == b.pen()).map(run).collect(), wraps }
    }
}

/// Without the blank ones at the bottom.
fn written_rows(screen: avt::Screen<'_>) -> Vec<Row> {
    let mut rows: Vec<_> = screen.visible_rows().map(Row::from).collect();
    rows.truncate(rows.iter().rposition(|row| !row.runs.is_empty()).map_or(0, |last| last + 1));
    rows
}

#[derive(Default)]
struct Scrollback {
    rows: Vec<Row>,
    bytes: usize,
    /// Rows beyond this are dropped.
    most_bytes: usize,
    /// The highest row that the cursor has moved up to, counted from the first of `rows`.
    highest_return: Option<usize>,
    /// By how many rows the cursor was told to move above the top of the screen.
    rows_lacking_above: usize,
}

impl Scrollback {
    fn push(&mut self, row: Row) {
        let was_full = self.is_full();
        self.bytes += 1 + row.runs.iter().map(|(_, text)| 1 + text.len()).sum::<usize>();
        match (was_full, self.is_full()) {
            (false, false) => self.rows.push(row),
            (false, true) => self.rows.push(Row { runs: vec![(Pen::default(), GIVEN_UP.into())], wraps: false }),
            (true, _) => {}
        }
    }

    fn is_full(&self) -> bool {
        self.bytes > self.most_bytes
    }
}

impl Observer for Scrollback {
    type Output = ();

    /// A reset wipes the screen, but a log's reader still wants to see what was on it.
    fn before(&mut self, context: &mut Observation<'_>, operation: &Operation<'_>) {
        if matches!(operation, Operation::Function(Function::Ris)) {
            for row in written_rows(context.terminal().primary_screen()) {
                self.push(row);
            }
        }
        if let Operation::Function(Function::Cuu(rows) | Function::Cpl(rows)) = operation {
            self.rows_lacking_above += usize::from(*rows).max(1).saturating_sub(context.terminal().cursor().row);
        }
    }

    fn after(&mut self, context: &mut Observation<'_>, operation: &Operation<'_>) {
        if matches!(operation, Operation::Function(Function::Cuu(_) | Function::Cpl(_))) {
            let row = self.rows.len() + context.terminal().cursor().row;
            self.highest_return = Some(self.highest_return.map_or(row, |highest| highest.min(row)));
        }
    }

    fn evicted(&mut self, _: &mut Observation<'_>, row: &avt::Row) {
        self.push(row.into());
    }

    fn end(&mut self, _: &mut Observation<'_>) {}
}

pub(super) struct Terminal {
    emulator: avt::Terminal,
    scrollback: Scrollback,
    /// Bytes at the end that may be the beginning of a character.
    undecoded: Vec<u8>,
    began: Instant,
}

impl Terminal {
    pub(super) fn new() -> Self {
        Self::with_rows(ROWS)
    }

    /// For output that was cut from a longer one, perhaps amid a group of progress bars. It leaves room for the upper bars.
    pub(super) fn with_room_for(output: &[u8]) -> Self {
        let mut trial = Self::new();
        trial.write(&output[..output.len().min(BYTES_TRIED)]);
        let mut terminal = Self::new();
        terminal.write(&b"\n".repeat(trial.scrollback.rows_lacking_above.min(ROWS - 1)));
        terminal
    }

    fn with_rows(rows: usize) -> Self {
        let emulator = avt::Terminal::new(COLUMNS, rows).expect("neither size is 0");
        let scrollback = Scrollback { most_bytes: LEAST_BYTES_DRAWN, ..Default::default() };
        Self { emulator, scrollback, undecoded: Vec::new(), began: Instant::now() }
    }

    /// Bytes from which [`Self::resume`] makes a terminal with the same screen, that goes on in the same way.
    pub(super) fn state(&self) -> Vec<u8> {
        [self.emulator.dump().as_bytes(), &self.undecoded].concat()
    }

    pub(super) fn resume(state: &[u8]) -> Self {
        let mut terminal = Self::new();
        let text = terminal.decode(state);
        terminal.feed(&text, "\n");
        terminal.scrollback.rows.clear();
        terminal
    }

    /// A line feed also returns the cursor, as a terminal's driver sees to.
    ///
    /// A control string that is never ended would hide all that follows, and wrongly decoded text is enough to begin one.
    /// So the C1 characters count as text, and a line feed cancels any sequence.
    pub(super) fn write(&mut self, bytes: &[u8]) {
        let text = self.decode(bytes).replace(|c| ('\u{80}'..='\u{9f}').contains(&c), "\u{fffd}");
        self.feed(&text, "\x18\r\n");
    }

    fn decode(&mut self, bytes: &[u8]) -> String {
        let mut bytes = [&self.undecoded, bytes].concat();
        let undecoded = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.undecoded = bytes.split_off(bytes.len() - undecoded);
        String::from_utf8_lossy(&bytes).into()
    }

    fn feed(&mut self, text: &str, line_feed: &str) {
        self.scrollback.most_bytes =
            MOST_BYTES_DRAWN.min(self.scrollback.most_bytes + BYTES_DRAWN_PER_BYTE * text.len());
        // In small pieces, because rows leave the emulator only at the end of each.
        for piece in text.split_inclusive(['\n', '\x1b', '\x0b', '\x0c', '\u{84}', '\u{85}', '\u{9b}']) {
            if self.began.elapsed() > PATIENCE && !self.scrollback.is_full() {
                self.scrollback.most_bytes = self.scrollback.bytes;
                self.scrollback.push(Row::default());
            }
            if self.scrollback.is_full() {
                return;
            }
            let line = piece.strip_suffix('\n');
            self.emulator.feed_with([line.unwrap_or(piece), line.map_or("", |_| line_feed)], &mut self.scrollback);
        }
    }

    pub(super) fn scrolled_off(&self) -> &[Row] {
        &self.scrollback.rows
    }

    pub(super) fn screen(&self) -> Vec<Row> {
        written_rows(self.emulator.screen())
    }

    pub(super) fn row_count(&self) -> usize {
        self.scrolled_off().len() + self.emulator.cursor().row
    }

    pub(super) fn into_rows(mut self) -> Vec<Row> {
        for row in self.screen() {
            self.scrollback.push(row);
        }
        self.scrollback.rows
    }

    /// All rows but those that the `following` output draws, which therefore belong with that.
    pub(super) fn rows_before(mut self, following: &[u8]) -> Vec<Row> {
        let (screen, scrolled_off) = (self.screen(), self.scrollback.rows.len());
        let is_within_line = self.emulator.cursor().col > 0 && !following.starts_with(b"\r");
        let count = self.row_count() + usize::from(is_within_line);
        self.scrollback.highest_return = None;
        self.write(following);
        let mut rows = self.scrollback.rows;
        rows.truncate(scrolled_off);
        rows.extend(screen);
        rows.resize(count.min(self.scrollback.highest_return.unwrap_or(count)), Row::default());
        rows
    }
}

/// For a few lines that stand alone. `marked` is a text to mark, or nothing.
pub(in crate::web) fn draw_whole(bytes: &[u8], marked: &str) -> Markup {
    let mut terminal = Terminal::with_rows(ROWS.min(1 + bytes.iter().filter(|byte| **byte == b'\n').count()));
    terminal.write(bytes);
    lines_as_html(&terminal.into_rows(), marked)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NESTED_BARS: &str = "warning\n\repoch 1\n\rstep 1\x1b[A\n\rstep 2\x1b[A\repoch 2\n\rstep 3\x1b[A";

    fn html(rows: &[Row]) -> String {
        lines_as_html(rows, "").into_string()
    }

    fn drawn(written: &str) -> String {
        draw_whole(written.as_bytes(), "").into_string()
    }

    #[test]
    fn bars_that_are_drawn_again_leave_their_last_state() {
        assert_eq!(drawn(NESTED_BARS), "warning\nepoch 2\nstep 3\n");
        assert_eq!(drawn("a 1\nb 1\r\x1b[2K\x1b[1A\x1b[2Klog\na 2\nb 2"), "log\na 2\nb 2\n");
    }

    #[test]
    fn sequences_that_print_nothing_leave_nothing() {
        let written = "\x1b(B\x1b[m\x1b]8;;https://example.org\x1b\\link\x1b]8;;\x1b\\\x07\x1b[?25l";
        assert_eq!(drawn(written), "link\n");
    }

    #[test]
    fn output_cannot_add_markup_or_reorder_the_page() {
        assert_eq!(drawn("<b>\u{202e}"), "&lt;b&gt;\\u{202e}\n");
    }

    #[test]
    fn clearing_the_screen_keeps_what_was_on_it() {
        assert_eq!(drawn("one\n\x1b[H\x1b[2J\x1b[3Jtwo\n\x1bcthree").replace("\n\n", "\n"), "one\ntwo\nthree\n");
    }

    #[test]
    fn following_from_any_byte_draws_the_same_as_one_piece() {
        let written =
            format!("{}\x1b[1;31m██ 界 {}\x1b[0m\n{NESTED_BARS}", "line\n".repeat(ROWS - 2), "long ".repeat(110));
        for cut in (0..written.len()).filter(|cut| !(330..830).contains(cut) || cut % 25 == 0) {
            let mut first = Terminal::new();
            first.write(&written.as_bytes()[..cut]);
            let mut second = Terminal::resume(&first.state());
            second.write(&written.as_bytes()[cut..]);
            assert_eq!(html(first.scrolled_off()) + &html(&second.into_rows()), drawn(&written), "cut at {cut}");
        }
    }

    #[test]
    fn an_earlier_part_leaves_out_the_rows_that_the_next_draws_again() {
        let before = |earlier: &str, following: &str| {
            let mut terminal = Terminal::new();
            terminal.write(earlier.as_bytes());
            html(&terminal.rows_before(following.as_bytes()))
        };
        assert_eq!(before("warning\n\repoch 1\n", "\rstep 1\x1b[A\repoch 2"), "warning\n");
        assert_eq!(before("warning\n 10%", "\r 20%"), "warning\n");
        assert_eq!(before("one\n\n", "two\n"), "one\n\n");
        assert_eq!(before("a long li", "ne\n"), "a long li\n");
    }

    #[test]
    fn output_that_is_cut_amid_a_group_of_bars_draws_each_on_its_own_row() {
        let cut = b"\rstep 1000\x1b[A\repoch 2\n\rstep 1001\x1b[A";
        let mut terminal = Terminal::with_room_for(cut);
        terminal.write(cut);
        assert_eq!(html(&terminal.into_rows()), "epoch 2\nstep 1001\n");
    }

    #[test]
    fn output_that_asks_for_endless_drawing_is_given_up() {
        let drawn = drawn(&"x\x1b[65535b".repeat(100));
        assert!(drawn.ends_with(&format!("{GIVEN_UP}\n")) && drawn.len() < 20 << 10, "{}", drawn.len());
    }

    #[test]
    fn a_control_string_that_is_never_ended_hides_only_its_own_line() {
        assert_eq!(drawn("â\u{80}\u{9d} garbled\n\x1b]0;title\nTraceback"), "â\u{fffd}\u{fffd} garbled\n\nTraceback\n");
    }
}

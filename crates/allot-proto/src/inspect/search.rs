//! Finding the lines of a log that have a text in them.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use memchr::memmem::Finder;
use memchr::{memchr, memchr2, memrchr2};

use super::{Log, Scan};
use crate::v1::{LogMatches, LogPiece, LogSearchRequest, TaskOutput};

const MOST_LINES: usize = 100;
/// How much of a long line is given on each side of the text.
const CONTEXT_BYTES: usize = 200;
const PATIENCE: Duration = Duration::from_secs(10);
/// The unfinished lines of more tasks than this are given up, the oldest tasks' first.
const MOST_WRITERS: usize = 10_000;

/// What one attempt has written of a line so far, since a match may span two pieces.
#[derive(Default)]
struct OpenLine {
    /// Its last bytes.
    bytes: Vec<u8>,
    /// The place of each in the log.
    offsets: Vec<u64>,
    /// A progress bar would otherwise be found once for each time that it was drawn.
    has_matched: bool,
}

impl OpenLine {
    /// Adds the lines that match to `found`.
    fn search(&mut self, piece: LogPiece, finder: &Finder<'_>, found: &mut Vec<LogPiece>) {
        let Some(output) = piece.output else { return };
        let (carried, mut bytes) = (self.bytes.len(), std::mem::take(&mut self.bytes));
        bytes.extend(&output.data);
        let offset_of =
            |at: usize| self.offsets.get(at).copied().unwrap_or_else(|| piece.offset + (at - carried) as u64);
        let next_line = |at: usize| memchr(b'\n', &bytes[at..]).map(|end| at + end + 1);
        let lowercase = bytes.to_ascii_lowercase();
        let mut from = if self.has_matched { next_line(0) } else { Some(0) };
        while let Some(start) = from.filter(|_| found.len() <= MOST_LINES)
            && let Some(at) = finder.find(&lowercase[start..]).map(|at| start + at)
        {
            let (earliest, end) = (at.saturating_sub(CONTEXT_BYTES), at + finder.needle().len());
            let first = memrchr2(b'\n', b'\r', &bytes[earliest..at]).map_or(earliest, |end| earliest + end + 1);
            let latest = bytes.len().min(end + CONTEXT_BYTES);
            let last = memchr2(b'\n', b'\r', &bytes[end..latest]).map_or(latest, |length| end + length);
            let line = TaskOutput { data: bytes[first..last].into(), ..output };
            found.push(LogPiece { offset: offset_of(first), output: Some(line) });
            from = next_line(at);
        }
        let earliest = bytes.len().saturating_sub(CONTEXT_BYTES + finder.needle().len());
        let open = memchr::memrchr(b'\n', &bytes[earliest..]).map_or(earliest, |end| earliest + end + 1);
        let offsets = (open..bytes.len()).map(offset_of).collect();
        *self = Self { bytes: bytes[open..].into(), offsets, has_matched: from.is_none() };
    }
}

pub fn search(log: &mut impl Log, request: &LogSearchRequest) -> io::Result<LogMatches> {
    let (text, extent, began) = (request.text.to_ascii_lowercase(), log.extent(), Instant::now());
    let (finder, mut lines, mut open_lines) = (Finder::new(&text), Vec::new(), BTreeMap::<_, OpenLine>::new());
    let range = request.offset.clamp(extent.start, extent.end)..extent.end;
    let mut scan = Scan::new(log, request.selection.unwrap_or_default(), range);
    while let Some(pieces) = scan.next_batch()? {
        for piece in pieces {
            let writer = piece.writer();
            let mut open = open_lines.remove(&writer).unwrap_or_default();
            open.search(piece, &finder, &mut lines);
            if !open.bytes.is_empty() {
                open_lines.insert(writer, open);
            }
            if open_lines.len() > MOST_WRITERS {
                open_lines.pop_first();
            }
            if lines.len() > MOST_LINES {
                return Ok(LogMatches { next_offset: lines.pop().map(|line| line.offset), lines });
            }
        }
        if began.elapsed() > PATIENCE && scan.position < extent.end {
            // Far enough back that a match which spans this place is found next time.
            let next = scan.position.saturating_sub(text.len() as u64).max(request.offset + 1);
            return Ok(LogMatches { lines, next_offset: Some(next) });
        }
    }
    Ok(LogMatches { lines, next_offset: None })
}

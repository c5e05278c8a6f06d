//! The output on both sides of a place in a log.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::{Log, Scan};
use crate::v1::{LogPiece, LogSelection, LogWindow, LogWindowRequest};

/// So that an answer fits one message.
const MOST_BYTES: u64 = 3 << 20;
/// What a piece takes in a message besides its data, at most.
const PIECE_OVERHEAD: u64 = 40;

fn size(piece: &LogPiece) -> u64 {
    piece.data().len() as u64 + PIECE_OVERHEAD
}

/// The last `budget` bytes in the range, with how many of them are left unused.
fn last_in(
    log: &mut impl Log,
    selection: LogSelection,
    range: Range<u64>,
    budget: u64,
) -> io::Result<(VecDeque<LogPiece>, u64)> {
    let (mut kept, mut bytes) = (VecDeque::new(), 0);
    let mut scan = Scan::new(log, selection, range);
    while let Some(pieces) = scan.next_batch()? {
        bytes += pieces.iter().map(size).sum::<u64>();
        kept.extend(pieces);
        while kept.front().is_some_and(|first| bytes - size(first) >= budget) {
            bytes -= kept.pop_front().map_or(0, |first| size(&first));
        }
    }
    if let Some(first) = kept.front_mut() {
        let excess = bytes.saturating_sub(budget).saturating_sub(PIECE_OVERHEAD);
        first.clip(first.offset + excess..u64::MAX);
    }
    Ok((kept, budget.saturating_sub(bytes)))
}

/// Goes back from one seek point to the next. Returns the pieces, and where they begin.
fn before(
    log: &mut impl Log,
    selection: LogSelection,
    offset: u64,
    mut budget: u64,
) -> io::Result<(Vec<LogPiece>, u64)> {
    let (mut stretches, mut start) = (Vec::new(), offset);
    while budget > 0 && start > log.extent().start {
        let (stretch, from);
        from = log.seek_point(start - 1);
        (stretch, budget) = last_in(log, selection, from..start, budget)?;
        start = stretch.front().filter(|_| budget == 0).map_or(from, |first| first.offset);
        stretches.push(stretch);
    }
    Ok((stretches.into_iter().rev().flatten().collect(), start))
}

/// Returns the pieces, and where they end.
fn after(
    log: &mut impl Log,
    selection: LogSelection,
    offset: u64,
    mut budget: u64,
) -> io::Result<(Vec<LogPiece>, u64)> {
    let end = if budget == 0 { offset } else { log.extent().end };
    let (mut found, mut scan) = (Vec::new(), Scan::new(log, selection, offset..end));
    while let Some(pieces) = scan.next_batch()? {
        for mut piece in pieces {
            piece.clip(piece.offset..piece.offset + budget);
            budget = budget.saturating_sub(size(&piece));
            let piece_end = piece.end();
            found.push(piece);
            if budget == 0 {
                return Ok((found, piece_end));
            }
        }
    }
    Ok((found, scan.position.clamp(offset, end)))
}

pub fn window(log: &mut impl Log, request: &LogWindowRequest) -> io::Result<LogWindow> {
    let (selection, extent) = (request.selection.unwrap_or_default(), log.extent());
    let offset = request.offset.unwrap_or(u64::MAX).clamp(extent.start, extent.end);
    let bytes_before = u64::from(request.bytes_before).min(MOST_BYTES);
    let bytes_after = u64::from(request.bytes_after).min(MOST_BYTES - bytes_before);
    let (before, start) = before(log, selection, offset, bytes_before)?;
    let (after, end) = after(log, selection, offset, bytes_after)?;
    Ok(LogWindow { before, after, start, offset, end, kept_from: extent.start, length: extent.end })
}

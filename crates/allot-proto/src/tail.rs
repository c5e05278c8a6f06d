//! The last lines of output, as a worker and the history both cut them.

use crate::v1::TaskOutput;

/// Looks for the last `lines` lines in output that is read backwards, piece by piece. Returns where in this piece they
/// begin, or else counts `lines` down. `is_end` says that nothing comes after it, so that a final LF ends a line.
pub fn start_of_last_lines(piece: &[u8], is_end: bool, lines: &mut u32) -> Option<usize> {
    if *lines == 0 {
        return Some(piece.len());
    }
    let searched = if is_end { piece.strip_suffix(b"\n").unwrap_or(piece) } else { piece };
    for (at, _) in searched.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
        *lines -= 1;
        if *lines == 0 {
            return Some(at + 1);
        }
    }
    None
}

/// Drops all before the last lines.
pub fn keep_last_lines(output: &mut Vec<TaskOutput>, mut lines: u32) {
    let mut is_end = true;
    for position in (0..output.len()).rev() {
        let data = &mut output[position].data;
        if let Some(start) = start_of_last_lines(data, is_end, &mut lines) {
            data.drain(..start);
            let first = position + usize::from(data.is_empty());
            output.drain(..first);
            return;
        }
        is_end &= data.is_empty();
    }
}

//! The file whose lines become the entries of tasks. It is read as bytes, because file names need not be UTF-8.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use allot_proto::MAX_SUBMISSION_BYTES;

use crate::bad_input::BadInput;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) fn source_name(path: &Path) -> String {
    if path == "-" { "stdin".into() } else { path.display().to_string() }
}

/// The content of a file, or of stdin for `-`.
pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>, BadInput> {
    let (name, mut bytes) = (source_name(path), Vec::new());
    let mut read = || {
        let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        source.take(MAX_SUBMISSION_BYTES as u64).read_to_end(&mut bytes)
    };
    read().map_err(|error| BadInput(format!("cannot read {name}: {error}; check the path and its permissions")))?;
    if bytes.len() == MAX_SUBMISSION_BYTES {
        let limit_mib = MAX_SUBMISSION_BYTES >> 20;
        return Err(BadInput(format!("{name} is larger than the limit of {limit_mib} MiB; split it")));
    }
    Ok(bytes)
}

/// The lines of a file, or of stdin for `-`, each ended by LF.
pub fn read_lines(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<u8>, BadInput> {
    let (name, bytes) = (source_name(path), read_bytes(path)?);
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
    if text.trim_ascii().is_empty() {
        return Err(BadInput(format!("{name} has no lines, so there is nothing to run; give at least one")));
    }
    let mut lines = Vec::with_capacity(text.len() + 1);
    let mut first_trailing_space = None;
    for (number, line) in (1u64..).zip(text.split_inclusive(|byte| *byte == b'\n')) {
        let length = line.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
        let line = &line[..length];
        if line.contains(&0) {
            return Err(BadInput(format!(
                "{name}: line {number} has a NUL byte in it, which no program can be given; end lines with LF, and \
                 save them as UTF-8"
            )));
        }
        if line.contains(&b'\r') {
            return Err(BadInput(format!(
                "{name}: line {number} has a carriage return in it; end lines with LF or CRLF"
            )));
        }
        if line.ends_with(b" ") && !line.trim_ascii().is_empty() {
            first_trailing_space.get_or_insert(number);
        }
        lines.extend(line);
        lines.push(b'\n');
    }
    if let Some(number) = first_trailing_space {
        warnings.push(format!("{name}:{number} ends in a space, which stays part of its entry"));
    }
    Ok(lines)
}

//! Text files as people save them: UTF-8, or UTF-16 with a byte order mark. This is the one place that decodes them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MAX_FILE_MIB: u64 = 16;

/// A file that cannot be read as text.
#[derive(Debug, thiserror::Error)]
pub enum TextError {
    /// It cannot be opened or read.
    #[error("cannot read {}: {}; check the path and its permissions", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// It is over the limit on size.
    #[error("{} is larger than the limit of {MAX_FILE_MIB} MiB; check that it is the right file", .0.display())]
    TooLarge(PathBuf),
    /// This line is in no encoding that we read.
    #[error("{}:{}: this line is not UTF-8 text; save the file as UTF-8", .0.display(), .1)]
    NotText(PathBuf, usize),
}

/// Reads a file of limited size.
pub fn read_text(path: &Path) -> Result<String, TextError> {
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| TextError::Io(path.into(), error))?;
    if bytes.len() as u64 > limit {
        return Err(TextError::TooLarge(path.into()));
    }
    decode_text(&bytes).map_err(|line| TextError::NotText(path.into(), line))
}

/// Decodes bytes, less any byte order mark. Fails with the number of the first line that is not text.
pub fn decode_text(bytes: &[u8]) -> Result<String, usize> {
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 without a mark is valid UTF-8, with a NUL beside every letter.
    match text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(end) => Err(lines(&text[..end]).count()),
        None => Ok(text.into_owned()),
    }
}

/// Splits at LF, CRLF and CR. Text that ends in one of them has an empty last line.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split("\r\n").flat_map(|part| part.split(['\n', '\r']))
}

//! Reads files one after another, in pieces that suit a message.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Take};
use std::path::PathBuf;

use futures_util::stream::{self, Stream};

use crate::entry::shown;
use crate::transfer::blocking;

const PIECE_BYTES: u64 = 256 << 10;

/// The contents of some files.
pub struct Sender {
    /// Each with how much of it is meant, which leaves out what a log has grown by since it was hashed.
    waiting: VecDeque<(PathBuf, u64)>,
    open: Option<Take<File>>,
}

impl Sender {
    /// Each file comes with its length.
    pub fn new(files: impl IntoIterator<Item = (PathBuf, u64)>) -> Self {
        Self { waiting: files.into_iter().collect(), open: None }
    }

    /// Empty at the end.
    fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
        while let Some((path, size)) = self.waiting.front() {
            let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", shown(path)));
            let mut file =
                self.open.take().map_or_else(|| File::open(path).map(|it| it.take(*size)), Ok).map_err(named)?;
            (&mut file).take(PIECE_BYTES - piece.len() as u64).read_to_end(&mut piece).map_err(named)?;
            if file.limit() == 0 {
                self.waiting.pop_front();
            } else if piece.len() as u64 == PIECE_BYTES {
                self.open = Some(file);
                break;
            } else {
                return Err(named(io::Error::new(io::ErrorKind::InvalidData, "it has become shorter")));
            }
        }
        Ok(piece)
    }

    /// Reads on another thread, and only as fast as the pieces are taken.
    pub fn into_stream(self) -> impl Stream<Item = io::Result<Vec<u8>>> + Send + use<> {
        stream::try_unfold(self, |mut sender| {
            blocking(move || sender.next_piece().map(|piece| (!piece.is_empty()).then_some((piece, sender))))
        })
    }
}

//! The hash of a file's content, worked out while that is read.

use std::io::{self, Read};

use ring::digest::{Context, SHA256};

/// Hashes all that is read through it.
pub struct Hashing<R> {
    reader: R,
    context: Context,
}

impl<R: Read> Hashing<R> {
    /// Nothing has been read yet.
    pub fn new(reader: R) -> Self {
        Self { reader, context: Context::new(&SHA256) }
    }

    /// Reads the rest. Returns the SHA-256 of all of it, and the reader.
    pub fn finish(mut self) -> io::Result<(Vec<u8>, R)> {
        io::copy(&mut self, &mut io::sink())?;
        Ok((self.context.finish().as_ref().into(), self.reader))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|length| self.context.update(&buffer[..*length]))
    }
}

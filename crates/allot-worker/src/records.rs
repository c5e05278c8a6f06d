//! Files of length-prefixed messages that only grow, and that are read while they do.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use prost::Message;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

/// More than the largest record.
const PAGE_BYTES: u64 = 1 << 20;

/// The one writer of such a file.
pub(crate) struct Appender {
    file: File,
    length: u64,
    /// How much of the disk is known to be its own.
    reserved: u64,
}

impl Appender {
    /// Opens a file that is still empty.
    pub(crate) fn open(name: &str) -> io::Result<Self> {
        Ok(Self { file: File::options().append(true).open(name)?, length: 0, reserved: 0 })
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    /// Makes sure that this much more can be appended, as far as the file system can promise that.
    pub(crate) fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        if self.reserved < self.length + bytes {
            match fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.length, 2 * bytes) {
                Err(full @ (Errno::NOSPC | Errno::DQUOT)) => return Err(full.into()),
                _ => self.reserved = self.length + 2 * bytes,
            }
        }
        Ok(())
    }

    /// All of the record or nothing, so that a full disk leaves no stump in the way of later records.
    pub(crate) fn append(&mut self, record: &impl Message) -> io::Result<()> {
        let bytes = record.encode_length_delimited_to_vec();
        self.file.write_all(&bytes).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}

/// The next whole records from `offset` on, and the offset behind them.
pub(crate) fn read<T: Message + Default>(file: &File, offset: u64) -> io::Result<(Vec<T>, u64)> {
    let mut page = vec![0; file.metadata()?.len().saturating_sub(offset).min(PAGE_BYTES) as usize];
    let length = if page.is_empty() { 0 } else { file.read_at(&mut page, offset)? };
    let (mut records, mut rest, mut unread) = (Vec::new(), &page[..length], length);
    while let Ok(record) = T::decode_length_delimited(&mut rest) {
        records.push(record);
        unread = rest.len();
    }
    Ok((records, offset + (length - unread) as u64))
}

//! Reads files of length-prefixed messages while they grow.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use prost::Message;

/// More than the largest record.
const PAGE_BYTES: u64 = 1 << 20;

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

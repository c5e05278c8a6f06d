//! Reads files of length-prefixed messages while they grow.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use prost::Message;

/// More than the largest record.
const PAGE_BYTES: u64 = 1 << 20;

/// What the file has from `offset` on, up to `most`.
pub(crate) fn read_bytes(file: &File, offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len().saturating_sub(offset).min(most) as usize];
    let length = if bytes.is_empty() { 0 } else { file.read_at(&mut bytes, offset)? };
    bytes.truncate(length);
    Ok(bytes)
}

/// The next whole records from `offset` on, and the offset behind them.
pub(crate) fn read<T: Message + Default>(file: &File, offset: u64) -> io::Result<(Vec<T>, u64)> {
    let page = read_bytes(file, offset, PAGE_BYTES)?;
    let (mut records, mut rest, mut unread) = (Vec::new(), &*page, page.len());
    while let Ok(record) = T::decode_length_delimited(&mut rest) {
        records.push(record);
        unread = rest.len();
    }
    Ok((records, offset + (page.len() - unread) as u64))
}

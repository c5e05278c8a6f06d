//! A stage's lines, cut into blobs so that a few of them can be read without the rest.

use std::collections::BTreeMap;

use super::blobs::{BlobError, BlobSource, Blobs, Digest};

/// A chunk ends with the line that takes it to this size.
const CHUNK_BYTES: usize = 64 << 10;

/// The chunks, by the number of their first line. Lines count from 1.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Lines(pub(super) BTreeMap<u32, Digest>);

fn is_line_end(byte: &u8) -> bool {
    *byte == b'\n'
}

impl Lines {
    pub(super) fn cut(mut text: &[u8], blobs: &mut Blobs) -> Self {
        let (mut chunks, mut first) = (BTreeMap::new(), 1);
        while !text.is_empty() {
            let overhang = text.iter().skip(CHUNK_BYTES).position(is_line_end);
            let (chunk, rest) = text.split_at(overhang.map_or(text.len(), |bytes| CHUNK_BYTES + bytes + 1));
            chunks.insert(first, blobs.add(chunk));
            first += chunk.iter().filter(|byte| is_line_end(byte)).count() as u32;
            text = rest;
        }
        Self(chunks)
    }

    /// The lines with these rising numbers, as far as the stage has such lines.
    pub(crate) fn read(
        &self,
        numbers: impl IntoIterator<Item = u32>,
        source: &mut dyn BlobSource,
    ) -> Result<Vec<Vec<u8>>, BlobError> {
        let (mut numbers, mut found) = (numbers.into_iter().peekable(), Vec::new());
        while let Some((&first, digest)) = numbers.peek().and_then(|next| self.0.range(..=next).next_back()) {
            let (chunk, found_before) = (source.read(digest)?, found.len());
            for (number, line) in (first..).zip(chunk.split_inclusive(is_line_end)) {
                if numbers.next_if_eq(&number).is_some() {
                    found.push(line.strip_suffix(b"\n").unwrap_or(line).to_vec());
                }
                if numbers.peek().is_none() {
                    break;
                }
            }
            if found.len() == found_before {
                break;
            }
        }
        Ok(found)
    }

    /// As it was submitted.
    pub(super) fn text(&self, source: &mut dyn BlobSource) -> Result<Vec<u8>, BlobError> {
        let mut text = Vec::new();
        for digest in self.0.values() {
            text.extend_from_slice(&source.read(digest)?);
        }
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_is_found_whichever_chunk_it_is_in() {
        let line = |number: u32| format!("{number}{}", " ".repeat(number as usize % 100)).into_bytes();
        let text = (1..=10_000).map(line).collect::<Vec<_>>().join(&b'\n');
        let mut blobs = Blobs::default();
        let lines = Lines::cut(&text, &mut blobs);
        assert!(lines.0.len() > 5 && lines.text(&mut blobs).unwrap() == text);
        for step in [1, 7, 9_999] {
            let numbers = (1..=10_000).step_by(step);
            assert!(lines.read(numbers.clone(), &mut blobs).unwrap().into_iter().eq(numbers.map(line)));
        }
    }
}

//! What a snapshot has. A [`Manifest`] has been checked, so unpacking it cannot lead out of its folder.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use allot_proto::v1::{self, FileEntry, FileKind};
use prost::Message;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};

use crate::entry::{is_plain_path, link_stays_within, path_of, shown};

/// The most files, directories and links in one snapshot.
pub const MAX_ENTRIES: usize = 100_000;
/// The most that their list may take.
pub const MAX_MANIFEST_BYTES: usize = 32 << 20;

/// The byte with which each entry of an encoded manifest begins.
const FIRST_FIELD: u8 = 0x0a;

/// Whether the text has the form of a snapshot's id, and so is safe as the name of a file.
pub fn is_id(text: &str) -> bool {
    text.len() == 2 * SHA256_OUTPUT_LEN && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The name under which a file's content is stored. With the length in it, an entry cannot understate that.
pub(crate) fn content_name(entry: &FileEntry) -> String {
    format!("{}-{}", hex::encode(&entry.sha256), entry.size)
}

/// The list of what a snapshot has.
#[derive(Debug)]
pub struct Manifest {
    id: String,
    encoded: Vec<u8>,
    entries: Vec<FileEntry>,
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem)
}

fn check(entries: &[FileEntry]) -> io::Result<()> {
    let mut kinds = HashMap::from([(Path::new(""), FileKind::Directory)]);
    for entry in entries {
        let path = path_of(&entry.path);
        let problem = match entry.kind() {
            _ if !is_plain_path(&entry.path) => "is too long, or is not a plain relative path",
            _ if path.parent().and_then(|parent| kinds.get(parent)) != Some(&FileKind::Directory) => {
                "does not follow the directory that it is in"
            }
            FileKind::Unspecified => "has no kind",
            FileKind::File if entry.sha256.len() != SHA256_OUTPUT_LEN => "has no SHA-256",
            FileKind::File if entry.mode > 0o777 => "has a mode above 0777",
            FileKind::Link if !link_stays_within(&entry.path, &entry.target) => "is a link that may lead out",
            kind if kinds.insert(path, kind).is_some() => "comes twice",
            _ => continue,
        };
        return Err(invalid(format!("in the snapshot, {} {problem}", shown(path))));
    }
    Ok(())
}

impl Manifest {
    /// Fails with `InvalidInput` if it breaks a rule or a limit.
    pub fn decode(encoded: Vec<u8>) -> io::Result<Self> {
        let too_long =
            || invalid(format!("a snapshot may list {MAX_ENTRIES} files in {} MiB", MAX_MANIFEST_BYTES >> 20));
        if encoded.len() > MAX_MANIFEST_BYTES {
            return Err(too_long());
        }
        // Entry by entry, since a list of empty ones would take a hundred times its size.
        let (mut entries, mut rest) = (Vec::new(), &encoded[..]);
        while let Some(next) = rest.strip_prefix(&[FIRST_FIELD]) {
            rest = next;
            entries.push(FileEntry::decode_length_delimited(&mut rest).map_err(|error| invalid(error.to_string()))?);
            if entries.len() > MAX_ENTRIES {
                return Err(too_long());
            }
        }
        if !rest.is_empty() {
            return Err(invalid("the manifest has something other than entries".into()));
        }
        check(&entries)?;
        Ok(Self { id: hex::encode(digest(&SHA256, &encoded)), encoded, entries })
    }

    /// Fails likewise.
    pub fn new(entries: Vec<FileEntry>) -> io::Result<Self> {
        Self::decode(v1::Manifest { entries }.encode_to_vec())
    }

    /// The snapshot's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// As it is stored and sent.
    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    /// Each comes after the directory that it is in.
    pub fn entries(&self) -> &[FileEntry] {
        &self.entries
    }

    /// The files that are not empty, with their positions.
    pub(crate) fn contents(&self) -> impl Iterator<Item = (u32, &FileEntry)> {
        (0..).zip(&self.entries).filter(|(_, entry)| entry.kind() == FileKind::File && entry.size > 0)
    }

    /// The size of its files together.
    pub fn bytes(&self) -> u64 {
        self.contents().fold(0, |sum, (_, entry)| sum.saturating_add(entry.size))
    }

    /// The files at these positions.
    pub fn files_at(&self, positions: &[u32]) -> io::Result<Vec<&FileEntry>> {
        let file = |position: &u32| self.entries.get(*position as usize).filter(|it| it.kind() == FileKind::File);
        positions
            .iter()
            .map(file)
            .collect::<Option<_>>()
            .ok_or_else(|| invalid("a position is not that of a file".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(kind: FileKind, path: &str, target: &str) -> FileEntry {
        FileEntry {
            kind: kind.into(),
            path: path.into(),
            target: target.into(),
            sha256: vec![0; 32],
            ..Default::default()
        }
    }

    fn with_folder(more: &[FileEntry]) -> io::Result<Manifest> {
        Manifest::new([&[entry(FileKind::Directory, "d", "")], more].concat())
    }

    #[test]
    fn a_path_cannot_lead_out() {
        for path in ["", "/etc/x", "../x", "d/../../x", "d//x", "./x", "d/", "absent/x", "d", "x\0"] {
            assert!(with_folder(&[entry(FileKind::File, path, "")]).is_err(), "{path:?}");
        }
    }

    #[test]
    fn a_link_cannot_lead_out() {
        for (path, target) in [("l", "/etc"), ("l", ".."), ("d/l", "../.."), ("l", "d/.."), ("l", "")] {
            assert!(with_folder(&[entry(FileKind::Link, path, target)]).is_err(), "{path} to {target}");
        }
        assert!(with_folder(&[entry(FileKind::Link, "d/l", "../d/./x")]).is_ok());
    }

    #[test]
    fn nothing_is_written_through_a_link() {
        assert!(with_folder(&[entry(FileKind::Link, "l", "d"), entry(FileKind::File, "l/x", "")]).is_err());
    }
}

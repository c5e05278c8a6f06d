//! One file, directory or link, and the rules that keep it within its tree.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use allot_proto::v1::{FileEntry, FileKind};

const MAX_PATH_BYTES: usize = 3000;

/// A path as it is on the wire.
pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// A path for a message.
pub fn shown(path: impl AsRef<Path>) -> String {
    allot_core::quoted(&path.as_ref().to_string_lossy())
}

/// Whether it is relative, and has no empty part, `.` or `..`.
pub fn is_plain_path(path: &[u8]) -> bool {
    let is_name = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
    path.len() <= MAX_PATH_BYTES && path.split(|byte| *byte == b'/').all(is_name)
}

/// Whether the link at this plain path leads to a place in its own tree, given that all other links there do. A `..`
/// after a name is refused, since that name may be a link.
pub fn link_stays_within(path: &[u8], target: &[u8]) -> bool {
    let parts: Vec<_> = path_of(target).components().filter(|part| *part != Component::CurDir).collect();
    let ups = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    (1..=MAX_PATH_BYTES).contains(&target.len())
        && !target.contains(&0)
        && ups < path_of(path).components().count()
        && parts[ups..].iter().all(|part| matches!(part, Component::Normal(_)))
}

/// Whether the directory is an environment of `venv`, `uv` or Conda, which works only where it was made.
pub fn is_virtual_environment(directory: &Path) -> bool {
    directory.join("pyvenv.cfg").is_file() || directory.join("conda-meta").is_dir()
}

/// Without its hash or its target. None for a socket, a pipe or a device.
pub fn entry_of(path: &Path, metadata: &Metadata) -> Option<FileEntry> {
    let entry = FileEntry { path: path.as_os_str().as_bytes().into(), ..FileEntry::default() };
    if metadata.is_file() {
        let age = metadata.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Some(FileEntry {
            kind: FileKind::File.into(),
            size: metadata.len(),
            mode: metadata.mode() & 0o777,
            modified_unix_ns: age.unwrap_or_default().as_nanos() as u64,
            ..entry
        })
    } else if metadata.is_dir() {
        Some(FileEntry { kind: FileKind::Directory.into(), ..entry })
    } else {
        metadata.is_symlink().then(|| FileEntry { kind: FileKind::Link.into(), ..entry })
    }
}

/// What a link must say to lead to `place`. Both paths begin at the top of one tree.
pub fn relative_target(link: &Path, place: &Path) -> PathBuf {
    let up = link.components().skip(1).map(|_| "..");
    PathBuf::from_iter(["."].into_iter().chain(up)).join(place)
}

/// When the file was last modified.
pub fn modified(entry: &FileEntry) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(entry.modified_unix_ns)
}

//! Writes what workers send below one path here. What is sent is the work's to choose, so none of it may lead elsewhere.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use allot_proto::v1::{FileEntry, FileKind, FilePiece};
use allot_snapshot::{is_plain_path, link_stays_within, modified, path_of, shown};
use tempfile::NamedTempFile;

const WARNINGS_SHOWN: usize = 10;

/// A file takes the place of an earlier one only once it is whole.
struct Draft {
    file: NamedTempFile,
    entry: FileEntry,
    written: u64,
}

pub(super) struct Writer {
    target: PathBuf,
    draft: Option<Draft>,
    directories: HashSet<PathBuf>,
    /// What is below these is left out.
    skipped: HashSet<PathBuf>,
    /// For each file that has come: whether the work has changed it, and when. Of several, the greatest is kept.
    versions: HashMap<PathBuf, (bool, u64)>,
    /// They are made last, so that nothing is written through one.
    links: BTreeMap<PathBuf, PathBuf>,
    /// The files that the work has written on several workers.
    conflicts: BTreeSet<PathBuf>,
    /// The files that the work may still have been writing.
    fresh: BTreeSet<PathBuf>,
    pub(super) left_out: BTreeSet<String>,
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("cannot write {}: {error}; choose another destination", shown(path)))
}

impl Writer {
    pub(super) fn new(target: PathBuf) -> Self {
        let (directories, skipped, versions, links, conflicts, fresh, left_out) = Default::default();
        Self { target, draft: None, directories, skipped, versions, links, conflicts, fresh, left_out }
    }

    fn place(&self, entry: &FileEntry) -> PathBuf {
        if entry.path.is_empty() { self.target.clone() } else { self.target.join(path_of(&entry.path)) }
    }

    pub(super) fn has_found_something(&self) -> bool {
        !(self.directories.is_empty() && self.versions.is_empty())
    }

    fn begin(&mut self, entry: FileEntry, is_unchanged: bool) -> io::Result<()> {
        let place = self.place(&entry);
        if place.parent().is_some_and(|parent| self.skipped.contains(parent)) {
            self.skipped.insert(place);
            return Ok(());
        }
        let is_in_known_directory = || place.parent().is_some_and(|parent| self.directories.contains(parent));
        if !(entry.path.is_empty() || (is_plain_path(&entry.path) && is_in_known_directory())) {
            return Err(io::Error::other(format!(
                "the worker has sent {}, which is not below what was asked for",
                shown(path_of(&entry.path))
            )));
        } else if path_of(&entry.path).ends_with(".git") {
            // Hooks and settings in there would be run here.
            self.left_out.insert("\".git\", which is copied only if it is named".into());
            self.skipped.insert(place);
            return Ok(());
        }
        match entry.kind() {
            FileKind::Directory if !entry.path.is_empty() && place.is_symlink() => {
                self.left_out
                    .insert(format!("{}: it is a link here; name that folder to copy through it", shown(&place)));
                self.skipped.insert(place);
            }
            FileKind::Link if is_unchanged && place.symlink_metadata().is_ok() => {}
            FileKind::Directory => {
                fs::create_dir_all(&place).map_err(unwritable(&place))?;
                self.directories.insert(place);
            }
            FileKind::Link if link_stays_within(&entry.path, &entry.target) => {
                self.links.insert(place, path_of(&entry.target).into());
            }
            FileKind::Link => {
                self.left_out.insert(format!("{}: it is a link that leads out of what is copied", shown(&place)));
            }
            _ => self.begin_file(entry, is_unchanged, &place).map_err(unwritable(&place))?,
        }
        Ok(())
    }

    /// A file that the work has not touched does not undo what has been done to it here since the snapshot.
    fn begin_file(&mut self, entry: FileEntry, is_unchanged: bool, place: &Path) -> io::Result<()> {
        let (version, earlier) = ((!is_unchanged, entry.modified_unix_ns), self.versions.get(place).copied());
        if !is_unchanged && earlier.is_some_and(|(is_changed, _)| is_changed) {
            self.conflicts.insert(place.into());
        }
        self.versions.insert(place.into(), version.max(earlier.unwrap_or_default()));
        let stays = is_unchanged && !entry.path.is_empty() && place.symlink_metadata().is_ok();
        if !stays && earlier < Some(version) {
            let folder = place.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
            fs::create_dir_all(folder)?;
            if place.metadata().is_ok_and(|found| !found.is_file()) {
                return Err(io::Error::other("something other than a file is there"));
            }
            let file = tempfile::Builder::new()
                .prefix(".allot-")
                .permissions(Permissions::from_mode(entry.mode & 0o777))
                .tempfile_in(folder)?;
            self.draft = Some(Draft { file, entry, written: 0 });
        }
        Ok(())
    }

    /// The file that has just begun may be half written. A longer one that is here may be the only whole one.
    fn doubt_file(&mut self) {
        let Some(Draft { entry, .. }) = &self.draft else { return };
        let place = self.place(entry);
        if place.metadata().is_ok_and(|here| here.len() > entry.size) {
            self.left_out
                .insert(format!("{}: it is being written, and is shorter than yours; try again", shown(&place)));
            self.draft = None;
        } else {
            self.fresh.insert(place);
        }
    }

    pub(super) fn write(&mut self, FilePiece { entry, unchanged, fresh, data }: FilePiece) -> io::Result<()> {
        if let Some(entry) = entry {
            self.end_file()?;
            self.begin(entry, unchanged)?;
            if fresh {
                self.doubt_file();
            }
        }
        if let Some(draft) = &mut self.draft {
            draft.file.write_all(&data).map_err(unwritable(&self.target))?;
            draft.written += data.len() as u64;
        }
        Ok(())
    }

    pub(super) fn end_file(&mut self) -> io::Result<()> {
        let Some(Draft { file, entry, written }) = self.draft.take() else { return Ok(()) };
        let place = self.place(&entry);
        if written != entry.size {
            return Err(io::Error::other(format!(
                "{} was rewritten while it was being copied; try again",
                shown(&place)
            )));
        }
        file.as_file()
            .set_modified(modified(&entry))
            .and_then(|()| Ok(file.persist(&place).map(drop)?))
            .map_err(unwritable(&place))
    }

    pub(super) fn discard_unfinished_file(&mut self) {
        self.draft = None;
    }

    /// Returns warnings.
    pub(super) fn finish(mut self) -> io::Result<Vec<String>> {
        for (place, target) in &self.links {
            if place.is_symlink() {
                fs::remove_file(place).map_err(unwritable(place))?;
            }
            match symlink(target, place) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    self.left_out.insert(format!("{}: it is a link there, and no link here", shown(place)));
                }
                made => made.map_err(unwritable(place))?,
            }
        }
        let conflicts =
            self.conflicts.iter().map(|it| format!("{} was written on several workers; this is the newest", shown(it)));
        let fresh = self.fresh.iter().map(|it| format!("{} was written moments ago, and may be unfinished", shown(it)));
        let mut warnings: Vec<_> =
            conflicts.chain(self.left_out.iter().map(|it| format!("left out {it}"))).chain(fresh).collect();
        if let more @ 1.. = warnings.len().saturating_sub(WARNINGS_SHOWN) {
            warnings.splice(WARNINGS_SHOWN.., [format!("and {more} more like those")]);
        }
        Ok(warnings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(kind: FileKind, path: &str, target: &str) -> FilePiece {
        let entry = FileEntry { kind: kind.into(), path: path.into(), target: target.into(), ..Default::default() };
        FilePiece { entry: Some(entry), ..Default::default() }
    }

    #[test]
    fn nothing_that_a_worker_sends_is_written_outside_the_destination() {
        for path in ["../x", "/x", "link/x"] {
            let folder = tempfile::tempdir().unwrap();
            let mut writer = Writer::new(folder.path().join("out"));
            writer.write(piece(FileKind::Directory, "", "")).unwrap();
            writer.write(piece(FileKind::Link, "link", "..")).unwrap();
            assert!(writer.write(piece(FileKind::File, path, "")).is_err(), "{path}");
        }
    }
}

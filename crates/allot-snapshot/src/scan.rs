//! Finds what goes into a snapshot, and hashes it.

mod exclusions;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use allot_core::Mib;
use allot_proto::v1::{FileEntry, FileKind};

use self::exclusions::Exclusions;
use crate::entry::{entry_of, is_virtual_environment, link_stays_within, path_of, relative_target, shown};
use crate::hashing::Hashing;
use crate::manifest::{MAX_ENTRIES, Manifest};
use crate::parallel::in_parallel;

/// Far beyond the limit, the search ends without having seen everything.
const MOST_ENTRIES_SEEN: usize = 3 * MAX_ENTRIES;
const LARGEST_SHOWN: usize = 5;

const FILES_PER_TURN: usize = 32;

/// The most that a snapshot may have.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The size of its files together.
    pub bytes: u64,
    /// Its files, directories and links.
    pub entries: u64,
}

/// The files that are to go into a snapshot. Everything here may block.
#[derive(Debug)]
pub struct Tree {
    root: PathBuf,
    entries: Vec<FileEntry>,
    /// What cannot go into it, each with the reason.
    pub left_out: Vec<String>,
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        io::Error::new(error.kind(), format!("cannot read {}: {error}; exclude it in .allotignore", shown(path)))
    }
}

fn size_in_words(bytes: u64) -> String {
    Mib(bytes.div_ceil(1 << 20).try_into().unwrap_or(u32::MAX)).to_string()
}

/// The length goes by what was read, so the two agree even for a file that is being written.
fn hash(root: &Path, entry: &mut FileEntry) -> io::Result<()> {
    let path = root.join(path_of(&entry.path));
    let hashed = File::open(&path).and_then(|file| Hashing::new(file.take(entry.size)).finish());
    let (sha256, rest) = hashed.map_err(unreadable(&path))?;
    (entry.size, entry.sha256) = (entry.size - rest.limit(), sha256);
    Ok(())
}

impl Tree {
    /// All that is in the directory, less what `.gitignore` or `.allotignore` excludes, `.git` and virtual environments.
    /// The path must have no link in it.
    pub fn of_directory(root: &Path) -> io::Result<Self> {
        let mut tree = Self { root: root.into(), entries: Vec::new(), left_out: Vec::new() };
        tree.walk(root, &Exclusions::above(root)?)?;
        Ok(tree)
    }

    /// These files, each under its absolute path. Links are followed.
    pub fn of_files(paths: &BTreeSet<PathBuf>) -> io::Result<Self> {
        let mut entries = BTreeMap::new();
        for path in paths.iter().flat_map(|path| path.ancestors()).filter(|path| path.parent().is_some()) {
            let relative = path.strip_prefix("/").map_err(io::Error::other)?;
            entries.insert(relative, entry_of(relative, &path.metadata()?));
        }
        Ok(Self { root: "/".into(), entries: entries.into_values().flatten().collect(), left_out: Vec::new() })
    }

    fn walk(&mut self, directory: &Path, inherited: &Exclusions) -> io::Result<()> {
        let listing = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut listing = listing.map_err(unreadable(directory))?;
        listing.sort_by_cached_key(fs::DirEntry::file_name);
        let exclusions = inherited.within(directory)?;
        for found in listing.iter().filter(|found| found.file_name() != ".git") {
            let path = found.path();
            let is_directory = found.file_type().is_ok_and(|kind| kind.is_dir());
            if self.entries.len() >= MOST_ENTRIES_SEEN {
                break;
            } else if exclusions.excludes(&path, is_directory) || (is_directory && is_virtual_environment(&path)) {
                continue;
            }
            let relative = path.strip_prefix(&self.root).expect("the walk began at the root");
            match entry_of(relative, &found.metadata().map_err(unreadable(&path))?) {
                Some(link) if link.kind() == FileKind::Link => self.add_link(link, &path)?,
                Some(entry) => self.entries.push(entry),
                None => self.left_out.push(format!("{} is no file, directory or link", shown(relative))),
            }
            if is_directory {
                self.walk(&path, &exclusions)?;
            }
        }
        Ok(())
    }

    /// One that leads to a place in the tree is made relative, if it is not.
    fn add_link(&mut self, link: FileEntry, path: &Path) -> io::Result<()> {
        let written = fs::read_link(path).map_err(unreadable(path))?;
        let made_relative =
            || Some(relative_target(path_of(&link.path), path.canonicalize().ok()?.strip_prefix(&self.root).ok()?));
        let is_safe = |target: &PathBuf| link_stays_within(&link.path, target.as_os_str().as_bytes());
        match Some(written.clone()).filter(is_safe).or_else(made_relative) {
            Some(target) => self.entries.push(FileEntry { target: target.into_os_string().into_vec(), ..link }),
            None => {
                let (path, target) = (shown(path_of(&link.path)), shown(written));
                self.left_out.push(format!("{path} is a link to {target}, which is outside it"));
            }
        }
        Ok(())
    }

    /// The folders and files that weigh most. A folder stands for its part if that is most of it.
    fn largest(&self, weight: impl Fn(&FileEntry) -> u64, in_words: impl Fn(u64) -> String) -> String {
        let mut weights = BTreeMap::<&Path, u64>::new();
        for entry in &self.entries {
            for path in path_of(&entry.path).ancestors() {
                *weights.entry(path).or_default() += weight(entry);
            }
        }
        let is_top = |path: &Path| path.components().count() == 1;
        let mut top: Vec<_> =
            weights.iter().filter(|(path, _)| is_top(path)).map(|(path, sum)| (*sum, *path)).collect();
        top.sort_by_key(|(sum, _)| std::cmp::Reverse(*sum));
        let describe = |(mut sum, mut path): (u64, _)| {
            let whole = sum;
            for entry in self.entries.iter().filter(|entry| entry.kind() == FileKind::Directory) {
                let part = path_of(&entry.path);
                if part.parent() == Some(path) && weights[part] > whole / 10 * 9 {
                    (sum, path) = (weights[part], part);
                }
            }
            format!("{} ({})", shown(path), in_words(sum))
        };
        top.into_iter().take(LARGEST_SHOWN).map(describe).collect::<Vec<_>>().join(", ")
    }

    /// Says which limit it is over, and what takes most.
    pub fn excess(&self, limits: Limits) -> Option<String> {
        let (bytes, count) = (self.entries.iter().map(|entry| entry.size).sum::<u64>(), self.entries.len());
        if count as u64 > limits.entries {
            let is_at_top = |entry: &&FileEntry| !entry.path.contains(&b'/');
            let is_flat = self.entries.iter().filter(is_at_top).count() > count / 2;
            let largest =
                if is_flat { "the directory itself".into() } else { self.largest(|_| 1, |count| count.to_string()) };
            Some(format!("more than the limit of {} files and folders; most are in {largest}", limits.entries))
        } else if bytes > limits.bytes {
            let (size, limit) = (size_in_words(bytes), size_in_words(limits.bytes));
            let largest = self.largest(|entry| entry.size, size_in_words);
            Some(format!(
                "{size}, more than the limit of {limit} (spark.allot.snapshot.maxSize); the largest are {largest}"
            ))
        } else {
            None
        }
    }

    /// Reads every file.
    pub fn into_manifest(mut self) -> io::Result<Manifest> {
        let mut files: Vec<_> = self.entries.iter_mut().filter(|entry| entry.kind() == FileKind::File).collect();
        in_parallel(files.chunks_mut(FILES_PER_TURN), |turn| {
            turn.iter_mut().try_for_each(|entry| hash(&self.root, entry))
        })?;
        Manifest::new(self.entries)
    }
}

//! Reads files from an application's copy of its snapshot, for `allot cp`.
//!
//! It reads as the work's account, so whatever the work does to its links meanwhile, it gets nothing that it could not
//! read itself.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Take};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_proto::v1::relay_request::Message;
use allot_proto::v1::{FileEntry, FileKind, FilePiece, ReadFilesResponse};
use allot_snapshot::{
    Hashing, Manifest, blocking, entry_of, is_virtual_environment, modified, path_of, relative_target, shown,
};
use prost::Message as _;
use rustix::fs::OFlags;

use super::Answers;
use crate::disk::private_copy::PrivateCopy;
use crate::os::account::Account;

const BATCH_BYTES: usize = 256 << 10;
/// A file that was written this recently may be unfinished.
const FRESH: Duration = Duration::from_secs(5);

struct Reader {
    account: Account,
    /// The top of the copy, and what was asked for. Neither has a link in it.
    top: PathBuf,
    asked: PathBuf,
    /// What the snapshot had at each path.
    original: HashMap<PathBuf, FileEntry>,
    /// The next comes last.
    waiting: Vec<PathBuf>,
    open: Option<OpenFile>,
    /// Whether work runs in the copy.
    is_in_use: bool,
}

struct OpenFile {
    path: PathBuf,
    entry: FileEntry,
    content: Hashing<Take<File>>,
}

fn hash_of(mut file: &File, length: u64) -> io::Result<Vec<u8>> {
    file.rewind()?;
    let (hash, _) = Hashing::new(file.take(length)).finish()?;
    file.rewind().map(|()| hash)
}

impl OpenFile {
    /// A file may grow while it is read, as a log does. One that is written anew would arrive as a mixture.
    fn check_whole(self, top: &Path) -> io::Result<()> {
        let (sent, file) = self.content.finish().map(|(hash, content)| (hash, content.into_inner()))?;
        if file.metadata()?.modified()? == modified(&self.entry) || hash_of(&file, self.entry.size)? == sent {
            return Ok(());
        }
        let path = shown(self.path.strip_prefix(top).unwrap_or(&self.path));
        Err(io::Error::other(format!("{path} was rewritten while it was being copied; try again")))
    }
}

impl Reader {
    /// None if there is nothing at that path.
    fn new(copy: &PrivateCopy, path: &Path) -> io::Result<Option<Self>> {
        let gone = |_| {
            io::Error::other(
                "its worker has no copy for it: it did not start there, or the copy has been deleted for its age or for want of space",
            )
        };
        let top = copy.files().canonicalize().map_err(gone)?;
        let account = if rustix::process::geteuid().is_root() { Account::owning(&top)? } else { Account::default() };
        let asked = match account.act(|| top.join(path).canonicalize())? {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(io::Error::other(format!("cannot read {}: {error}", shown(path)))),
            Ok(asked) if asked.starts_with(&top) => asked,
            Ok(_) => return Err(io::Error::other(format!("{} leads out of its copy of the snapshot", shown(path)))),
        };
        let manifest = Manifest::decode(fs::read(copy.manifest())?)?;
        let describe = |entry: &FileEntry| (top.join(path_of(&entry.path)), entry.clone());
        let is_in_use = copy.lock_for_deletion().is_none();
        let original = manifest.entries().iter().map(describe).collect();
        Ok(Some(Self { account, top, waiting: vec![asked.clone()], asked, original, open: None, is_in_use }))
    }

    /// Opens a file, or lists a directory.
    fn begin(&mut self, path: &Path) -> io::Result<FilePiece> {
        let relative = path.strip_prefix(&self.asked).expect("it was found below that");
        let describe =
            |metadata| entry_of(relative, &metadata).ok_or(io::Error::other("it is no file, directory or link"));
        let mut entry = describe(path.symlink_metadata()?)?;
        let (original, mut unchanged) = (self.original.get(path), false);
        match entry.kind() {
            FileKind::Directory if *path != self.asked && is_virtual_environment(path) => {
                return Err(io::Error::other("it is a virtual environment"));
            }
            FileKind::Directory => {
                let listing = fs::read_dir(path)?.map(|found| Ok(found?.path())).collect::<io::Result<Vec<_>>>()?;
                self.waiting.extend(listing);
            }
            FileKind::Link => {
                // An absolute link to a place in the copy is made relative, so that it holds wherever the files go.
                let written = fs::read_link(path)?;
                let moved = written.strip_prefix(&self.asked).ok().map(|place| relative_target(relative, place));
                entry.target = moved.unwrap_or(written).into_os_string().into_vec();
                unchanged = original.is_some_and(|original| original.target == entry.target);
            }
            _ => {
                let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
                let file = File::options().read(true).custom_flags(flags).open(path)?;
                // It may have been replaced since, as checkpoints are.
                entry = describe(file.metadata()?)?;
                let looks = |entry: &FileEntry| (entry.size, entry.mode, entry.modified_unix_ns);
                if let Some(original) = original.filter(|original| looks(original) == looks(&entry)) {
                    unchanged = hash_of(&file, entry.size)? == original.sha256;
                }
                let content = Hashing::new(file.take(entry.size));
                self.open = Some(OpenFile { path: path.into(), entry: entry.clone(), content });
            }
        }
        let fresh = self.is_in_use && !unchanged && modified(&entry).elapsed().is_ok_and(|age| age < FRESH);
        Ok(FilePiece { entry: Some(entry), unchanged, fresh, data: Vec::new() })
    }

    /// Empty at the end.
    fn next_batch(&mut self) -> io::Result<ReadFilesResponse> {
        let (mut batch, mut bytes) = (ReadFilesResponse::default(), 0);
        while bytes < BATCH_BYTES {
            let mut piece = FilePiece::default();
            if let Some(mut file) = self.open.take() {
                if (&mut file.content).take(BATCH_BYTES as u64).read_to_end(&mut piece.data)? == 0 {
                    file.check_whole(&self.top)?;
                    continue;
                }
                self.open = Some(file);
            } else if let Some(path) = self.waiting.pop() {
                match self.begin(&path) {
                    Ok(first) => piece = first,
                    // The work has deleted it since it was listed.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    Err(error) => {
                        let problem = format!("{}: {error}", shown(path.strip_prefix(&self.top).unwrap_or(&path)));
                        if error.raw_os_error().is_some() || path == self.asked {
                            return Err(io::Error::other(format!("cannot read {problem}")));
                        }
                        bytes += problem.len();
                        batch.left_out.push(problem);
                        continue;
                    }
                }
            } else {
                break;
            }
            bytes += piece.encoded_len();
            batch.pieces.push(piece);
        }
        Ok(batch)
    }
}

pub(super) async fn serve(copy: PrivateCopy, path: Vec<u8>, answers: &Answers) -> io::Result<()> {
    let Some(mut reader) = blocking(move || Reader::new(&copy, path_of(&path))).await? else { return Ok(()) };
    loop {
        let batch;
        (batch, reader) = blocking(move || Ok((reader.account.clone().act(|| reader.next_batch())??, reader))).await?;
        if batch == ReadFilesResponse::default() {
            return Ok(());
        }
        answers.send(Message::Files(batch)).await?;
    }
}

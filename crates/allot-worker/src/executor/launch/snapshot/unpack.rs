//! Writes a snapshot's files from the cache into a private copy. Only reading the cache is done as the worker; whatever
//! is written is written as the work's account.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::Arc;

use allot_config::{LockFile, write_private};
use allot_proto::v1::{FileEntry, FileKind};
use allot_snapshot::{Store, blocking, in_parallel, modified, path_of, shown};

use crate::disk::private_copy::PrivateCopy;
use crate::os::account::Account;

/// Changing accounts costs as much as a small file, so it is done once for this many.
const FILES_PER_TURN: usize = 64;

fn write_entry(folder: &Path, entry: &FileEntry, content: Option<File>) -> io::Result<()> {
    let path = folder.join(path_of(&entry.path));
    let write = || match entry.kind() {
        FileKind::Directory => fs::create_dir(&path),
        FileKind::Link => symlink(path_of(&entry.target), &path),
        _ => {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            file.set_permissions(Permissions::from_mode(entry.mode))?;
            content.map(|mut content| io::copy(&mut content, &mut file)).transpose()?;
            file.set_modified(modified(entry))
        }
    };
    write().map_err(|error| io::Error::other(format!("{}: {error}", shown(path_of(&entry.path)))))
}

fn write_all(
    cache: &Store,
    entries: &[FileEntry],
    account: &Account,
    folder: &Path,
    is_wanted: impl Fn() -> bool + Sync,
) -> io::Result<()> {
    let (directories, files): (Vec<_>, Vec<_>) = entries.iter().partition(|it| it.kind() == FileKind::Directory);
    account.act(|| directories.iter().try_for_each(|entry| write_entry(folder, entry, None)))??;
    in_parallel(files.chunks(FILES_PER_TURN), |turn| {
        if !is_wanted() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let has_content = |entry: &FileEntry| entry.kind() == FileKind::File && entry.size > 0;
        let open = |entry: &&FileEntry| has_content(entry).then(|| File::open(cache.content(entry))).transpose();
        let contents = turn.iter().map(open).collect::<io::Result<Vec<_>>>()?;
        account.act(|| turn.iter().zip(contents).try_for_each(|(entry, it)| write_entry(folder, entry, it)))?
    })
}

/// Writes anew the files that a power cut has left with their time but without all their content.
fn repair(cache: &Store, entries: &[FileEntry], account: &Account, folder: &Path) -> io::Result<()> {
    for entry in entries.iter().filter(|entry| entry.kind() == FileKind::File) {
        let path = folder.join(path_of(&entry.path));
        let is_cut_short =
            |found: fs::Metadata| found.size() < entry.size && found.modified().ok() == Some(modified(entry));
        if account.act(|| path.symlink_metadata().is_ok_and(is_cut_short))? {
            let content = File::open(cache.content(entry))?;
            account.act(|| fs::remove_file(&path).and_then(|()| write_entry(folder, entry, Some(content))))??;
        }
    }
    Ok(())
}

/// The copy appears whole or not at all. If this is dropped, the threads stop soon.
pub(super) async fn run(
    cache: Store,
    id: &str,
    account: &Account,
    copy: &PrivateCopy,
    lock: LockFile,
) -> io::Result<()> {
    let (id, account, copy) = (id.to_owned(), account.clone(), copy.clone());
    let awaited = Arc::new(());
    let caller = Arc::downgrade(&awaited);
    blocking(move || {
        let (_lock, manifest, draft) = (lock, cache.manifest(&id)?, copy.draft());
        write_private(&copy.manifest(), manifest.encoded())?;
        if copy.files().exists() {
            repair(&cache, manifest.entries(), &account, &copy.files())?;
        } else {
            let _ = fs::remove_dir_all(&draft);
            DirBuilder::new().mode(0o700).create(&draft)?;
            account.give(File::open(&draft)?)?;
            let written = write_all(&cache, manifest.entries(), &account, &draft, || caller.strong_count() > 0);
            written
                .and_then(|()| fs::rename(&draft, copy.files()))
                .inspect_err(|_| drop(fs::remove_dir_all(&draft)))?;
        }
        copy.note_whole()
    })
    .await
}

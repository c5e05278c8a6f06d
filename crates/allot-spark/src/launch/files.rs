//! What a Spark process leaves on its worker that must not stay: secrets and shuffle files.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

pub(super) const OPTIONS: &str = "spark-options";
pub(super) const PROPERTIES: &str = "spark-properties";
pub(super) const TOKEN: &str = "spark-token";
/// A link under this name makes any of our programs act as the client.
pub(super) const CLIENT: &str = "allot";
const SCRATCH: &str = "spark-scratch";
/// The folders in which it has scratch folders, each ended by a NUL. It is written first and removed last.
const ROOTS: &str = "spark-local-dirs";
/// The same for its scratch folders within those of its shuffle service.
const BORROWED: &str = "spark-borrowed-dirs";
/// In each scratch folder of a shuffle service, for as long as that lasts.
const LENT: &str = "in-use";
const MOST_LIST_BYTES: u64 = 1 << 20;

pub(super) fn write_private(path: PathBuf, content: &str) -> io::Result<PathBuf> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?.write_all(content.as_bytes())?;
    Ok(path)
}

fn scratch_in(root: &Path, key: &str) -> PathBuf {
    root.join(format!("allot-{key}"))
}

/// Makes a folder for shuffle files under each root that can have one, and returns them as Spark wants them.
pub(super) fn make_scratch(folder: &Path, roots: &[PathBuf], key: &str) -> io::Result<OsString> {
    write_list(&folder.join(ROOTS), roots)?;
    if roots.is_empty() {
        fs::create_dir_all(folder.join(SCRATCH))?;
        return Ok(format!("../{SCRATCH}").into());
    }
    let (mut made, mut failure) = (Vec::new(), None);
    for root in roots {
        match fs::create_dir_all(root).and_then(|()| DirBuilder::new().mode(0o700).create(scratch_in(root, key))) {
            Ok(()) => made.push(scratch_in(root, key)),
            Err(error) => {
                failure =
                    Some(io::Error::other(format!("{} (SPARK_LOCAL_DIRS or spark.local.dir): {error}", root.display())))
            }
        }
    }
    failure.filter(|_| made.is_empty()).map_or_else(|| std::env::join_paths(made).map_err(io::Error::other), Err)
}

pub(super) fn lend_scratch(folders: &[PathBuf]) -> io::Result<()> {
    folders.iter().try_for_each(|folder| fs::create_dir_all(folder.join(LENT)))
}

/// Makes an executor's scratch folders, two levels within those of its shuffle service. `own` is the executor's folder.
pub(super) fn borrow_scratch(own: &Path, folders: &[PathBuf]) -> io::Result<()> {
    write_list(&own.join(BORROWED), folders)?;
    folders.iter().try_for_each(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))
}

/// Removes all but the shuffle files, which are two folders down.
fn prune(folder: &Path, depth: u32) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (name, is_folder) = (entry.file_name(), entry.file_type().is_ok_and(|it| it.is_dir()));
        let begins = |start: &str| name.as_bytes().starts_with(start.as_bytes());
        if is_folder && (depth == 1 || (depth == 0 && begins("blockmgr-"))) {
            prune(&entry.path(), depth + 1);
        } else if is_folder {
            let _ = fs::remove_dir_all(entry.path());
        } else if !begins("shuffle_") {
            let _ = fs::remove_file(entry.path());
        }
    }
    // Only if it is empty.
    let _ = fs::remove_dir(folder);
}

fn write_list(path: &Path, folders: &[PathBuf]) -> io::Result<()> {
    fs::write(path, folders.iter().flat_map(|it| [it.as_os_str().as_bytes(), b"\0"]).collect::<Vec<_>>().concat())
}

/// The process may have put anything in its place.
fn read_list(path: &Path) -> io::Result<Vec<PathBuf>> {
    let (flags, mut bytes) = ((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32, Vec::new());
    File::options().read(true).custom_flags(flags).open(path)?.take(MOST_LIST_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes.split(|byte| *byte == 0).filter(|it| !it.is_empty()).map(|it| OsStr::from_bytes(it).into()).collect())
}

/// Whether [`clean_up`] has anything to do in this executor's folder.
pub fn has_leftovers(folder: &Path) -> bool {
    folder.join(ROOTS).symlink_metadata().is_ok()
}

/// Removes the secrets and the scratch files of an executor that has no process left. That may take a while.
pub fn clean_up(folder: &Path, key: &str) {
    let Ok(roots) = read_list(&folder.join(ROOTS)) else { return };
    for borrowed in read_list(&folder.join(BORROWED)).unwrap_or_default() {
        // If the service has gone first, the executor may have made its folders again.
        match borrowed.ancestors().nth(2).filter(|lent| !lent.join(LENT).exists()) {
            Some(orphaned) => drop(fs::remove_dir_all(orphaned)),
            None => prune(&borrowed, 0),
        }
    }
    for name in [OPTIONS, PROPERTIES, TOKEN, CLIENT].iter() {
        let _ = fs::remove_file(folder.join(name));
    }
    let scratch = roots.iter().map(|root| scratch_in(root, key));
    for it in scratch.chain([folder.join(SCRATCH)]) {
        let _ = fs::remove_dir_all(it);
    }
    let _ = fs::remove_file(folder.join(ROOTS));
}

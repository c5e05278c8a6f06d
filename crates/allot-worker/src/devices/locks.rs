//! Host-wide claims on devices, so that two workers on one host never offer the same one.
//!
//! Each name of a device has a file, which says whose it is. The worker, its executors and their processes all hold
//! a *shared* `flock` on it, so the claim lasts until the last of them is gone. A claimant tries for an exclusive
//! lock: success means that nobody is left, and failure that the worker named in the file has the device, which may
//! be the claimant itself before a restart. Changing a lock's kind is not atomic, so claimants take turns under
//! one guard lock. All of them also hold a [`FolderLock`], in case the files are deleted.

mod folder_lock;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use allot_config::LockFile;
use allot_core::{Address, Device, Inventory, ResourceName};
use allot_devices::AMD_GPU;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use self::folder_lock::FolderLock;
use crate::disk::executor_dir::file_name;
use crate::disk::work_dir::WorkDir;

const MAX_RECORD_BYTES: u64 = 8192;
const USUAL_DIR: &str = "/run/lock/allot";
const FALLBACK_DIR: &str = "/tmp/allot-locks";

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Holder {
    worker: String,
    work_dir: String,
    pid: u32,
    uid: u32,
    /// As in [`Name`].
    #[serde(default)]
    is_alias: bool,
}

impl Holder {
    fn describe(&self) -> String {
        let Self { worker, work_dir, pid, uid, .. } = self;
        format!("held by worker {worker} (pid {pid}, uid {uid}, in {work_dir}) or by its work")
            .replace(char::is_control, "?")
    }
}

/// One name under which a device is claimed.
#[derive(Debug)]
struct Name {
    file: String,
    /// Whether it is only the address of a device that has a lasting name. Two such claims do not conflict, since each
    /// container numbers its cards from 0.
    is_alias: bool,
}

impl Name {
    fn all_of(resource: &ResourceName, device: &Device) -> Vec<Self> {
        let address = device.current_address();
        let lasting = device.lasting_name().filter(|name| name != address.as_str());
        // An AMD card is a `gpu` too, for as long as NVIDIA's driver is not loaded.
        let family = if resource.as_str() == AMD_GPU { "gpu" } else { resource.as_str() };
        let by_address = Self { file: file_name(&[resource.as_str(), address.as_str()]), is_alias: lasting.is_some() };
        let by_lasting_name = lasting.map(|name| Self { file: file_name(&[family, &name]), is_alias: false });
        by_lasting_name.into_iter().chain([by_address]).collect()
    }

    /// What is locked on the folders.
    fn key(&self) -> String {
        if self.is_alias { self.alias_key() } else { self.file.clone() }
    }

    fn alias_key(&self) -> String {
        format!("{}/alias", self.file)
    }

    /// Locks before it looks, so that of two who come at once at least one sees the other. Returns whether it is free.
    fn lock_on(&self, folders: &[FolderLock]) -> bool {
        folders.iter().all(|folder| {
            folder.lock(&self.key());
            !folder.is_locked_by_another(&self.file)
                && (self.is_alias || !folder.is_locked_by_another(&self.alias_key()))
        })
    }

    fn conflicts_with(&self, holder: &Holder, worker: &str) -> bool {
        holder.worker != worker && !(self.is_alias && holder.is_alias)
    }
}

/// The rule depends on nothing that differs between accounts.
pub(crate) fn default_dir() -> PathBuf {
    let is_open_to_all = |path| fs::metadata(path).is_ok_and(|dir| dir.mode() & 0o002 != 0);
    if is_open_to_all("/run/lock") || is_open_to_all(USUAL_DIR) { USUAL_DIR } else { FALLBACK_DIR }.into()
}

/// Deleting the usual folder can send the next worker to the other, where it must still meet those that came before.
fn lock_folders_of(dir: &Path, worker: &str) -> io::Result<Vec<FolderLock>> {
    let mut folders = FolderLock::open_all(dir, worker)?;
    if Path::new(FALLBACK_DIR).canonicalize().is_ok_and(|fallback| fallback == dir) {
        folders.extend(FolderLock::open_all(Path::new(USUAL_DIR), worker).into_iter().flatten());
    }
    Ok(folders)
}

/// Opens a file in a folder that other accounts can write to as well, and so might have planted a link in.
fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32);
    let file = match options.clone().create_new(true).open(path) {
        Ok(file) => file.set_permissions(Permissions::from_mode(0o666)).map(|()| file),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => options.open(path),
        Err(error) => Err(error),
    }?;
    match file.metadata()? {
        found if found.is_file() && found.nlink() == 1 => Ok(file),
        _ => Err(io::Error::other(format!("{} is not a plain file", path.display()))),
    }
}

fn holder(file: &File) -> Option<Holder> {
    serde_json::from_reader(io::BufReader::new(file.take(MAX_RECORD_BYTES))).ok()
}

/// Joins the worker's claims on these devices, for an executor. The claims last for as long as what is returned is open.
/// Fails if the worker has died and another has taken a device since.
pub(crate) fn join<'a>(
    dir: &Path,
    worker: &str,
    devices: impl Iterator<Item = (&'a ResourceName, &'a Device)>,
) -> io::Result<Vec<File>> {
    let names: Vec<_> = devices.flat_map(|(resource, device)| Name::all_of(resource, device)).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let (folders, mut files) = (lock_folders_of(dir, worker)?, Vec::new());
    let taken = || io::Error::other("another worker has taken one");
    for name in names {
        if !name.lock_on(&folders) {
            return Err(taken());
        }
        let file =
            match File::options().read(true).custom_flags(OFlags::NOFOLLOW.bits() as i32).open(dir.join(&name.file)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file?,
            };
        file.lock_shared()?;
        if !name.is_alias && holder(&file).is_some_and(|holder| name.conflicts_with(&holder, worker)) {
            return Err(taken());
        }
        files.push(file);
    }
    Ok(files.into_iter().chain(folders.into_iter().map(FolderLock::into_folder)).collect())
}

#[derive(Debug)]
struct Claim {
    keys: Vec<String>,
    _files: Vec<File>,
}

/// One worker's claims.
#[derive(Debug)]
pub(crate) struct DeviceLocks {
    dir: PathBuf,
    folders: Vec<FolderLock>,
    /// What is locked on them.
    keys: BTreeSet<String>,
    guard: Option<LockFile>,
    us: Holder,
    held: BTreeMap<(ResourceName, Address), Claim>,
}

impl DeviceLocks {
    pub(crate) fn new(dir: &Path, work_dir: &WorkDir) -> io::Result<Self> {
        let us = Holder {
            worker: work_dir.id.to_string(),
            work_dir: work_dir.path.to_string_lossy().into(),
            pid: std::process::id(),
            uid: rustix::process::geteuid().as_raw(),
            is_alias: false,
        };
        let (folders, keys, held) = Default::default();
        let mut locks = Self { dir: dir.into(), folders, keys, guard: None, us, held };
        locks.open_folder().map(|()| locks)
    }

    /// Makes the folder if need be, and moves the locks to it if it is a new one.
    fn open_folder(&mut self) -> io::Result<()> {
        if !self.dir.exists() {
            fs::create_dir_all(&self.dir)?;
            // This fails if another account's worker made the folder in the same instant, and then it is done anyway.
            let _ = fs::set_permissions(&self.dir, Permissions::from_mode(0o1777));
        }
        // Whatever link leads to it, all workers must lock the same parent.
        self.dir = self.dir.canonicalize()?;
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        let opened = self.folders.first().and_then(|it| it.folder().metadata().ok()).map(identity);
        if opened != Some(identity(fs::metadata(&self.dir)?)) {
            let folders = lock_folders_of(&self.dir, &self.us.worker)?;
            for folder in &folders {
                for key in &self.keys {
                    folder.lock(key);
                }
            }
            // `systemd-tmpfiles` does not clean a folder that is locked in this way.
            let _ = folders.first().map(|own| own.folder().try_lock_shared());
            self.folders = folders;
        }
        Ok(())
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Waits for its turn to claim, which lasts until [`Self::settle`].
    pub(crate) fn begin(&mut self) -> io::Result<()> {
        self.open_folder()?;
        self.guard = Some(LockFile::lock(open(&self.dir.join("guard"))?)?);
        Ok(())
    }

    /// Fails with who holds it.
    fn lock_folders(&mut self, name: &Name) -> Result<(), String> {
        if !self.keys.insert(name.key()) || name.lock_on(&self.folders) {
            return Ok(());
        }
        self.unlock_folders(&name.key());
        let named = open(&self.dir.join(&name.file)).ok().and_then(|file| holder(&file));
        Err(match named.filter(|holder| holder.worker != self.us.worker) {
            Some(holder) => holder.describe(),
            None => "held by another worker or by its work, whose lock file has been deleted".into(),
        })
    }

    fn unlock_folders(&mut self, key: &str) {
        self.keys.remove(key);
        for folder in &self.folders {
            folder.unlock(key);
        }
    }

    /// The inner error says who holds it.
    fn lock_file(&self, name: &Name) -> io::Result<Result<File, String>> {
        let path = self.dir.join(&name.file);
        let file = open(&path)?;
        let is_ours = match (file.try_lock(), holder(&file)) {
            (Ok(()), _) => true,
            (Err(TryLockError::Error(error)), _) => return Err(error),
            (Err(_), Some(holder)) if name.conflicts_with(&holder, &self.us.worker) => {
                return Ok(Err(holder.describe()));
            }
            (Err(_), Some(holder)) => holder.worker == self.us.worker,
            (Err(_), None) => return Ok(Err(format!("held by whatever has locked {}", path.display()))),
        };
        if is_ours {
            // Padded and overwritten, never truncated: one of our own executors may be reading it.
            let record = serde_json::to_string(&Holder { is_alias: name.is_alias, ..self.us.clone() })?;
            let length = file.metadata()?.len().min(MAX_RECORD_BYTES) as usize;
            file.write_all_at(&[record.as_bytes(), &vec![b' '; length.saturating_sub(record.len())]].concat(), 0)?;
        }
        file.lock_shared().map(|()| Ok(file))
    }

    /// Claims every name of the device, or none. The inner error says who holds it.
    pub(crate) fn claim(&mut self, resource: &ResourceName, device: &Device) -> io::Result<Result<(), String>> {
        let (names, mut files) = (Name::all_of(resource, device), Vec::new());
        if let Err(holder) = names.iter().try_for_each(|name| self.lock_folders(name)) {
            return Ok(Err(holder));
        }
        for name in &names {
            match self.lock_file(name)? {
                Ok(file) => files.push(file),
                Err(holder) => return Ok(Err(holder)),
            }
        }
        let claim = Claim { keys: names.iter().map(Name::key).collect(), _files: files };
        self.held.insert((resource.clone(), device.address.clone()), claim);
        Ok(Ok(()))
    }

    /// Keeps the claims on what is offered, and lets the next claimant have its turn.
    pub(crate) fn settle(&mut self, offered: &Inventory) {
        let devices = offered.devices().map(|(name, device)| (name.clone(), device.address.clone()));
        self.held = devices.filter_map(|device| self.held.remove_entry(&device)).collect();
        let needed: BTreeSet<_> = self.held.values().flat_map(|claim| claim.keys.clone()).collect();
        for key in &(&self.keys - &needed) {
            self.unlock_folders(key);
        }
        self.guard = None;
    }
}

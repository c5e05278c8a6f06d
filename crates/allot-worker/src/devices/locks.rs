//! Host-wide claims on devices, so that two workers on one host never offer the same one.
//!
//! Each name of a device has a file, which says whose it is. The worker, its executors and their processes all hold
//! a *shared* `flock` on it, so the claim lasts until the last of them is gone. A claimant tries for an exclusive
//! lock: success means that nobody is left, and failure that the worker named in the file has the device, which may
//! be the claimant itself before a restart. Changing a lock's kind is not atomic, so claimants take turns under
//! one guard lock.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use allot_core::{Address, Device, Inventory, ResourceName};
use allot_devices::AMD_GPU;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::disk::executor_dir::file_name;
use crate::disk::work_dir::WorkDir;

const MAX_RECORD_BYTES: u64 = 8192;

#[derive(Debug, Serialize, Deserialize)]
struct Holder {
    worker: String,
    work_dir: String,
    pid: u32,
    uid: u32,
}

/// The rule depends on nothing that differs between accounts.
pub(crate) fn default_dir() -> PathBuf {
    let is_open_to_all = |path| fs::metadata(path).is_ok_and(|dir| dir.mode() & 0o002 != 0);
    if is_open_to_all("/run/lock") || is_open_to_all("/run/lock/allot") {
        "/run/lock/allot"
    } else {
        "/tmp/allot-locks"
    }
    .into()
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

/// Joins the worker's claim, for an executor. Fails if the worker has died and another has taken the device since.
pub(crate) fn join(path: &Path, worker: &str) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(OFlags::NOFOLLOW.bits() as i32).open(path)?;
    file.lock_shared()?;
    match holder(&file) {
        Some(holder) if holder.worker == worker => Ok(file),
        _ => Err(io::Error::other("another worker has taken it")),
    }
}

/// One worker's claims.
#[derive(Debug)]
pub(crate) struct DeviceLocks {
    dir: PathBuf,
    /// `systemd-tmpfiles` does not clean a folder that is locked.
    _dir_lock: File,
    guard: Option<File>,
    us: Holder,
    held: BTreeMap<(ResourceName, Address), Vec<(PathBuf, File)>>,
}

impl DeviceLocks {
    pub(crate) fn new(dir: &Path, work_dir: &WorkDir) -> io::Result<Self> {
        if !dir.exists() {
            fs::create_dir_all(dir)?;
            // This fails if another account's worker made the folder in the same instant, and then it is done anyway.
            let _ = fs::set_permissions(dir, Permissions::from_mode(0o1777));
        }
        let dir_lock = File::open(dir)?;
        let _ = dir_lock.try_lock_shared();
        let us = Holder {
            worker: work_dir.id.to_string(),
            work_dir: work_dir.path.to_string_lossy().into(),
            pid: std::process::id(),
            uid: rustix::process::geteuid().as_raw(),
        };
        Ok(Self { dir: dir.into(), _dir_lock: dir_lock, guard: None, us, held: BTreeMap::new() })
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Waits for its turn to claim, which lasts until [`Self::settle`].
    pub(crate) fn begin(&mut self) -> io::Result<()> {
        let guard = open(&self.dir.join("guard"))?;
        guard.lock().map(|()| self.guard = Some(guard))
    }

    /// Claims every name of the device, or none. The inner error says who holds it.
    pub(crate) fn claim(&mut self, resource: &ResourceName, device: &Device) -> io::Result<Result<(), String>> {
        let mut files = Vec::new();
        for identity in device.identities() {
            // An AMD card is a `gpu` too, for as long as NVIDIA's driver is not loaded.
            let is_gpu = resource.as_str() == AMD_GPU && identity != device.address.as_str();
            let path = self.dir.join(file_name(&[if is_gpu { "gpu" } else { resource.as_str() }, &identity]));
            let file = open(&path)?;
            match (file.try_lock(), holder(&file)) {
                (Ok(()), _) => {}
                (Err(TryLockError::Error(error)), _) => return Err(error),
                (Err(_), Some(holder)) if holder.worker == self.us.worker => {}
                (Err(_), None) => {
                    return Ok(Err(format!("held by whatever has locked {}", path.display())));
                }
                (Err(_), Some(Holder { worker, work_dir, pid, uid })) => {
                    let who = format!("held by worker {worker} (pid {pid}, uid {uid}, in {work_dir}) or by its work");
                    return Ok(Err(who.replace(char::is_control, "?")));
                }
            }
            // Padded and overwritten, never truncated: one of our own executors may be reading it.
            let record = serde_json::to_string(&self.us)?;
            let length = file.metadata()?.len().min(MAX_RECORD_BYTES) as usize;
            file.write_all_at(&[record.as_bytes(), &vec![b' '; length.saturating_sub(record.len())]].concat(), 0)?;
            file.lock_shared()?;
            files.push((path, file));
        }
        self.held.insert((resource.clone(), device.address.clone()), files);
        Ok(Ok(()))
    }

    /// Keeps the claims on what is offered, and lets the next claimant have its turn.
    pub(crate) fn settle(&mut self, offered: &Inventory) {
        let keys = offered.devices().map(|(name, device)| (name.clone(), device.address.clone()));
        self.held = keys.filter_map(|key| self.held.remove_entry(&key)).collect();
        self.guard = None;
    }

    /// The files that an executor on each device must join.
    pub(crate) fn paths(&self) -> BTreeMap<(ResourceName, Address), Vec<Vec<u8>>> {
        let bytes =
            |files: &[(PathBuf, File)]| files.iter().map(|(path, _)| path.as_os_str().as_bytes().into()).collect();
        self.held.iter().map(|(device, files)| (device.clone(), bytes(files))).collect()
    }
}

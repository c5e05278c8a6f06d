//! What a starting worker finds of the executors that earlier workers left in its work directory.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use allot_core::{Address, Device, Exit, Grant, Inventory, Resource, ResourceName};
use allot_proto::executor::v1::Spec;
use allot_proto::v1::ExecutorName;

use crate::device_locks::DeviceLocks;
use crate::executors::Kind;
use crate::folder::{self, Folder};
use crate::journal::History;
use crate::work_dir::LIVE;
use crate::{machine, orphans};

/// An executor that runs, or whose end the master has yet to hear of.
pub(crate) struct Survivor {
    pub(crate) name: ExecutorName,
    /// What it began with, and so has the locks of.
    first_grant: Grant,
    pub(crate) grant: Grant,
    pub(crate) kind: Kind,
    /// Set if it has ended. The master may know that already, and may have given its devices to the next.
    pub(crate) result: Option<Exit>,
    /// The device locks that it still holds.
    lock_paths: Vec<Vec<u8>>,
}

impl Survivor {
    pub(crate) fn holds(&self, name: &ResourceName, address: &Address) -> bool {
        self.first_grant.devices().any(|held| (held.0, held.1) == (name, address))
    }

    fn new(spec: Spec, is_alive: bool, history: &History) -> Option<Self> {
        let result = history.result(&machine::boot_id());
        Some(Self {
            name: spec.name?,
            grant: history.kept.clone().or(spec.grant.clone())?.try_into().ok()?,
            first_grant: spec.grant?.try_into().ok()?,
            kind: Kind::of(spec.command.as_ref()),
            lock_paths: if is_alive && result.is_none() { spec.lock_paths } else { Vec::new() },
            result,
        })
    }
}

/// Also clears away the folders that describe no executor.
pub(crate) fn survivors(work_dir: &Path) -> io::Result<Vec<Survivor>> {
    let mut survivors = Vec::new();
    for entry in std::fs::read_dir(work_dir.join(LIVE))? {
        let folder = Folder::new(work_dir, entry?.file_name().to_string_lossy().into());
        if !folder.live.is_dir() {
            continue;
        }
        let is_alive = orphans::is_locked(&folder);
        let history = History::read(&folder.live)?;
        match folder::read_spec(&folder.live).ok().and_then(|spec| Survivor::new(spec, is_alive, &history)) {
            Some(survivor) if is_alive || history.boot.is_some() => survivors.push(survivor),
            None if is_alive => {
                let path = folder.live.display();
                return Err(io::Error::other(format!("the executor in {path} runs, but its record is damaged")));
            }
            // The worker died while putting it away.
            None if folder.has_output() => folder.retire()?,
            // It never ran. The master will ask for it again.
            _ => std::fs::remove_dir_all(&folder.live)?,
        }
    }
    Ok(survivors)
}

/// Takes out each device that a survivor holds under another address. The ledgers go by address, and would take it
/// for free.
pub(crate) fn withhold_renamed(inventory: &mut Inventory, survivors: &[Survivor], locks: &DeviceLocks) {
    for (name, resource) in &mut inventory.resources {
        let Resource::Devices(devices) = resource else { continue };
        devices.retain(|Device { address, .. }| {
            let holds_lock = |survivor: &&Survivor| {
                locks.paths(name, address).any(|path| survivor.lock_paths.iter().any(|it| it == path.as_os_str().as_bytes()))
            };
            let holder = survivors.iter().filter(holds_lock).find(|survivor| !survivor.holds(name, address));
            if let Some(Survivor { name: executor, .. }) = holder {
                let app = &executor.app_id;
                tracing::warn!("not offering {name} {address}: {app} holds it under its earlier address; restart this worker after that");
            }
            holder.is_none()
        });
    }
}

//! Tells a work directory from a copy of it, and its machine from another.
//!
//! The master takes a worker that comes back without its work as proof that the work is gone, so a copy must never
//! register under the original's id. No one sign shows every copy, and nearly each can change on a real machine:
//!
//! | Sign | Differs for | Also changes with |
//! |---|---|---|
//! | Firmware's UUID | Any other machine, but only root can read it | A new mainboard |
//! | Inode and birth time | `cp -a` and `rsync`, but not a disk image | A reboot, on file systems that make up inodes |
//! | Host name | Most other machines | A rename, a recreated container |
//! | Machine id | Other machines, unless the image has it | A recreated container, each boot of a diskless node |
//! | Network cards | Any other machine, unless seen from a container | A replaced card |
//! | Lock folder | Workers that share no devices | A changed setting |
//!
//! So the first is enough by itself, the second is within one boot, and otherwise it takes two.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::os::machine;

/// Where a work directory was last used. A sign that could not be read is empty, and then differs from nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Fingerprint {
    boot_id: String,
    firmware_uuid: String,
    machine_id: String,
    network_cards: BTreeSet<String>,
    /// The name that the worker registers with, and the kernel's.
    host: String,
    node_name: String,
    lock_dir: String,
    /// Of a file in the directory that is never written again.
    inode: u64,
    born_unix_nanos: Option<u64>,
}

fn differs(then: &str, now: &str) -> bool {
    !then.is_empty() && !now.is_empty() && then != now
}

impl Fingerprint {
    pub(super) fn take(unchanging_file: &Path, host: &str, lock_dir: &Path) -> io::Result<Self> {
        let file = fs::metadata(unchanging_file)?;
        let born = file.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Ok(Self {
            boot_id: machine::boot_id(),
            firmware_uuid: machine::firmware_uuid(),
            machine_id: machine::machine_id(),
            network_cards: machine::network_card_addresses(),
            host: host.into(),
            node_name: machine::host_name(),
            lock_dir: std::path::absolute(lock_dir)?.to_string_lossy().into(),
            inode: file.ino(),
            born_unix_nanos: born.map(|since| since.as_nanos() as u64),
        })
    }

    /// The signs that this is not the directory or the machine of `then`, if they are enough.
    pub(super) fn signs_of_copy(&self, then: &Self) -> Option<String> {
        let is_same_boot = self.boot_id == then.boot_id;
        let is_same_firmware = !self.firmware_uuid.is_empty() && self.firmware_uuid == then.firmware_uuid;
        let is_other_firmware = differs(&then.firmware_uuid, &self.firmware_uuid);
        let is_other_file = self.inode != then.inode
            || self.born_unix_nanos.zip(then.born_unix_nanos).is_some_and(|(now, then)| now != then);
        let knows_cards = !self.network_cards.is_empty() && !then.network_cards.is_empty();

        let mut signs = Vec::new();
        if is_other_firmware {
            signs.push("the firmware has another UUID".to_owned());
        }
        if is_other_file {
            signs.push("its files are copies".into());
        }
        if self.host != then.host {
            signs.push(format!("the host was {}", then.host));
        } else if self.node_name != then.node_name {
            signs.push(format!("the host was {}", then.node_name));
        }
        if !is_same_boot && !is_same_firmware && differs(&then.machine_id, &self.machine_id) {
            signs.push("/etc/machine-id differs".into());
        }
        if !is_same_boot && knows_cards && self.network_cards.is_disjoint(&then.network_cards) {
            signs.push("every network card differs".into());
        }
        if self.lock_dir != then.lock_dir {
            signs.push(format!("spark.allot.worker.lockDir was {}", then.lock_dir));
        }
        (is_other_firmware || (is_other_file && is_same_boot) || signs.len() >= 2).then(|| signs.join(", "))
    }
}

/// The same for a directory that has no fingerprint yet. Its lock file was written whenever it last heard a master.
pub(super) fn signs_of_copy_in_lock(lock: &Metadata, is_other_host: bool) -> Option<String> {
    let last_used = lock.modified().ok()?;
    let booted = SystemTime::now().checked_sub(Duration::from_nanos(machine::nanoseconds_since_boot()))?;
    // A copy keeps the time of the last write, but is born later.
    if lock.created().is_ok_and(|born| born > last_used) {
        Some("its files were copied after it was last used".into())
    } else if is_other_host && last_used < booted {
        Some("its id has another host's name, and it was last used before this machine started".into())
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn original() -> Fingerprint {
        Fingerprint {
            boot_id: "boot".into(),
            firmware_uuid: "board".into(),
            machine_id: "machine".into(),
            network_cards: ["aa".into()].into(),
            host: "node1".into(),
            node_name: "node1".into(),
            lock_dir: "/run/lock/allot".into(),
            inode: 7,
            born_unix_nanos: Some(1),
        }
    }

    /// Whether the directory is refused after these changes.
    fn is_refused(changes: &str) -> bool {
        let (mut then, mut now) = (original(), original());
        for change in changes.split(' ') {
            match change {
                "boot" => now.boot_id = "other".into(),
                "firmware" => now.firmware_uuid = "other".into(),
                "not-root" => (then.firmware_uuid, now.firmware_uuid) = Default::default(),
                "machine-id" => now.machine_id = "other".into(),
                "cards" => now.network_cards = ["bb".into()].into(),
                "host" => (now.host, now.node_name) = ("node2".into(), "node2".into()),
                "node-name" => now.node_name = "node2".into(),
                "locks" => now.lock_dir = "/other".into(),
                "inode" => now.inode = 8,
                "birth" => now.born_unix_nanos = Some(2),
                _ => panic!("unknown change {change}"),
            }
        }
        now.signs_of_copy(&then).is_some()
    }

    #[test]
    fn what_happens_to_one_machine_is_accepted() {
        for (case, changes) in [
            ("a reboot", "boot"),
            ("a rename", "host"),
            ("a rename with a reboot", "boot host"),
            ("a recreated container", "not-root host machine-id cards"),
            ("a root container recreated after a reboot", "boot host machine-id"),
            ("a replaced network card", "not-root boot cards"),
            ("a changed lock folder", "locks"),
            ("a file system that makes up inodes", "boot inode"),
        ] {
            assert!(!is_refused(changes), "{case}");
        }
    }

    #[test]
    fn a_copy_is_refused() {
        for (case, changes) in [
            ("a disk image with the same names", "boot firmware cards"),
            ("a disk image, seen from a container", "boot firmware"),
            ("a disk image under an ordinary account", "not-root boot cards host"),
            ("a disk image with the host in its settings", "not-root boot cards node-name"),
            ("a disk image on boards that share a UUID", "boot cards host"),
            ("cp -a to another host", "not-root boot birth host"),
            ("a copied volume on the same machine", "inode"),
            ("a shared folder on another host", "not-root boot machine-id host"),
            ("another pretend host on the same machine", "host locks"),
        ] {
            assert!(is_refused(changes), "{case}");
        }
    }
}

//! The faults that keep devices out of use, kept in a file so that a restart forgives none.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use allot_core::{Device, ResourceName};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::listing::{attributes_from_json, attributes_json};

/// After this long, a fault whose device is no longer checked is dropped.
const KEPT_SECONDS: u64 = 30 * 86_400;

/// What reported a fault. Only the same source can end it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultSource {
    /// The driver's.
    Driver,
    /// That of the health script for this resource.
    Script(String),
}

#[derive(Debug, Serialize, Deserialize)]
struct Fault {
    from: FaultSource,
    address: String,
    attributes: BTreeMap<String, Value>,
    /// The first, which is the likeliest to be the cause.
    reason: String,
    unix_seconds: u64,
    /// The latest, if that is another.
    #[serde(skip)]
    sequel: Option<String>,
    #[serde(skip)]
    clean_checks: u32,
}

impl Fault {
    fn device(&self) -> Option<Device> {
        Some(Device { address: self.address.parse().ok()?, attributes: attributes_from_json(self.attributes.clone()) })
    }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// A driver's fault is the card's, however that is divided later.
fn key(from: &FaultSource, device: &Device) -> (FaultSource, String) {
    (from.clone(), if *from == FaultSource::Driver { device.card_identity() } else { device.identity() })
}

/// One worker's faults.
#[derive(Debug)]
pub struct Faults {
    path: PathBuf,
    clean_checks: u32,
    open: BTreeMap<(FaultSource, String), Fault>,
}

impl Faults {
    /// Reads the file, if there is one. Faults from what `is_checked` denies are dropped, since nothing could end them.
    pub fn open(path: &Path, clean_checks: u32, is_checked: impl Fn(&FaultSource) -> bool) -> io::Result<Self> {
        let damaged = |error| {
            io::Error::other(format!("{} is damaged ({error}); without it, no fault is remembered", path.display()))
        };
        let stored: Vec<Fault> = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => serde_json::from_slice(&bytes?).map_err(damaged)?,
        };
        let live = stored.into_iter().filter(|fault| is_checked(&fault.from));
        let open = live.filter_map(|fault| Some((key(&fault.from, &fault.device()?), fault))).collect();
        Ok(Self { path: path.into(), clean_checks, open })
    }

    /// The devices that their drivers have found fault with, as they were then.
    pub fn devices(&self) -> Vec<Device> {
        let mut devices: Vec<Device> = Vec::new();
        let mut faults: Vec<_> = self.open.values().filter(|fault| fault.from == FaultSource::Driver).collect();
        faults.sort_by_key(|fault| std::cmp::Reverse(fault.unix_seconds));
        for device in faults.iter().filter_map(|fault| fault.device()) {
            // An address may have been another card's before.
            if devices.iter().all(|later| later.address != device.address) {
                devices.push(device);
            }
        }
        devices
    }

    /// Takes in checks, each with the fault that it found. Returns whether any device's reason has changed.
    pub fn note(&mut self, from: &FaultSource, mut checks: Vec<(Device, Option<String>)>) -> bool {
        checks.sort_by_cached_key(|(device, found)| (key(from, device), found.is_none()));
        checks.dedup_by_key(|(device, _)| key(from, device));
        let (mut must_save, mut has_sequel) = (false, false);
        for (device, found) in checks {
            let key = key(from, &device);
            match (self.open.get_mut(&key), found) {
                (None, None) => {}
                (Some(fault), None) if fault.clean_checks + 1 < self.clean_checks => fault.clean_checks += 1,
                (Some(_), None) => must_save |= self.open.remove(&key).is_some(),
                (Some(fault), Some(reason)) => {
                    let sequel = Some(reason).filter(|reason| !fault.reason.contains(reason)).or(fault.sequel.clone());
                    has_sequel |= std::mem::replace(&mut fault.sequel, sequel) != fault.sequel;
                    (fault.clean_checks, fault.unix_seconds) = (0, now());
                }
                (None, Some(reason)) => {
                    let (from, address, attributes) =
                        (from.clone(), device.address.to_string(), attributes_json(&device));
                    let unix_seconds = now();
                    self.open.insert(
                        key,
                        Fault { from, address, attributes, reason, unix_seconds, sequel: None, clean_checks: 0 },
                    );
                    must_save = true;
                }
            }
        }
        if must_save && let Err(error) = self.save() {
            tracing::warn!("cannot write {}: {error}; a restart may forget a fault", self.path.display());
        }
        must_save || has_sequel
    }

    fn save(&mut self) -> io::Result<()> {
        self.open.retain(|_, fault| now().saturating_sub(fault.unix_seconds) < KEPT_SECONDS);
        let mut draft = NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
        draft.write_all(&serde_json::to_vec_pretty(&self.open.values().collect::<Vec<_>>())?)?;
        draft.as_file().sync_all()?;
        draft.persist(&self.path)?;
        Ok(())
    }

    /// Why the device takes no work, if it has a fault.
    pub fn reason(&self, name: &ResourceName, device: &Device) -> Option<String> {
        let by_driver = device.lasting_name().map(|_| key(&FaultSource::Driver, device));
        let mut keys = by_driver.into_iter().chain([key(&FaultSource::Script(name.to_string()), device)]);
        let Fault { reason, sequel, .. } = keys.find_map(|key| self.open.get(&key))?;
        Some(sequel.as_ref().map_or_else(|| reason.clone(), |sequel| format!("{reason}; then {sequel}")))
    }
}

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

/// What it takes for a fault to end, least first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Recovery {
    /// For a state that says nothing against the hardware.
    OneCleanCheck,
    #[default]
    CleanChecks,
    /// For an error that needs a reset, where the driver will not say when there has been one.
    RebootOrUncordon,
}

/// What a check has found wrong with a device.
#[derive(Debug, Clone)]
pub struct Finding {
    /// The cause, with the way out where there is one.
    pub reason: String,
    pub(crate) recovery: Recovery,
}

impl Finding {
    /// One that ends as soon as it is no longer found.
    pub(crate) fn passing(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), recovery: Recovery::OneCleanCheck }
    }
}

impl From<String> for Finding {
    fn from(reason: String) -> Self {
        Self { reason, recovery: Recovery::CleanChecks }
    }
}

/// A device that has been checked, with its fault if it has one.
pub type Check = (Device, Option<Finding>);

#[derive(Debug, Serialize, Deserialize)]
struct Fault {
    from: FaultSource,
    address: String,
    attributes: BTreeMap<String, Value>,
    /// The first, which is the likeliest to be the cause.
    reason: String,
    unix_seconds: u64,
    #[serde(default)]
    recovery: Recovery,
    /// The boot in which it was last found.
    #[serde(default)]
    boot_id: String,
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

fn boot_id() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default()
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
        let mut stored: Vec<Fault> = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => serde_json::from_slice(&bytes?).map_err(damaged)?,
        };
        for fault in stored.iter_mut().filter(|fault| fault.boot_id != boot_id()) {
            fault.recovery = fault.recovery.min(Recovery::CleanChecks);
        }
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
    pub fn note(&mut self, from: &FaultSource, mut checks: Vec<Check>) -> bool {
        checks.sort_by_cached_key(|(device, found)| (key(from, device), found.is_none()));
        checks.dedup_by_key(|(device, _)| key(from, device));
        let (mut must_save, mut has_sequel) = (false, false);
        for (device, found) in checks {
            let key = key(from, &device);
            match (self.open.get_mut(&key), found) {
                (None, None) => {}
                (Some(fault), None) if fault.recovery == Recovery::RebootOrUncordon => fault.unix_seconds = now(),
                (Some(fault), None)
                    if fault.recovery == Recovery::CleanChecks && fault.clean_checks + 1 < self.clean_checks =>
                {
                    fault.clean_checks += 1
                }
                (Some(_), None) => must_save |= self.open.remove(&key).is_some(),
                (Some(fault), Some(Finding { reason, recovery })) => {
                    if fault.recovery < recovery {
                        (fault.recovery, fault.boot_id, must_save) = (recovery, boot_id(), true);
                    }
                    let sequel = Some(reason).filter(|reason| !fault.reason.contains(reason)).or(fault.sequel.clone());
                    has_sequel |= std::mem::replace(&mut fault.sequel, sequel) != fault.sequel;
                    (fault.clean_checks, fault.unix_seconds) = (0, now());
                }
                (None, Some(Finding { reason, recovery })) => {
                    let fault = Fault {
                        from: from.clone(),
                        address: device.address.to_string(),
                        attributes: attributes_json(&device),
                        reason,
                        unix_seconds: now(),
                        recovery,
                        boot_id: boot_id(),
                        sequel: None,
                        clean_checks: 0,
                    };
                    self.open.insert(key, fault);
                    must_save = true;
                }
            }
        }
        if must_save {
            self.save_or_warn();
        }
        must_save || has_sequel
    }

    /// An administrator says that the card has been reset, so its next clean check ends a fault that waits for that.
    pub fn note_reset(&mut self, device: &Device) {
        let fault = self.open.get_mut(&key(&FaultSource::Driver, device));
        if let Some(fault) = fault.filter(|fault| fault.recovery == Recovery::RebootOrUncordon) {
            fault.recovery = Recovery::OneCleanCheck;
            self.save_or_warn();
        }
    }

    fn save_or_warn(&mut self) {
        if let Err(error) = self.save() {
            tracing::warn!("cannot write {}: {error}; a restart may forget a fault", self.path.display());
        }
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
        let Fault { reason, sequel, recovery, .. } = keys.find_map(|key| self.open.get(&key))?;
        let sequel = sequel.as_ref().map(|sequel| format!("; then {sequel}")).unwrap_or_default();
        let way_out =
            if *recovery == Recovery::RebootOrUncordon { "; reboot, or reset the card and uncordon it" } else { "" };
        Some(format!("{reason}{sequel}{way_out}"))
    }
}

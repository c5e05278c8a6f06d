//! NVIDIA cards and MIG instances, through the driver's management library.
//!
//! A card's address is its NVML index, which counts in PCI bus order. CUDA counts the same way under
//! `CUDA_DEVICE_ORDER=PCI_BUS_ID`, which every task gets. A card that is left out never renumbers the others. A MIG
//! instance's address is its UUID, and the card that it is on is not offered.

mod health;
mod links;
mod mig;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use allot_core::{Attribute, Device, attribute};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device as Handle, EventSet, Nvml};

pub(crate) use self::health::Judge;
use self::links::Links;
use crate::probe::{Detection, Load, Look, Probe, ProcessUsage, described, integer, mib, text};
use crate::sysfs;

/// A card that has come back may show only to a library that has been started anew.
const REOPEN_IN_TROUBLE: Duration = Duration::from_secs(60);

/// A card that answers.
struct Card<'a> {
    index: u32,
    handle: Handle<'a>,
    uuid: String,
    pci_id: Option<String>,
}

pub(crate) struct Nvidia<'a> {
    library: &'a Result<Nvml, NvmlError>,
    root: &'a Path,
    judge: &'a mut Judge,
    opened_at: Instant,
    /// What the kernel driver had then.
    bound: Vec<(String, PathBuf)>,
    is_troubled: bool,
    links: Links,
    /// What is offered, with the UUID of the card that it is or is on.
    offered: BTreeMap<String, (Handle<'a>, String)>,
    /// A set for each card, because a failed registration frees the set that it was given.
    events: BTreeMap<String, EventSet<'a>>,
}

pub(crate) fn bound_devices(root: &Path) -> Vec<(String, PathBuf)> {
    sysfs::entries(root.join("sys/bus/pci/drivers/nvidia"), "")
}

/// NVML writes an eight-digit domain in upper case; sysfs and lspci do not.
fn pci_id(bus_id: &str) -> String {
    let id = bus_id.to_lowercase();
    if id.find(':') == Some(8) && id.starts_with("0000") { id[4..].to_owned() } else { id }
}

fn card(nvml: &Nvml, index: u32) -> Result<Card<'_>, NvmlError> {
    let handle = nvml.device_by_index(index)?;
    Ok(Card { index, uuid: handle.uuid()?, pci_id: handle.pci_info().ok().map(|pci| pci_id(&pci.bus_id)), handle })
}

fn memory_mib(handle: &Handle<'_>) -> Option<Attribute> {
    integer(handle.memory_info().ok().map(|memory| mib(memory.total)))
}

fn usage(process: ProcessInfo) -> ProcessUsage {
    let memory_mib = if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory { Some(mib(bytes)) } else { None };
    ProcessUsage { pid: process.pid, memory_mib }
}

/// CUDA does not count a card that it cannot open, and shows no whole card beside a MIG instance.
fn name_by_uuid_where_in_doubt(Detection { devices, unusable, .. }: &mut Detection) {
    let first_gap = unusable.iter().filter_map(|name| name.parse::<u32>().ok()).min();
    let has_instances = devices.iter().any(Device::is_mig_instance);
    for card in devices {
        if card
            .address
            .as_str()
            .parse::<u32>()
            .is_ok_and(|index| has_instances || first_gap.is_some_and(|gap| gap < index))
        {
            card.attributes.insert(attribute::RUNTIME_NAME.into(), Attribute::Text(card.identity()));
        }
    }
}

impl<'a> Nvidia<'a> {
    pub(crate) fn new(library: &'a Result<Nvml, NvmlError>, root: &'a Path, judge: &'a mut Judge) -> Self {
        let (opened_at, bound, links) = (Instant::now(), bound_devices(root), Links::default());
        let (offered, events) = Default::default();
        Self { library, root, judge, opened_at, bound, is_troubled: false, links, offered, events }
    }

    fn add(&mut self, nvml: &'a Nvml, card: Card<'a>, look: &mut Look) {
        let (handle, fault) = (&card.handle, self.judge.poll(&card));
        if !self.events.contains_key(&card.uuid) {
            self.events.extend(health::listen(nvml, handle).map(|set| (card.uuid.clone(), set)));
        }
        let capability = handle.cuda_compute_capability().ok().map(|it| format!("{}.{}", it.major, it.minor));
        let node = handle.minor_number().ok().map(|minor| self.root.join(format!("dev/nvidia{minor}")));
        let facts = [
            (attribute::VENDOR, text(Some("nvidia"))),
            (attribute::UUID, text(Some(&card.uuid))),
            (attribute::MODEL, text(handle.name().ok())),
            (attribute::MEMORY_MIB, memory_mib(handle)),
            ("compute_capability", text(capability)),
            (attribute::DRIVER, text(nvml.sys_driver_version().ok())),
            (attribute::NODES, text(node.as_ref().map(|path| path.display()))),
        ];
        let facts = facts.into_iter().chain(sysfs::location(self.root, card.pci_id.as_deref()));
        let whole = described(card.index.into(), facts.chain(self.links.of(card.index)));
        let parts = mig::instances(nvml, &card, &whole, self.root, look);
        for (handle, device) in parts.unwrap_or_else(|| vec![(card.handle, whole)]) {
            self.offered.insert(device.identity(), (handle, card.uuid.clone()));
            look.add(device, fault.clone());
        }
    }
}

impl Probe for Nvidia<'_> {
    /// A machine without the library or the driver simply has no cards.
    fn look(&mut self) -> Look {
        let mut look = Look::default();
        self.offered.clear();
        let counted = match self.library {
            Ok(nvml) => nvml.device_count().map(|count| (nvml, count)).map_err(|error| error.to_string()),
            Err(NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded | NvmlError::LibraryNotFound) => {
                return look;
            }
            Err(error) => Err(error.to_string()),
        };
        match counted {
            Ok((nvml, count)) => {
                let mut cards = Vec::new();
                for index in 0..count {
                    match card(nvml, index) {
                        Ok(card) => cards.push(card),
                        Err(error) => look.add_unreadable("gpu", index.into(), health::failure(&error)),
                    }
                }
                self.events.retain(|uuid, _| cards.iter().any(|card| card.uuid == *uuid));
                self.links.renew(nvml, &cards);
                for card in cards {
                    self.add(nvml, card, &mut look);
                }
                name_by_uuid_where_in_doubt(&mut look.detection);
            }
            Err(error) => {
                let warning =
                    format!("no NVIDIA GPU is offered, because NVML failed: {error}; see what nvidia-smi says");
                (look.detection.warnings, look.detection.trouble) =
                    (vec![warning], Some(format!("NVML failed: {error}")));
            }
        }
        self.is_troubled = look.detection.trouble.is_some();
        look
    }

    /// Leftovers are told by the processes, since on some machines used memory stays high without any.
    fn loads(&mut self) -> BTreeMap<String, Load> {
        let load = |handle: &Handle<'_>| Load {
            utilisation_percent: handle.utilization_rates().ok().map(|rates| rates.gpu.min(100)),
            memory_used_mib: handle.memory_info().ok().map(|memory| mib(memory.used)),
            processes: handle.running_compute_processes().ok().map(|all| all.into_iter().map(usage).collect()),
        };
        self.offered.iter().map(|(name, (handle, _))| (name.clone(), load(handle))).collect()
    }

    /// The bindings do not say which MIG instance an event is about, so it counts against all of the card's.
    fn events(&mut self) -> Option<Vec<(String, String)>> {
        let mut faults = Vec::new();
        for (uuid, set) in &self.events {
            let Some(fault) = self.judge.hear(uuid, set) else { continue };
            let stricken = self.offered.iter().filter(|(_, (_, card))| card == uuid);
            faults.extend(stricken.map(|(name, _)| (name.clone(), fault.clone())));
        }
        (!self.events.is_empty()).then_some(faults)
    }

    fn is_stale(&self) -> bool {
        self.library.is_err()
            || (self.is_troubled && self.opened_at.elapsed() >= REOPEN_IN_TROUBLE)
            || self.bound != bound_devices(self.root)
    }
}

//! NVIDIA cards and MIG instances, through the driver's management library.
//!
//! A card's address is its NVML index, which counts in PCI bus order. CUDA counts the same way under
//! `CUDA_DEVICE_ORDER=PCI_BUS_ID`, which every task gets. A card that is left out never renumbers the others. A MIG
//! instance's address is its UUID, and the card that it is on is not offered.

mod health;
mod links;
mod mig;
mod numa;
mod raw;
mod startup_check;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use allot_core::{Attribute, Device, attribute};
use nvml_wrapper::enum_wrappers::device::ComputeMode;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device as Handle, EventSet, Nvml};
use procfs::{FromRead, Meminfo};

pub(crate) use self::health::Judge;
use self::links::Links;
pub use self::numa::card_memory_in_total_mib;
use self::raw::Context;
use self::startup_check::StartupCheck;
pub use self::startup_check::{DRIVER_CHECK_NAME, run_driver_check};
use crate::faults::Finding;
use crate::probe::{Detection, Load, Look, Probe, ProcessUsage, described, integer, mib, text};
use crate::sysfs;

/// A card that has come back may show only to a library that has been started anew.
const REOPEN_IN_TROUBLE: Duration = Duration::from_secs(60);

const NVIDIA_VENDOR: &str = "0x10de";
const DISPLAY_CLASS: &str = "0x03";
const UNIFIED_MEMORY: &str = "unified_memory";

/// Its first two numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DriverVersion(u32, u32);

impl DriverVersion {
    /// The first with the call for memory that the bindings use.
    const OLDEST: Self = Self(510, 0);

    fn of(nvml: &Nvml) -> Option<Self> {
        let text = nvml.sys_driver_version().ok()?;
        let mut numbers = text.split('.').map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??))
    }
}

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
    startup_check: StartupCheck,
    /// What is offered, with the UUID of the card that it is or is on.
    offered: BTreeMap<String, (Handle<'a>, String)>,
    /// A set for each card, because a failed registration frees the set that it was given.
    events: BTreeMap<String, EventSet<'a>>,
}

pub(crate) fn bound_devices(root: &Path) -> Vec<(String, PathBuf)> {
    let entries = sysfs::entries(root.join("sys/bus/pci/drivers/nvidia"), "");
    // The folder has the driver's own files too.
    entries.into_iter().filter(|(name, _)| name.contains(':')).collect()
}

/// The PCI ids of NVIDIA's cards that its driver does not have, less those that are passed to a virtual machine.
pub fn cards_without_driver(root: &Path) -> Vec<String> {
    let is_left_out = |(id, folder): &(String, PathBuf)| {
        sysfs::line(folder.join("vendor")).is_some_and(|vendor| vendor == NVIDIA_VENDOR)
            && sysfs::line(folder.join("class")).is_some_and(|class| class.starts_with(DISPLAY_CLASS))
            && !["nvidia", "vfio-pci"].iter().any(|it| root.join("sys/bus/pci/drivers").join(it).join(id).exists())
    };
    sysfs::entries(root.join("sys/bus/pci/devices"), "").into_iter().filter(is_left_out).map(|(id, _)| id).collect()
}

fn has_nvswitch(root: &Path) -> bool {
    !sysfs::entries(root.join("proc/driver/nvidia-nvswitch/devices"), "").is_empty()
}

/// Whether the control daemon of the Multi-Process Service runs, where the worker's work would look for it.
fn has_mps(root: &Path) -> bool {
    let folder = std::env::var_os("CUDA_MPS_PIPE_DIRECTORY").map_or_else(|| root.join("tmp/nvidia-mps"), Into::into);
    folder.join("control").exists()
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

/// A GPU that is one chip with its processor, such as GB10, has no memory of its own to tell of.
fn has_unified_memory(handle: &Handle<'_>) -> bool {
    matches!(handle.memory_info(), Err(NvmlError::NotSupported))
}

fn load(nvml: &Nvml, handle: &Handle<'_>, driver: Option<DriverVersion>) -> Load {
    let processes = raw::processes(nvml, handle, Context::Compute, driver).map(|computing| {
        let drawing = (!computing.is_empty()).then(|| raw::processes(nvml, handle, Context::Graphics, driver));
        let drawing = drawing.flatten().unwrap_or_default();
        let usage = |(pid, bytes): raw::ProcessRecord| ProcessUsage {
            pid,
            memory_mib: bytes.map(mib),
            is_graphical: drawing.iter().any(|(other, _)| *other == pid),
        };
        computing.into_iter().map(usage).collect::<Vec<_>>()
    });
    let memory_used_mib = match handle.memory_info() {
        Ok(memory) => Some(mib(memory.used)),
        Err(_) => processes.as_deref().map(ProcessUsage::total_mib),
    };
    let utilisation_percent = handle.utilization_rates().ok().map(|rates| rates.gpu.min(100));
    Load { utilisation_percent, memory_used_mib, processes }
}

/// CUDA does not count a card that it cannot open, and shows no whole card beside a MIG instance. An MPS daemon that was
/// given some of the cards numbers those anew.
fn name_by_uuid_where_in_doubt(Detection { devices, unusable, .. }: &mut Detection, has_mps: bool) {
    let first_gap = unusable.iter().filter_map(|name| name.parse::<u32>().ok()).min();
    let has_instances = devices.iter().any(Device::is_mig_instance);
    for card in devices {
        if card
            .address
            .as_str()
            .parse::<u32>()
            .is_ok_and(|index| has_mps || has_instances || first_gap.is_some_and(|gap| gap < index))
        {
            card.attributes.insert(attribute::RUNTIME_NAME.into(), Attribute::Text(card.identity().into()));
        }
    }
}

impl<'a> Nvidia<'a> {
    pub(crate) fn new(library: &'a Result<Nvml, NvmlError>, root: &'a Path, judge: &'a mut Judge) -> Self {
        let (opened_at, bound, links) = (Instant::now(), bound_devices(root), Links::default());
        let (offered, events, startup_check) = Default::default();
        Self { library, root, judge, opened_at, bound, is_troubled: false, links, startup_check, offered, events }
    }

    /// What is to be said if there is no library or no driver. A machine without cards simply has none.
    fn absence(&self, error: &NvmlError) -> Option<String> {
        (!self.bound.is_empty() && !matches!(error, NvmlError::DriverNotLoaded)).then(|| {
            "no NVIDIA GPU is offered, because the driver has cards but libnvidia-ml.so.1 cannot be loaded; install the \
             driver's libraries, or start this container with its GPUs and the `utility` capability"
                .into()
        })
    }

    /// `of_machine` is what is wrong with all cards.
    fn add(&mut self, nvml: &'a Nvml, card: Card<'a>, of_machine: Option<Finding>, look: &mut Look) {
        let handle = &card.handle;
        let fault = self.judge.poll(&card).map(Finding::from).or_else(|| health::obstacle(nvml, handle)).or(of_machine);
        let is_unified = has_unified_memory(handle);
        let host_memory = || Meminfo::from_file(self.root.join("proc/meminfo")).ok().map(|it| mib(it.mem_total));
        let is_exclusive = matches!(handle.compute_mode(), Ok(ComputeMode::ExclusiveProcess));
        if !self.events.contains_key(&card.uuid) {
            self.events.extend(health::listen(nvml, handle).map(|set| (card.uuid.clone(), set)));
        }
        let capability = handle.cuda_compute_capability().ok().map(|it| format!("{}.{}", it.major, it.minor));
        let node = handle.minor_number().ok().map(|minor| self.root.join(format!("dev/nvidia{minor}")));
        let facts = [
            (attribute::VENDOR, text(Some("nvidia"))),
            (attribute::UUID, text(Some(&card.uuid))),
            (attribute::MODEL, text(handle.name().ok())),
            (attribute::MEMORY_MIB, if is_unified { integer(host_memory()) } else { memory_mib(handle) }),
            (UNIFIED_MEMORY, is_unified.then_some(Attribute::Flag(true))),
            ("compute_mode", text(is_exclusive.then_some("exclusive"))),
            // Under MPS the one process that such a card takes is the server, which serves many.
            (attribute::INDIVISIBLE, (is_exclusive && !has_mps(self.root)).then_some(Attribute::Flag(true))),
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
    fn look(&mut self) -> Look {
        let mut look = Look::default();
        self.offered.clear();
        let counted = match self.library {
            Ok(nvml) => nvml.device_count().map(|count| (nvml, count)).map_err(|it| startup_check::explain(&it)),
            Err(error @ (NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded | NvmlError::LibraryNotFound)) => {
                look.detection.warnings.extend(self.absence(error));
                return look;
            }
            Err(error) => Err(startup_check::explain(error)),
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
                let has_silent_fabric =
                    has_nvswitch(self.root) && !cards.iter().any(|it| health::tells_fabric_state(nvml, &it.handle));
                // Under MPS, starting CUDA would wait for another user's server to end.
                let of_machine =
                    self.startup_check.problem(has_silent_fabric && !has_mps(self.root)).map(Finding::passing);
                for card in cards {
                    self.add(nvml, card, of_machine.clone(), &mut look);
                }
                name_by_uuid_where_in_doubt(&mut look.detection, has_mps(self.root));
                if let Some(DriverVersion(major, _)) = DriverVersion::of(nvml).filter(|it| *it < DriverVersion::OLDEST)
                {
                    look.detection.warnings.push(format!(
                        "NVIDIA's driver {major} does not tell Allot its cards' memory; install {} or later",
                        DriverVersion::OLDEST.0
                    ));
                }
            }
            Err(error) => {
                let warning = format!("no NVIDIA GPU is offered, because NVML failed: {error}");
                (look.detection.warnings, look.detection.trouble) =
                    (vec![warning], Some(format!("NVML failed: {error}")));
            }
        }
        self.is_troubled = look.detection.trouble.is_some();
        look
    }

    /// Leftovers are told by the processes, since on some machines used memory stays high without any.
    fn loads(&mut self) -> BTreeMap<String, Load> {
        let Ok(nvml) = self.library else { return BTreeMap::new() };
        let driver = DriverVersion::of(nvml);
        self.offered.iter().map(|(name, (handle, _))| (name.clone(), load(nvml, handle, driver))).collect()
    }

    /// The bindings do not say which MIG instance an event is about, so it counts against all of the card's.
    fn events(&mut self) -> Option<Vec<(String, Finding)>> {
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

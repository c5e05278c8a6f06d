//! What all the drivers offer, under which resource names, and how much of it this process may see.

use std::path::Path;

use allot_core::{Device, ResourceName, attribute};

use crate::nvidia::{self, CARD};
use crate::probe::Detection;
use crate::sysfs::numbered;

/// The resource that AMD GPUs are on a machine whose `gpu` is NVIDIA's. A program is built for one or the other.
pub const AMD_GPU: &str = "amdgpu";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";

/// What one family offers.
#[derive(Debug, Clone)]
pub(crate) struct Offering {
    pub(crate) name: ResourceName,
    pub(crate) source: &'static str,
    all: Vec<Device>,
    pub(crate) visible: Vec<Device>,
    pub(crate) warnings: Vec<String>,
}

/// What the drivers offer.
#[derive(Debug, Clone, Default)]
pub struct Detected {
    pub(crate) offerings: Vec<Offering>,
    nodes: Vec<String>,
}

impl Offering {
    fn new(name: &str, source: &'static str, detection: &Detection) -> Self {
        let Detection { devices, warnings, .. } = detection.clone();
        Self { name: name.parse().expect("a valid name"), source, visible: devices.clone(), all: devices, warnings }
    }

    /// Keeps what the variable lists, if it is set: numbers or the start of UUIDs, up to the first that names nothing.
    /// `number` is what the variable's reader calls the device at a position. `skipped` name cards that cannot be read.
    fn narrow(&mut self, variable: &str, number: impl Fn(usize, &Device) -> String, skipped: &[String]) {
        let Ok(list) = std::env::var(variable) else { return };
        let (mut rest, before): (Vec<_>, _) = (self.visible.drain(..).enumerate().collect(), self.all.len());
        for entry in list.split(',').map(str::trim) {
            let is_start_of =
                |key, device: &Device| entry.len() > 4 && device.text(key).is_some_and(|it| it.starts_with(entry));
            let card = |it: &Device| it.text(attribute::PARENT).map_or_else(|| it.identity(), Into::into);
            let named: Vec<_> = (rest.extract_if(.., |(at, it)| {
                number(*at, it) == entry || is_start_of(attribute::UUID, it) || is_start_of(attribute::PARENT, it)
            }))
            .map(|(_, device)| device)
            .collect();
            match named.first() {
                Some(first) if named.iter().all(|it| card(it) == card(first)) => self.visible.extend(named),
                None if skipped.iter().any(|it| it == entry) => {}
                _ => break,
            }
        }
        if self.visible.len() < before {
            let (offered, source) = (self.visible.len(), self.source);
            self.warnings
                .push(format!("{variable} is {list:?}, so {offered} of the {before} GPUs from {source} are offered"));
        }
    }
}

impl Detected {
    /// The drivers ignore the visibility variables, so they are applied here as each vendor's runtime would.
    pub(crate) fn new(root: &Path, nvidia: Detection, amd: Detection, fpga: Detection) -> Self {
        let own_or = |key, it: &Device| it.text(key).map_or_else(|| it.address.to_string(), Into::into);
        let mut cards = Offering::new("gpu", "NVML", &nvidia);
        let unreadable: Vec<_> = nvidia.unreadable.iter().map(ToString::to_string).collect();
        cards.narrow(CUDA, |_, it| own_or(CARD, it), &unreadable);

        let is_beside_nvidia = nvidia != Detection::default() || !nvidia::bound_devices(root).is_empty();
        let mut others = Offering::new(if is_beside_nvidia { AMD_GPU } else { "gpu" }, "KFD", &amd);
        others.narrow("ROCR_VISIBLE_DEVICES", |_, it| own_or(attribute::INDEX, it), &[]);
        let mut upper = ["HIP_VISIBLE_DEVICES", CUDA, "GPU_DEVICE_ORDINAL"].into_iter();
        if let Some(variable) = upper.find(|it| std::env::var_os(it).is_some() && !(is_beside_nvidia && *it == CUDA)) {
            others.narrow(variable, |position, _| position.to_string(), &[]);
        }

        let offerings = vec![cards, others, Offering::new("fpga", "sysfs", &fpga)];
        // A card that cannot be read would otherwise stay open to all, and be counted by whoever opens it.
        let unknown = [("dev", "nvidia"), ("dev/nvidia-caps", "nvidia-cap")].into_iter();
        let unknown = unknown.flat_map(|(folder, prefix)| numbered(root.join(folder), prefix));
        let known = offerings.iter().flat_map(|it| &it.all).flat_map(|device| device.list(attribute::NODES));
        Self { nodes: known.chain(unknown.map(|(_, path)| path.display().to_string())).collect(), offerings }
    }

    /// The device files of all of it, hidden devices included.
    pub fn nodes(&self) -> &[String] {
        &self.nodes
    }

    /// Whether the machine has AMD GPUs, hidden or not.
    pub fn has_amd_gpus(&self) -> bool {
        self.offerings.iter().flat_map(|it| &it.all).any(|it| it.is_by("amd"))
    }

    pub(crate) fn visible(&self, name: &ResourceName) -> Vec<Device> {
        self.offerings.iter().filter(|it| it.name == *name).flat_map(|it| it.visible.clone()).collect()
    }

    /// Adds what a driver knows of a device that is listed elsewhere. Returns false if this process may not see it.
    pub(crate) fn describe(&self, name: &ResourceName, listed: &mut Device) -> bool {
        let is_same = |it: &&Device| {
            let is_same_make = listed.text(attribute::VENDOR).is_none_or(|vendor| it.is_by(&vendor));
            is_same_make && it.identities().contains(&listed.identity())
        };
        let mut offerings = self.offerings.iter().filter(|it| it.name == *name);
        let Some((offering, known)) = offerings.find_map(|it| Some((it, it.all.iter().find(is_same)?))) else {
            return true;
        };
        // Links go by the driver's addresses.
        let holds = |key: &str| key != attribute::LINKED || listed.address == known.address;
        let more: Vec<_> = known.attributes.clone().into_iter().filter(|(key, _)| holds(key)).collect();
        more.into_iter().for_each(|(key, value)| _ = listed.attributes.entry(key).or_insert(value));
        offering.visible.contains(known)
    }
}

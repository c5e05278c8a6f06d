//! What all the drivers offer, under which resource names, and how much of it this process may see.

use std::collections::BTreeMap;
use std::path::Path;

use allot_core::{Device, ResourceName, attribute};

use crate::amd::DISPLAY_ONLY;
use crate::nvidia;
use crate::probe::Detection;
use crate::sysfs::{line, numbered};

/// The resource that AMD GPUs are on a machine whose `gpu` is NVIDIA's. A program is built for one or the other.
pub const AMD_GPU: &str = "amdgpu";
const AMD_VENDOR: &str = "0x1002";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";

/// Whether the resource is one of the two that GPUs are.
pub fn is_gpu(name: &ResourceName) -> bool {
    ["gpu", AMD_GPU].contains(&name.as_str())
}

/// Whether a vendor's runtime would take this for the UUID of a card or of a MIG instance.
pub fn is_gpu_uuid(name: &str) -> bool {
    ["GPU-", "MIG-"].iter().any(|kind| name.starts_with(kind))
}

/// What one family offers.
#[derive(Debug, Clone)]
pub(crate) struct Offering {
    pub(crate) name: ResourceName,
    pub(crate) source: &'static str,
    all: Vec<Device>,
    /// The names of the cards that are there and cannot be used.
    unusable: Vec<String>,
    has_unreadable: bool,
    pub(crate) visible: Vec<Device>,
    pub(crate) warnings: Vec<String>,
}

/// By variable and number, the card that the number first stood for. It keeps that meaning when cards come and go.
pub(crate) type Numbering = BTreeMap<(&'static str, String), String>;

/// What the drivers offer.
#[derive(Debug, Clone, Default)]
pub struct Detected {
    pub(crate) offerings: Vec<Offering>,
    nodes: Vec<String>,
}

/// What the drivers make of a device that a file or a script lists.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Offered,
    /// It cannot be read, is in MIG mode, or is hidden by a visibility variable.
    Unusable,
    /// It is named as a driver would name it, and that driver does not have it.
    Absent,
}

fn is_display_only(device: &Device) -> bool {
    device.flag(DISPLAY_ONLY)
}

impl Offering {
    /// What is offered where no file or script says otherwise.
    pub(crate) fn by_default(&self) -> Vec<Device> {
        self.visible.iter().filter(|it| !is_display_only(it)).cloned().collect()
    }

    /// A warning for each visible device that this leaves out.
    pub(crate) fn left_out(&self) -> impl Iterator<Item = String> {
        self.visible.iter().filter(|it| is_display_only(it)).map(|it| {
            format!(
                "AMD GPU {} ({}) is not offered, since it is a small integrated one; to use it, list it in \
                 spark.worker.resourcesFile",
                it.address,
                it.text(attribute::MODEL).unwrap_or_default()
            )
        })
    }

    /// Whether the device would be among these if the machine had it. CUDA also takes the start of a UUID.
    fn lacks(&self, listed: &Device) -> bool {
        let name = listed.identity();
        let is_uuid = is_gpu_uuid(&name) && !name.contains('/');
        let is_of_its_make =
            |it: &Device| !is_display_only(it) && listed.text(attribute::VENDOR).is_none_or(|vendor| it.is_by(&vendor));
        is_gpu(&self.name)
            && self.all.iter().any(is_of_its_make)
            && (name.parse::<u32>().is_ok() || (is_uuid && !self.all.iter().any(|it| it.identity().starts_with(&name))))
    }

    fn new(name: &str, source: &'static str, detection: &Detection) -> Self {
        let (Detection { devices: all, unusable, trouble, warnings }, name) = (detection.clone(), name.parse());
        let (name, has_unreadable) = (name.expect("a valid name"), trouble.is_some());
        Self { name, source, visible: all.clone(), all, unusable, has_unreadable, warnings }
    }

    /// Keeps what the variable lists, if it is set: numbers or the start of UUIDs, up to the first that names nothing.
    /// `number` is what the variable's reader calls the device at a position.
    fn narrow(&mut self, variable: &'static str, number: impl Fn(usize, &Device) -> String, first: &mut Numbering) {
        let Ok(list) = std::env::var(variable) else { return };
        let card = Device::card_identity;
        for (position, device) in self.visible.iter().enumerate() {
            if !first.iter().any(|((of, _), known)| *of == variable && *known == card(device)) {
                first.entry((variable, number(position, device))).or_insert_with(|| card(device));
            }
        }
        let (mut rest, before) = (std::mem::take(&mut self.visible), self.all.len());
        for entry in list.split(',').map(str::trim) {
            let (meant, is_uuid) = (first.get(&(variable, entry.into())), entry.len() > 4 && entry.contains('-'));
            let is_named = |it: &mut Device| {
                meant == Some(&card(it))
                    || (is_uuid && [it.identity(), card(it)].iter().any(|name| name.starts_with(entry)))
            };
            let named: Vec<_> = rest.extract_if(.., is_named).collect();
            let has_gone = meant.is_some_and(|meant| self.all.iter().all(|it| card(it) != *meant));
            let is_unusable = self.unusable.iter().any(|it| it == entry || (is_uuid && it.starts_with(entry)));
            match named.first() {
                Some(one) if named.iter().all(|it| card(it) == card(one)) => self.visible.extend(named),
                None if has_gone || is_unusable || (is_uuid && self.has_unreadable) => {}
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
    /// Why none of NVIDIA's cards can be used, on a machine that seems to have some. These are among the warnings.
    pub fn driver_failures(&self) -> &[String] {
        self.offerings.first().filter(|cards| cards.all.is_empty()).map_or(&[], |cards| &cards.warnings)
    }

    /// The drivers ignore the visibility variables, so they are applied here as each vendor's runtime would.
    pub(crate) fn new(root: &Path, nvidia: Detection, amd: Detection, fpga: Detection, first: &mut Numbering) -> Self {
        let own_or = |key, it: &Device| it.text(key).map_or_else(|| it.address.to_string(), Into::into);
        let mut cards = Offering::new("gpu", "NVML", &nvidia);
        cards.narrow(CUDA, |_, it| own_or(attribute::CARD, it), first);

        let is_beside_nvidia = nvidia != Detection::default() || !nvidia::bound_devices(root).is_empty();
        let mut others = Offering::new(if is_beside_nvidia { AMD_GPU } else { "gpu" }, "KFD", &amd);
        others.narrow("ROCR_VISIBLE_DEVICES", |_, it| own_or(attribute::RUNTIME_NAME, it), first);
        let mut upper = ["HIP_VISIBLE_DEVICES", CUDA, "GPU_DEVICE_ORDINAL"].into_iter();
        if let Some(variable) = upper.find(|it| std::env::var_os(it).is_some() && !(is_beside_nvidia && *it == CUDA)) {
            others.narrow(variable, |position, _| position.to_string(), first);
        }

        let offerings = vec![cards, others, Offering::new("fpga", "sysfs", &fpga)];
        // A card that cannot be read would otherwise stay open to all, and be counted by whoever opens it.
        let unknown = [("dev", "nvidia"), ("dev/nvidia-caps", "nvidia-cap")].into_iter();
        let unknown = unknown.flat_map(|(folder, prefix)| numbered(root.join(folder), prefix));
        let amds = numbered(root.join("sys/class/drm"), "renderD").into_iter();
        let amds = amds.filter(|(_, node)| line(node.join("device/vendor")).is_some_and(|it| it == AMD_VENDOR));
        let unknown = unknown.chain(amds.map(|(minor, _)| (minor, root.join(format!("dev/dri/renderD{minor}")))));
        let known = offerings.iter().flat_map(|it| &it.all).flat_map(|device| device.list(attribute::NODES));
        Self { nodes: known.chain(unknown.map(|(_, path)| path.display().to_string())).collect(), offerings }
    }

    /// The device files of all of it, hidden devices included.
    pub fn nodes(&self) -> &[String] {
        &self.nodes
    }

    /// Whether the machine has AMD GPUs to compute on, hidden or not.
    pub fn has_amd_gpus(&self) -> bool {
        self.offerings.iter().flat_map(|it| &it.all).any(|it| it.is_by("amd") && !is_display_only(it))
    }

    pub(crate) fn visible(&self, name: &ResourceName) -> Vec<Device> {
        self.offerings.iter().filter(|it| it.name == *name).flat_map(Offering::by_default).collect()
    }

    /// Adds what a driver knows of a device that is listed elsewhere.
    pub(crate) fn describe(&self, name: &ResourceName, listed: &mut Device) -> Verdict {
        let is_same = |it: &&Device| {
            let is_same_make = listed.text(attribute::VENDOR).is_none_or(|vendor| it.is_by(&vendor));
            is_same_make && it.identities().contains(&listed.identity())
        };
        let offerings = || self.offerings.iter().filter(|it| it.name == *name);
        let Some((offering, known)) = offerings().find_map(|it| Some((it, it.all.iter().find(is_same)?))) else {
            return if offerings().any(|it| listed.identities().iter().any(|name| it.unusable.contains(name))) {
                Verdict::Unusable
            } else if offerings().any(|it| it.lacks(listed)) {
                Verdict::Absent
            } else {
                Verdict::Offered
            };
        };
        // Links go by the driver's addresses.
        let holds = |key: &str| key != attribute::LINKED || listed.address == known.address;
        let more: Vec<_> = known.attributes.clone().into_iter().filter(|(key, _)| holds(key)).collect();
        for (key, value) in more {
            listed.attributes.entry(key).or_insert(value);
        }
        if offering.visible.contains(known) { Verdict::Offered } else { Verdict::Unusable }
    }
}

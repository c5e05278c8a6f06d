//! The instances of a card that is in MIG mode.

use std::path::Path;

use allot_core::{Attribute, Device, attribute};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device as Handle, Nvml};

use super::{Card, health, memory_mib, raw};
use crate::probe::{Look, described, integer, list, text};
use crate::sysfs::field;

const ENABLED: u32 = 1;
/// What an instance has in common with its card.
const INHERITED: [&str; 6] = [
    attribute::VENDOR,
    attribute::MODEL,
    attribute::DRIVER,
    attribute::PCI_ID,
    attribute::NUMA_NODE,
    "compute_capability",
];

/// The card's own device file, and those that stand for access to the two instances.
fn nodes(card: &Card<'_>, (gi, ci): (u32, u32), root: &Path) -> Option<Attribute> {
    let minor = card.handle.minor_number().ok()?;
    let table = std::fs::read_to_string(root.join("proc/driver/nvidia-caps/mig-minors")).ok()?;
    let cap =
        |of: String| Some(format!("nvidia-caps/nvidia-cap{}", field(&table, &format!("gpu{minor}/{of}/access"))?));
    let names = [format!("nvidia{minor}"), cap(format!("gi{gi}"))?, cap(format!("gi{gi}/ci{ci}"))?];
    list(names.map(|name| root.join("dev").join(name).display().to_string()))
}

fn describe(
    nvml: &Nvml,
    (card, whole): (&Card<'_>, &Device),
    instance: &Handle<'_>,
    root: &Path,
) -> Result<Device, NvmlError> {
    let (uuid, name, ids) = (instance.uuid()?, instance.name().ok(), raw::instance_ids(nvml, instance));
    let facts = [
        (attribute::UUID, text(Some(&uuid))),
        (attribute::MIG, Some(Attribute::Flag(true))),
        ("profile", text(name.as_ref().and_then(|name| Some(name.rsplit_once("MIG ")?.1)))),
        (attribute::MODEL, text(name)),
        (attribute::MEMORY_MIB, memory_mib(instance)),
        (attribute::PARENT, text(Some(&card.uuid))),
        (attribute::CARD, integer(Some(card.index))),
        (attribute::GPU_INSTANCE, integer(ids.map(|ids| ids.0))),
        (attribute::NODES, ids.and_then(|ids| nodes(card, ids, root))),
    ];
    let inherited = INHERITED.map(|key| (key, whole.attributes.get(key).cloned()));
    Ok(described(uuid.parse().map_err(|_| NvmlError::Unknown)?, inherited.into_iter().chain(facts)))
}

/// The compute instances of one GPU instance each report all of its memory, and share it.
fn divide_memory(found: &mut [(Handle<'_>, Device)]) {
    let places: Vec<_> = found.iter().map(|(_, it)| it.attributes.get(attribute::GPU_INSTANCE).cloned()).collect();
    for ((_, device), place) in found.iter_mut().zip(&places).filter(|(_, place)| place.is_some()) {
        if let Some(Attribute::Integer(mib)) = device.attributes.get_mut(attribute::MEMORY_MIB) {
            *mib /= places.iter().filter(|other| *other == place).count() as i64;
        }
    }
}

/// None if the card is not in MIG mode. If that cannot be told, it has none and is not offered whole either.
pub(super) fn instances<'a>(
    nvml: &'a Nvml,
    card: &Card<'a>,
    whole: &Device,
    root: &Path,
    look: &mut Look,
) -> Option<Vec<(Handle<'a>, Device)>> {
    let slots = match card.handle.mig_mode() {
        Ok(mode) if mode.current == ENABLED => card.handle.mig_device_count(),
        Ok(_) | Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
            return None;
        }
        Err(error) => Err(error),
    };
    look.detection.unusable.extend([card.index.to_string(), card.uuid.clone()]);
    let (mut found, before) = (Vec::new(), look.detection.unusable.len());
    let slots = slots.map_err(|error| look.add_unreadable("gpu", card.index.into(), health::failure(&error)));
    for slot in 0..slots.unwrap_or(0) {
        let instance = card.handle.mig_device_by_index(slot);
        match instance.and_then(|it| describe(nvml, (card, whole), &it, root).map(|device| (it, device))) {
            Ok(instance) => found.push(instance),
            // Slots may be empty between those that are not. NVIDIA's own tools take either error for that.
            Err(NvmlError::NotFound | NvmlError::InvalidArg) => {}
            Err(error) => look.add_unreadable("a MIG instance of gpu", card.index.into(), health::failure(&error)),
        }
    }
    divide_memory(&mut found);
    if found.is_empty() && look.detection.unusable.len() == before {
        let index = card.index;
        look.detection
            .warnings
            .push(format!("gpu {index} is not offered, because it is in MIG mode and has no instances"));
    }
    Some(found)
}

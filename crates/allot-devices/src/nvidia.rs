//! NVIDIA cards, through the driver's management library.
//!
//! A card's address is its NVML index, which counts in PCI bus order. CUDA counts the same way under
//! `CUDA_DEVICE_ORDER=PCI_BUS_ID`, which every task gets. A card that is left out never renumbers the others.

use allot_core::{Attribute, Device};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

const MIG_ENABLED: u32 = 1;

/// A machine without the library or the driver simply has no cards.
pub(crate) fn detect(warnings: &mut Vec<String>) -> Vec<Device> {
    let opened = Nvml::init().and_then(|nvml| Ok((nvml.device_count()?, nvml)));
    let (count, nvml) = match opened {
        Ok(opened) => opened,
        Err(NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded | NvmlError::LibraryNotFound) => {
            return Vec::new();
        }
        Err(error) => {
            warnings.push(format!("no NVIDIA GPU is offered, because NVML failed: {error}; see what nvidia-smi says"));
            return Vec::new();
        }
    };
    let mut cards = Vec::new();
    for index in 0..count {
        match card(&nvml, index) {
            Ok(Some(card)) => cards.push(card),
            Ok(None) => warnings.push(format!(
                "gpu {index} is not offered, because it is in MIG mode; list its instances' UUIDs in a discovery script"
            )),
            Err(error) => warnings.push(format!("gpu {index} is not offered, because NVML failed on it: {error}")),
        }
    }
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => only_visible(cards, &list, warnings),
        Err(_) => cards,
    }
}

fn card(nvml: &Nvml, index: u32) -> Result<Option<Device>, NvmlError> {
    let card = nvml.device_by_index(index)?;
    let uuid = card.uuid()?;
    if card.mig_mode().is_ok_and(|mode| mode.current == MIG_ENABLED) {
        return Ok(None);
    }
    // NVML writes an eight-digit domain in upper case; sysfs and lspci do not.
    let pci_id = card.pci_info().ok().map(|pci| {
        let id = pci.bus_id.to_lowercase();
        if id.find(':') == Some(8) && id.starts_with("0000") { id[4..].to_owned() } else { id }
    });
    let attributes = [
        ("vendor", Some(Attribute::Text("nvidia".into()))),
        ("uuid", Some(Attribute::Text(uuid))),
        ("model", card.name().ok().map(Attribute::Text)),
        ("memory_mib", card.memory_info().ok().map(|memory| Attribute::Integer((memory.total >> 20) as i64))),
        ("pci_id", pci_id.map(Attribute::Text)),
    ];
    let attributes = attributes.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    Ok(Some(Device { address: index.into(), attributes }))
}

/// NVML ignores `CUDA_VISIBLE_DEVICES`, so it is applied here: indices or UUID prefixes, up to the first bad one.
fn only_visible(mut cards: Vec<Device>, list: &str, warnings: &mut Vec<String>) -> Vec<Device> {
    let found = cards.len();
    let take = |entry: &str| {
        let is_named = |card: &&Device| {
            card.address.as_str() == entry
                || (entry.starts_with("GPU-") && card.identities().iter().any(|name| name.starts_with(entry)))
        };
        let index = cards.iter().position(|card| is_named(&card))?;
        (cards.iter().filter(is_named).count() == 1).then(|| cards.remove(index))
    };
    let visible: Vec<_> = list.split(',').map(str::trim).map_while(take).collect();
    if visible.len() < found {
        let offered = visible.len();
        warnings.push(format!("CUDA_VISIBLE_DEVICES is {list:?}, so {offered} of the {found} NVIDIA GPUs are offered"));
    }
    visible
}

//! The made-up machine that simulated workers offer: eight cards, described as fully as detection describes real ones.

use allot_core::{Attribute, Device, Inventory, Mib, Resource, ResourceName, attribute};

pub(crate) const GPUS: u32 = 8;
const MODELS: [&str; 2] = ["NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB"];

fn card(machine: usize, index: u32) -> Device {
    let linked: Vec<_> = (0..GPUS).filter(|other| *other != index).map(|other| other.to_string()).collect();
    let texts = [
        (attribute::VENDOR, "nvidia".into()),
        (attribute::UUID, format!("GPU-{machine:08x}-{index:04x}-4000-8000-000000000000")),
        (attribute::MODEL, MODELS[machine % MODELS.len()].into()),
        ("compute_capability", "9.0".into()),
        (attribute::DRIVER, "570.86.15".into()),
        (attribute::NODES, format!("/dev/nvidia{index}")),
        (attribute::PCI_ID, format!("0000:{:02x}:00.0", 0x18 + 0x10 * index)),
        (attribute::PCI_SWITCH, format!("0000:{:02x}:00.0", 0x16 + 0x20 * (index / 2))),
        (attribute::LINKED, linked.join(",")),
    ];
    let numbers = [(attribute::MEMORY_MIB, 81_559), (attribute::NUMA_NODE, i64::from(index / 4))];
    let texts = texts.into_iter().map(|(key, text): (_, String)| (key.into(), Attribute::Text(text.into())));
    let numbers = numbers.into_iter().map(|(key, number)| (key.into(), Attribute::Integer(number)));
    Device { address: index.into(), attributes: texts.chain(numbers).collect() }
}

pub(crate) fn name(machine: usize) -> String {
    format!("node-{machine:06}")
}

/// There are two models, and ten zones.
pub(crate) fn inventory(machine: usize) -> Inventory {
    let cards = Resource::Devices((0..GPUS).map(|index| card(machine, index)).collect());
    let labels = [("zone".into(), format!("z{}", machine / 2 % 10))].into();
    Inventory { cores: 64, memory: Mib(512 << 10), resources: [(ResourceName::gpu(), cards)].into(), labels }
}

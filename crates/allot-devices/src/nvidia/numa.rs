//! Cards such as GH200 and GB200, whose memory the kernel has as NUMA nodes and counts in its own total.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::sysfs;

/// The first number after the label.
fn number_after(label: &str, file: PathBuf) -> Option<u64> {
    fs::read_to_string(file).ok()?.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}

/// How much of what the kernel calls the machine's memory is on NVIDIA's cards.
pub fn card_memory_in_total_mib(root: &Path) -> u64 {
    let cards = sysfs::entries(root.join("proc/driver/nvidia/gpus"), "").into_iter();
    let nodes: BTreeSet<_> = cards.filter_map(|(_, card)| number_after("Node:", card.join("numa_status"))).collect();
    let folders = nodes.iter().map(|node| root.join(format!("sys/devices/system/node/node{node}")));
    // A card that is not ready may name any node, and one with processors is never a card's.
    let of_cards = folders.filter(|node| sysfs::line(node.join("cpulist")).is_none());
    of_cards.filter_map(|node| number_after("MemTotal:", node.join("meminfo"))).sum::<u64>() >> 10
}

//! AMD GPUs and their partitions, through the compute driver's (KFD's) files.
//!
//! A GPU's address is its position among the GPU nodes, which is the order of ROCm's runtime. That skips a node which
//! it may not read or whose device file is missing, so those behind one have the runtime's number as `runtime_name`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use allot_core::{Attribute, Device, attribute};

use crate::faults::Finding;
use crate::probe::{Counters, Load, Look, Probe, ProcessUsage, described, integer, list, mib, text};
use crate::sysfs::{self, field, line, number, numbered};

const KFD: &str = "sys/class/kfd/kfd";
const XGMI: u64 = 11;
/// The attribute of a GPU that is there only to drive a screen.
pub(crate) const DISPLAY_ONLY: &str = "display_only";
/// The kernel's files do not say whether a GPU is part of a processor, and its memory tells nothing: Strix Halo shows as
/// little as a desktop Ryzen. But that has 2 compute units, and older ones up to 8, where ROCm's smallest has 12.
const FEWEST_COMPUTE_UNITS: u64 = 10;

struct Node {
    number: u32,
    address: u32,
    folder: PathBuf,
    properties: String,
    pci_id: Option<String>,
}

impl Node {
    fn get(&self, name: &str) -> Option<u64> {
        field(&self.properties, name).filter(|value| *value > 0)
    }

    fn render_file(root: &Path, properties: &str) -> Option<PathBuf> {
        field(properties, "drm_render_minor")
            .filter(|it| *it > 0)
            .map(|minor| root.join(format!("dev/dri/renderD{minor}")))
    }

    fn is_display_only(&self) -> bool {
        self.get("simd_count").zip(self.get("simd_per_cu")).is_some_and(|(all, each)| all / each < FEWEST_COMPUTE_UNITS)
    }

    fn is_on_card_of(&self, other: &Self) -> bool {
        (self.pci_id.is_some() && self.pci_id == other.pci_id)
            || self.get("unique_id").is_some_and(|id| other.get("unique_id") == Some(id))
    }

    /// Partitions of one card differ in the function number, which only the first really has.
    fn pci_id(root: &Path, properties: &str) -> Option<String> {
        let (domain, location) = (field(properties, "domain").unwrap_or(0), field(properties, "location_id")?);
        let id =
            |function: u64| format!("{domain:04x}:{:02x}:{:02x}.{function}", location >> 8 & 255, location >> 3 & 31);
        Some(
            Some(id(location & 7))
                .filter(|id| sysfs::pci_folder(root, id).join("mem_info_vram_used").exists())
                .unwrap_or(id(0)),
        )
    }

    /// The nodes that it has XGMI to.
    fn peers(&self) -> Vec<u64> {
        let links = ["io_links", "p2p_links"].iter().flat_map(|kind| numbered(self.folder.join(kind), ""));
        let links = links.filter_map(|(_, link)| fs::read_to_string(link.join("properties")).ok());
        links.filter(|link| field(link, "type") == Some(XGMI)).filter_map(|link| field(&link, "node_to")).collect()
    }

    /// 90402 is gfx942.
    fn architecture(&self) -> Option<String> {
        self.get("gfx_target_version").map(|it| format!("gfx{}{:x}{:x}", it / 10_000, it / 100 % 100, it % 100))
    }
}

/// What it takes to read one GPU's load.
struct Known {
    name: String,
    gpu_id: Option<u64>,
    /// Not set for a partition, since the card's figures are not its own.
    card: Option<PathBuf>,
}

pub(crate) struct Amd {
    root: PathBuf,
    known: Vec<Known>,
    errors: Counters,
    /// The nodes that are partitions, which one stays while its siblings cannot be read.
    partitions: BTreeSet<u32>,
    /// Those of them whose unique id is not their card's.
    with_own_ids: BTreeSet<u32>,
}

impl Amd {
    pub(crate) fn new(root: &Path) -> Self {
        let (known, errors, partitions, with_own_ids) = Default::default();
        Self { root: root.into(), known, errors, partitions, with_own_ids }
    }

    fn describe(&self, (index, node): (usize, &Node), all: &[Node], part: Option<u64>) -> Device {
        let card = node.pci_id.as_ref().map(|id| sysfs::pci_folder(&self.root, id));
        let unique = node.get("unique_id").map(|id| format!("GPU-{id:016x}"));
        // Newer kernels give each partition a unique id of its own, and older ones that of the card.
        let has_own_id = self.with_own_ids.contains(&node.number);
        let card_name = unique.clone().filter(|_| !has_own_id).or(node.pci_id.clone());
        let card_name = card_name.unwrap_or_else(|| format!("kfd-node-{}", node.number));
        let (uuid, identity) = match part {
            Some(_) if has_own_id => (unique, None),
            Some(part) => (None, Some(format!("{card_name}/{part}"))),
            None => (unique.clone(), unique.is_none().then(|| card_name.clone())),
        };
        let bank = fs::read_to_string(node.folder.join("mem_banks/0/properties")).unwrap_or_default();
        let bytes = field(&bank, "size_in_bytes").filter(|bytes| *bytes > 0).or(node.get("local_mem_size"));
        let peers = node.peers();
        let linked = all.iter().filter(|other| peers.contains(&other.number.into())).map(|other| other.address);
        let render = Node::render_file(&self.root, &node.properties);
        let facts = [
            (attribute::VENDOR, text(Some("amd"))),
            (attribute::UUID, text(uuid)),
            (attribute::IDENTITY, text(identity)),
            (attribute::PARENT, text(part.map(|_| card_name))),
            (attribute::MODEL, text(card.and_then(|card| line(card.join("product_name"))).or(node.architecture()))),
            ("architecture", text(node.architecture())),
            (attribute::MEMORY_MIB, integer(bytes.map(mib))),
            (DISPLAY_ONLY, node.is_display_only().then_some(Attribute::Flag(true))),
            (attribute::LINKED, list(linked)),
            (attribute::RUNTIME_NAME, integer(Some(index).filter(|index| *index != node.address as usize))),
            (attribute::NODES, text(render.as_ref().map(|path| path.display()))),
        ];
        described(node.address.into(), facts.into_iter().chain(sysfs::location(&self.root, node.pci_id.as_deref())))
    }

    /// In poison mode, as on MI300, such errors are counted as deferred.
    fn fault(&mut self, name: &str, card: &Path) -> Option<Finding> {
        let counts = fs::read_to_string(card.join("ras/umc_err_count")).ok()?;
        let count = field(&counts, "ue:")?.saturating_add(field(&counts, "de:").unwrap_or(0));
        self.errors.has_risen(name, count).then(|| "an uncorrectable memory error".to_owned().into())
    }

    /// Each process has a file for every GPU, so it counts only where it has memory or a queue.
    fn processes(processes: &[(u32, PathBuf)], gpu_id: u64) -> Vec<ProcessUsage> {
        let usage = |(pid, folder): &(u32, PathBuf)| {
            let bytes = number(folder.join(format!("vram_{gpu_id}")));
            let has_queue =
                || numbered(folder.join("queues"), "").iter().any(|it| number(it.1.join("gpuid")) == Some(gpu_id));
            (bytes > Some(0) || has_queue()).then(|| ProcessUsage {
                pid: *pid,
                memory_mib: bytes.map(mib),
                is_graphical: false,
            })
        };
        processes.iter().filter_map(usage).collect()
    }
}

impl Probe for Amd {
    fn look(&mut self) -> Look {
        let (mut look, mut nodes) = (Look::default(), Vec::new());
        for (number, folder) in numbered(self.root.join(KFD).join("topology/nodes"), "") {
            let address = (nodes.len() + look.detection.unusable.len()) as u32;
            // A processor's node can always be read.
            match fs::read_to_string(folder.join("properties")).map(|it| (field(&it, "simd_count"), it)) {
                Ok((Some(0), _)) => {}
                Ok((Some(_), properties)) => match Node::render_file(&self.root, &properties).filter(|it| !it.exists())
                {
                    Some(file) => {
                        look.add_unreadable("AMD GPU", address.into(), format!("{} is missing", file.display()))
                    }
                    None => {
                        let pci_id = Node::pci_id(&self.root, &properties);
                        nodes.push(Node { number, address, folder, properties, pci_id });
                    }
                },
                failed => {
                    let why = failed.err().map_or("it has no simd_count".into(), |error| error.to_string());
                    look.add_unreadable(
                        "AMD GPU",
                        address.into(),
                        format!("{} cannot be read: {why}", folder.display()),
                    );
                }
            }
        }
        self.known.clear();
        self.partitions.retain(|_| look.detection.trouble.is_some());
        self.with_own_ids.retain(|_| look.detection.trouble.is_some());
        for (index, node) in nodes.iter().enumerate() {
            if let Some(sibling) = nodes.iter().find(|other| other.number != node.number && other.is_on_card_of(node)) {
                self.partitions.insert(node.number);
                let has_own_id = node.get("unique_id").is_some_and(|id| sibling.get("unique_id") != Some(id));
                self.with_own_ids.extend(has_own_id.then_some(node.number));
            }
            let part = self
                .partitions
                .contains(&node.number)
                .then(|| node.get("drm_render_minor").unwrap_or(node.number.into()));
            let device = self.describe((index, node), &nodes, part);
            let (name, card) = (device.identity(), node.pci_id.as_ref().map(|id| sysfs::pci_folder(&self.root, id)));
            look.add(device, card.as_ref().and_then(|card| self.fault(&name, card)));
            self.known.push(Known {
                name,
                gpu_id: number(node.folder.join("gpu_id")),
                card: card.filter(|_| part.is_none()),
            });
        }
        look
    }

    fn loads(&mut self) -> BTreeMap<String, Load> {
        let processes = numbered(self.root.join(KFD).join("proc"), "");
        let load = |Known { name, gpu_id, card }: &Known| {
            let of_card = |file: &str| number(card.as_ref()?.join(file));
            let processes = gpu_id.map(|gpu_id| Self::processes(&processes, gpu_id));
            let of_processes = || processes.as_deref().map(ProcessUsage::total_mib);
            let memory_used_mib = of_card("mem_info_vram_used").map(mib).or_else(of_processes);
            let utilisation_percent = of_card("gpu_busy_percent").map(|percent| percent.min(100) as u32);
            (name.clone(), Load { utilisation_percent, memory_used_mib, processes })
        };
        self.known.iter().map(load).collect()
    }
}

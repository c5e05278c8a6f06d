//! Reading the kernel's files. Whatever cannot be read is simply not known.

use std::fs;
use std::path::{Path, PathBuf};

use allot_core::{Attribute, attribute};

use crate::probe::{integer, text};

/// No attribute in these files is meant to be longer.
const MAX_CHARS: usize = 200;

pub(crate) fn line(path: impl AsRef<Path>) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    let first =
        String::from_utf8_lossy(&bytes).lines().next()?.trim_matches(['\0', ' ']).chars().take(MAX_CHARS).collect();
    Some(first).filter(|line: &String| !line.is_empty())
}

pub(crate) fn number(path: impl AsRef<Path>) -> Option<u64> {
    line(path)?.parse().ok()
}

/// The number after `name` in a text of lines such as `simd_count 304`.
pub(crate) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.trim().parse().ok())
}

/// What is in the folder with a name that begins so, by the rest of its name.
pub(crate) fn entries(folder: impl AsRef<Path>, prefix: &str) -> Vec<(String, PathBuf)> {
    let named =
        |entry: fs::DirEntry| Some((entry.file_name().to_str()?.strip_prefix(prefix)?.to_owned(), entry.path()));
    let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(named).collect();
    entries.sort();
    entries
}

/// Those of them whose rest is a number, lowest first.
pub(crate) fn numbered(folder: impl AsRef<Path>, prefix: &str) -> Vec<(u32, PathBuf)> {
    let entries = entries(folder, prefix).into_iter();
    let mut numbered: Vec<_> = entries.filter_map(|(rest, path)| Some((rest.parse().ok()?, path))).collect();
    numbered.sort();
    numbered
}

/// The PCI ids on the way from the root complex to this device.
pub(crate) fn pci_chain(device: &Path) -> Vec<String> {
    let is_id =
        |part: &&str| part.matches(':').count() == 2 && part.chars().all(|c| c.is_ascii_hexdigit() || ":.".contains(c));
    let path = device.canonicalize().unwrap_or_default();
    path.iter().filter_map(|part| part.to_str()).filter(is_id).map(Into::into).collect()
}

pub(crate) fn pci_folder(root: &Path, pci_id: &str) -> PathBuf {
    root.join("sys/bus/pci/devices").join(pci_id)
}

/// Where a PCI device sits. All that is below one root port can talk without going through the processor.
pub(crate) fn location(root: &Path, pci_id: Option<&str>) -> [(&'static str, Option<Attribute>); 3] {
    let folder = pci_id.map(|id| pci_folder(root, id));
    let chain = folder.as_deref().map(pci_chain).unwrap_or_default();
    [
        (attribute::PCI_ID, text(pci_id)),
        (attribute::NUMA_NODE, integer(folder.and_then(|folder| number(folder.join("numa_node"))))),
        (attribute::PCI_SWITCH, text(chain.first().filter(|_| chain.len() > 2))),
    ]
}

//! FPGAs, through their drivers' files: cards under Xilinx's XRT, and the ports of cards under the kernel's DFL.
//!
//! An address is what the vendor's library takes: the PCI id of the user function, or the name of the port.

use std::path::{Path, PathBuf};

use allot_core::attribute;

use crate::faults::Finding;
use crate::probe::{Look, Probe, described, list, text};
use crate::sysfs::{self, entries, line, numbered};

/// Xilinx, Advantech, AWS and Arista.
const XRT_VENDORS: [&str; 4] = ["0x10ee", "0x13fe", "0x1d0f", "0x3475"];

pub(crate) struct Fpgas(pub(crate) PathBuf);

/// A file in a subdevice's folder, whose name ends differently on each card.
fn in_part(card: &Path, prefix: &str, file: &str) -> Option<String> {
    entries(card, prefix).iter().find_map(|(_, part)| line(part.join(file)))
}

/// Such as `0` or `0x0`.
fn is_zero(number: &str) -> bool {
    number.chars().all(|c| "0x".contains(c))
}

impl Fpgas {
    /// A card has a management function too, which is no place for work.
    fn xrt(&self, look: &mut Look) {
        for (pci_id, card) in entries(self.0.join("sys/bus/pci/devices"), "") {
            let is_ours = card.join("user_pf").exists()
                && line(card.join("vendor")).is_some_and(|vendor| XRT_VENDORS.contains(&vendor.as_str()));
            let Some(address) = pci_id.parse().ok().filter(|_| is_ours) else { continue };
            let nodes = numbered(card.join("drm"), "renderD").into_iter();
            let nodes = nodes.map(|(minor, _)| self.0.join(format!("dev/dri/renderD{minor}")).display().to_string());
            let serial = ["xmc.u.", "hwmon_sdm.u."].iter().find_map(|part| in_part(&card, part, "serial_num"));
            let facts = [
                (attribute::VENDOR, text(Some("xilinx"))),
                (attribute::IDENTITY, text(Some(&pci_id))),
                (attribute::MODEL, text(in_part(&card, "rom", "VBNV"))),
                ("timestamp", text(in_part(&card, "rom", "timestamp"))),
                ("logic_uuid", text(line(card.join("logic_uuids")))),
                (attribute::SERIAL, text(serial)),
                (attribute::NODES, list(nodes)),
            ];
            let is_unready = line(card.join("ready")).is_some_and(|flag| is_zero(&flag));
            let fault = is_unready.then(|| Finding::passing("XRT says that it is not ready; see `xbmgmt examine`"));
            look.add(described(address, facts.into_iter().chain(sysfs::location(&self.0, Some(&pci_id)))), fault);
        }
    }

    /// Ports are numbered across all cards, so a port's lasting name is its card and its place there.
    fn dfl(&self, look: &mut Look) {
        for (_, region) in numbered(self.0.join("sys/class/fpga_region"), "region") {
            let pci_id = sysfs::pci_chain(&region).pop();
            let of_card = |file: &str| line(sysfs::pci_folder(&self.0, pci_id.as_ref()?).join(file));
            for (place, (number, port)) in numbered(&region, "dfl-port.").into_iter().enumerate() {
                let name = format!("dfl-port.{number}");
                let facts = [
                    (attribute::VENDOR, text(Some("intel"))),
                    (
                        attribute::IDENTITY,
                        text(Some(pci_id.as_ref().map_or(name.clone(), |id| format!("{id}/{place}")))),
                    ),
                    (attribute::MODEL, text(of_card("device"))),
                    ("afu_id", text(line(port.join("afu_id")))),
                    (attribute::NODES, text(Some(self.0.join("dev").join(&name).display()))),
                ];
                let facts = facts.into_iter().chain(sysfs::location(&self.0, pci_id.as_deref()));
                let file = port.join("errors/errors");
                let fault = line(&file).filter(|bits| !is_zero(bits)).map(|bits| {
                    Finding::passing(format!(
                        "its port has the errors {bits}; once no work runs there, write {bits} to {} to clear them",
                        file.display()
                    ))
                });
                look.add(described(name.parse().expect("a valid address"), facts), fault);
            }
        }
    }
}

impl Probe for Fpgas {
    fn look(&mut self) -> Look {
        let mut look = Look::default();
        self.xrt(&mut look);
        self.dfl(&mut look);
        look
    }
}

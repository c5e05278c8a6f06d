//! How NVIDIA cards are connected.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use allot_core::{Attribute, attribute};
use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus, TopologyLevel};

use super::{Card, pci_id};
use crate::probe::{integer, list};

const MOST_LINKS: u32 = 36;
/// Asking takes hundreds of calls, and links seldom change while the cards stay.
const ASK_AGAIN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Links {
    /// When it was asked, and of which cards.
    asked: Option<(Instant, Vec<(u32, String)>)>,
    peers: BTreeMap<u32, BTreeSet<u32>>,
    /// A switch goes by the lowest card below it.
    switches: BTreeMap<u32, u32>,
}

/// Any error means that there is no such link.
fn far_ends(card: &Card<'_>) -> Vec<String> {
    let links = (0..MOST_LINKS).map(|number| card.handle.link_wrapper_for(number));
    let active = links.filter(|link| link.is_active().unwrap_or(false));
    active.filter_map(|link| Some(pci_id(&link.remote_pci_info().ok()?.bus_id))).collect()
}

impl Links {
    pub(super) fn renew(&mut self, nvml: &Nvml, cards: &[Card<'_>]) {
        let names: Vec<_> = cards.iter().map(|card| (card.index, card.uuid.clone())).collect();
        if self.asked.as_ref().is_some_and(|(at, of)| at.elapsed() < ASK_AGAIN && *of == names) {
            return;
        }
        *self = Self { asked: Some((Instant::now(), names)), ..Self::default() };
        for (at, card) in cards.iter().enumerate().skip(1) {
            let ends = far_ends(card);
            for earlier in &cards[..at] {
                // A link that ends at an NVSwitch names no card.
                let status = || card.handle.p2p_status(&earlier.handle, P2pCapabilitiesIndex::NvLink);
                if earlier.pci_id.as_ref().is_some_and(|id| ends.contains(id)) || matches!(status(), Ok(P2pStatus::Ok))
                {
                    self.peers.entry(card.index).or_default().insert(earlier.index);
                    self.peers.entry(earlier.index).or_default().insert(card.index);
                }
                let level = nvml.device_by_index(earlier.index).and_then(|it| card.handle.topology_common_ancestor(it));
                if matches!(level, Ok(TopologyLevel::Internal | TopologyLevel::Single | TopologyLevel::Multiple)) {
                    let switch = *self.switches.entry(earlier.index).or_insert(earlier.index);
                    self.switches.entry(card.index).or_insert(switch);
                }
            }
        }
    }

    pub(super) fn of(&self, index: u32) -> [(&'static str, Option<Attribute>); 2] {
        let (peers, switch) = (self.peers.get(&index).into_iter().flatten(), self.switches.get(&index).copied());
        [(attribute::LINKED, list(peers)), (attribute::PCI_SWITCH, integer(switch))]
    }
}

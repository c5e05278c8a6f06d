//! The calls about connections.

use crate::{Handle, INVALID_ARGUMENT, NOT_SUPPORTED, PciInfo, ask, copy_text, find, put};

const NVLINK: u32 = 2;
const P2P_NOT_SUPPORTED: u32 = 5;
const ONE_SWITCH: u32 = 10;
const SYSTEM: u32 = 50;

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkState(card: Handle, link: u32, is_active: &mut u32) -> u32 {
    ask(card, |card| match card.links.get(link as usize) {
        None if card.links.is_empty() => Err(NOT_SUPPORTED),
        end => end.map(|end| *is_active = end.is_some().into()).ok_or(INVALID_ARGUMENT),
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkRemotePciInfo_v2(card: Handle, link: u32, pci: &mut PciInfo) -> u32 {
    ask(card, |card| copy_text(card.links.into_iter().nth(link as usize).flatten(), &mut pci.bus_id))
}

/// It knows only of switches, so that a test of direct links rests on their far ends.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetP2PStatus(one: Handle, other: Handle, capability: u32, status: &mut u32) -> u32 {
    ask(one, |one| {
        let is_so = capability != NVLINK || (one.fabric.is_some() && one.fabric == find(other)?.fabric);
        put(status, Some(if is_so { 0 } else { P2P_NOT_SUPPORTED }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTopologyCommonAncestor(one: Handle, other: Handle, level: &mut u32) -> u32 {
    ask(one, |one| {
        put(level, one.switch.zip(find(other)?.switch).map(|(a, b)| if a == b { ONE_SWITCH } else { SYSTEM }))
    })
}

#[repr(C)]
struct FabricInfo {
    cluster: [u8; 16],
    status: u32,
    clique: u32,
    state: u8,
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGpuFabricInfo(card: Handle, info: &mut FabricInfo) -> u32 {
    ask(card, |card| card.fabric_state.map(|both| (info.state, info.status) = both).ok_or(NOT_SUPPORTED))
}

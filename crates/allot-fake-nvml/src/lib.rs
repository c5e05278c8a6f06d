//! A stand-in for `libnvidia-ml.so.1`, so that tests reach detection through the real loader and bindings.
//!
//! The machine is described by the JSON file named in `ALLOT_FAKE_NVML`; `tests/nvml/` has examples. A field that a
//! card leaves out answers NOT_SUPPORTED. Signatures and layouts follow `nvml.h`.

#![allow(unsafe_code, non_snake_case, reason = "this is a C interface")]

use std::ffi::{c_char, c_uint};
use std::sync::LazyLock;

use serde::Deserialize;

const SUCCESS: c_uint = 0;
const INVALID_ARGUMENT: c_uint = 2;
const NOT_SUPPORTED: c_uint = 3;
const INSUFFICIENT_SIZE: c_uint = 7;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Machine {
    /// What `nvmlInit_v2` returns.
    #[serde(default)]
    init_error: c_uint,
    #[serde(default)]
    cards: Vec<Card>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Card {
    /// What asking for the card's handle returns.
    #[serde(default)]
    error: c_uint,
    uuid: Option<String>,
    name: Option<String>,
    memory_mib: Option<u64>,
    bus_id: Option<String>,
    mig: Option<bool>,
}

static MACHINE: LazyLock<Machine> = LazyLock::new(|| {
    let path = std::env::var("ALLOT_FAKE_NVML").expect("ALLOT_FAKE_NVML names a file");
    serde_json::from_slice(&std::fs::read(path).expect("the file is readable")).expect("the file describes a machine")
});

#[repr(C)]
struct Memory {
    version: c_uint,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
struct PciInfo {
    legacy_bus_id: [u8; 16],
    numbers: [c_uint; 5],
    bus_id: [u8; 32],
}

fn copy_text(text: Option<&String>, buffer: &mut [u8]) -> c_uint {
    let Some(text) = text else { return NOT_SUPPORTED };
    let Some((end, start)) = buffer.get_mut(..=text.len()).and_then(<[u8]>::split_last_mut) else {
        return INSUFFICIENT_SIZE;
    };
    start.copy_from_slice(text.as_bytes());
    *end = 0;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> c_uint {
    MACHINE.init_error
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> c_uint {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut c_uint) -> c_uint {
    *count = MACHINE.cards.len() as c_uint;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, handle: &mut *const Card) -> c_uint {
    let Some(card) = MACHINE.cards.get(index as usize) else { return INVALID_ARGUMENT };
    *handle = card;
    card.error
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(card: &Card, buffer: *mut c_char, length: c_uint) -> c_uint {
    // SAFETY: the caller passes a buffer of `length` bytes, as nvml.h requires.
    copy_text(card.uuid.as_ref(), unsafe { std::slice::from_raw_parts_mut(buffer.cast(), length as usize) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(card: &Card, buffer: *mut c_char, length: c_uint) -> c_uint {
    // SAFETY: the caller passes a buffer of `length` bytes, as nvml.h requires.
    copy_text(card.name.as_ref(), unsafe { std::slice::from_raw_parts_mut(buffer.cast(), length as usize) })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(card: &Card, memory: &mut Memory) -> c_uint {
    let Some(mib) = card.memory_mib else { return NOT_SUPPORTED };
    (memory.total, memory.free) = (mib << 20, mib << 20);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPciInfo_v3(card: &Card, pci: &mut PciInfo) -> c_uint {
    copy_text(card.bus_id.as_ref(), &mut pci.bus_id)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(card: &Card, current: &mut c_uint, pending: &mut c_uint) -> c_uint {
    let Some(enabled) = card.mig else { return NOT_SUPPORTED };
    (*current, *pending) = (enabled.into(), enabled.into());
    SUCCESS
}

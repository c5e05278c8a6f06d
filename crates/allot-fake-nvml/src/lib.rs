//! A stand-in for `libnvidia-ml.so.1`, so that tests reach detection through the real loader and bindings.
//!
//! The machine is described by the JSON file named in `ALLOT_FAKE_NVML`; `tests/nvml/` has examples. Signatures and
//! layouts follow `nvml.h`. A handle is a number: the card's index plus 1, and 256 times an instance's slot plus 1.

#![allow(unsafe_code, non_snake_case, reason = "this is a C interface")]

mod cuda;
mod health;
mod links;
mod machine;
mod processes;

use std::ffi::c_char;

use self::machine::{Card, Machine};

type Handle = usize;
type Answer = Result<(), u32>;

const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NO_PERMISSION: u32 = 4;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const FUNCTION_NOT_FOUND: u32 = 13;

fn find(handle: Handle) -> Result<Card, u32> {
    let card = Machine::now().cards.into_iter().nth(handle % 256 - 1).ok_or(INVALID_ARGUMENT)?;
    match (card.error, (handle / 256).checked_sub(1)) {
        (0, None) => Ok(card),
        (0, Some(slot)) => {
            card.slots.into_iter().nth(slot).ok_or(INVALID_ARGUMENT)?.ok_or(card.empty_slot_error.unwrap_or(NOT_FOUND))
        }
        (error, _) => Err(error),
    }
}

fn ask(handle: Handle, answer: impl FnOnce(Card) -> Answer) -> u32 {
    find(handle).and_then(answer).err().unwrap_or(0)
}

fn put<T>(place: &mut T, value: Option<T>) -> Answer {
    value.map(|value| *place = value).ok_or(NOT_SUPPORTED)
}

fn copy_text(text: Option<String>, buffer: &mut [u8]) -> Answer {
    let text = text.ok_or(NOT_SUPPORTED)? + "\0";
    buffer.get_mut(..text.len()).map(|start| start.copy_from_slice(text.as_bytes())).ok_or(INSUFFICIENT_SIZE)
}

/// # Safety
///
/// The buffer must have `length` bytes, as nvml.h requires of every caller.
unsafe fn copy_to(text: Option<String>, buffer: *mut c_char, length: u32) -> Answer {
    // SAFETY: that is the caller's promise.
    copy_text(text, unsafe { std::slice::from_raw_parts_mut(buffer.cast(), length as usize) })
}

#[repr(C)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
struct PciInfo {
    legacy_bus_id: [u8; 16],
    numbers: [u32; 5],
    bus_id: [u8; 32],
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    Machine::now().init_error
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetDriverVersion(buffer: *mut c_char, length: u32) -> u32 {
    // SAFETY: the arguments are passed on as they came.
    unsafe { copy_to(Machine::now().driver, buffer, length) }.err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut u32) -> u32 {
    *count = Machine::now().cards.len() as u32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut Handle) -> u32 {
    *handle = index as usize + 1;
    ask(*handle, |_| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(card: Handle, buffer: *mut c_char, length: u32) -> u32 {
    // SAFETY: the arguments are passed on as they came.
    ask(card, |card| unsafe { copy_to(card.uuid, buffer, length) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(card: Handle, buffer: *mut c_char, length: u32) -> u32 {
    // SAFETY: the arguments are passed on as they came.
    ask(card, |card| unsafe { copy_to(card.name, buffer, length) })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(card: Handle, memory: &mut Memory) -> u32 {
    ask(card, |card| {
        memory.used = card.processes.iter().flatten().map(|[_, mib]| u64::from(*mib) << 20).sum();
        if Machine::now().driver.is_some_and(|driver| driver.starts_with("470.")) {
            Err(FUNCTION_NOT_FOUND)
        } else if card.mig == Some(true) {
            Err(NO_PERMISSION)
        } else {
            put(&mut memory.total, card.memory_mib.map(|mib| mib << 20))
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPciInfo_v3(card: Handle, pci: &mut PciInfo) -> u32 {
    ask(card, |card| copy_text(card.bus_id, &mut pci.bus_id))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMinorNumber(card: Handle, minor: &mut u32) -> u32 {
    ask(card, |card| put(minor, card.minor))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCudaComputeCapability(card: Handle, major: &mut i32, minor: &mut i32) -> u32 {
    ask(card, |card| card.capability.map(|both| [*major, *minor] = both).ok_or(NOT_SUPPORTED))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(card: Handle, current: &mut u32, pending: &mut u32) -> u32 {
    ask(card, |card| card.mig.map(|is_on| [*current, *pending] = [is_on.into(); 2]).ok_or(NOT_SUPPORTED))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMaxMigDeviceCount(card: Handle, count: &mut u32) -> u32 {
    ask(card, |card| put(count, Some(card.slots.len() as u32)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(card: Handle, slot: u32, handle: &mut Handle) -> u32 {
    *handle = card + 256 * (slot as usize + 1);
    ask(*handle, |_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGpuInstanceId(instance: Handle, id: &mut u32) -> u32 {
    ask(instance, |instance| put(id, instance.ids.map(|ids| ids[0])))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeInstanceId(instance: Handle, id: &mut u32) -> u32 {
    ask(instance, |instance| put(id, instance.ids.map(|ids| ids[1])))
}

//! The calls that list processes, with the layouts that different drivers have had.

use crate::machine::Machine;
use crate::{FUNCTION_NOT_FOUND, Handle, INSUFFICIENT_SIZE, NOT_SUPPORTED, ask};

const NO_INSTANCES: u64 = u64::MAX;

/// # Safety
///
/// The list must have room for `count` records of `words` 8-byte words.
unsafe fn write(card: Handle, is_graphics: bool, words: usize, count: &mut u32, list: *mut u64) -> u32 {
    ask(card, |card| {
        let processes = if is_graphics { card.graphics } else { card.processes.ok_or(NOT_SUPPORTED)? };
        if std::mem::replace(count, processes.len() as u32) < *count {
            return Err(INSUFFICIENT_SIZE);
        }
        for (at, [pid, mib]) in processes.into_iter().enumerate() {
            let record = [pid.into(), u64::from(mib) << 20, NO_INSTANCES, 0];
            // SAFETY: that is the caller's promise.
            unsafe { list.add(at * words).copy_from(record.as_ptr(), words) };
        }
        Ok(())
    })
}

/// # Safety
///
/// As for [`write`], with the records of this driver.
unsafe fn third_version(card: Handle, is_graphics: bool, count: &mut u32, list: *mut u64) -> u32 {
    let words = match Machine::now().driver.as_deref() {
        Some("535.98") => return FUNCTION_NOT_FOUND,
        Some("535.43.02" | "535.54.03" | "535.86.05") => 4,
        _ => 3,
    };
    // SAFETY: the arguments are passed on as they came.
    unsafe { write(card, is_graphics, words, count, list) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(card: Handle, count: &mut u32, list: *mut u64) -> u32 {
    // SAFETY: the arguments are passed on as they came.
    unsafe { third_version(card, false, count, list) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetGraphicsRunningProcesses_v3(card: Handle, count: &mut u32, list: *mut u64) -> u32 {
    // SAFETY: the arguments are passed on as they came.
    unsafe { third_version(card, true, count, list) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v2(card: Handle, count: &mut u32, list: *mut u64) -> u32 {
    // SAFETY: the arguments are passed on as they came.
    unsafe { write(card, false, 3, count, list) }
}

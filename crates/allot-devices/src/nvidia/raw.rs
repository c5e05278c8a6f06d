//! The calls into NVIDIA's libraries for which the bindings have nothing safe, or nothing right.

#![allow(unsafe_code, reason = "these are C functions")]

use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::{Device as Handle, Nvml};

use super::DriverVersion;

/// How many processes there is room for at the first try, and how often a list that keeps growing is asked for.
const FIRST_ROOM: u32 = 64;
const TRIES: usize = 4;
/// The drivers whose third version of the call writes records of four 8-byte words, and not of three.
const WITH_LONG_RECORDS: std::ops::RangeInclusive<DriverVersion> = DriverVersion(535, 43)..=DriverVersion(535, 86);
const LONGEST_RECORD_WORDS: usize = 4;

/// The GPU instance and the compute instance of a MIG instance.
pub(super) fn instance_ids(nvml: &Nvml, instance: &Handle<'_>) -> Option<(u32, u32)> {
    let ask = |function: &Result<unsafe extern "C" fn(_, *mut u32) -> u32, _>| {
        let mut id = 0;
        // SAFETY: the handle comes from this library, which outlives it, and the call writes one unsigned int.
        (unsafe { function.as_ref().ok()?(instance.handle(), &raw mut id) } == 0).then_some(id)
    };
    ask(&nvml.lib().nvmlDeviceGetGpuInstanceId).zip(ask(&nvml.lib().nvmlDeviceGetComputeInstanceId))
}

/// `nvmlGpuFabricInfo_t`.
#[repr(C)]
#[derive(Default)]
pub(super) struct FabricInfo {
    cluster: [u8; 16],
    /// Means something only once the state says that registering is over.
    pub(super) status: u32,
    clique: u32,
    pub(super) state: u8,
}

pub(super) fn fabric_info(nvml: &Nvml, card: &Handle<'_>) -> Option<FabricInfo> {
    let (function, mut info) = (nvml.lib().nvmlDeviceGetGpuFabricInfo.as_ref().ok()?, FabricInfo::default());
    // SAFETY: the handle comes from this library, and the call writes one structure of this layout.
    (unsafe { function(card.handle(), (&raw mut info).cast()) } == 0).then_some(info)
}

#[derive(Clone, Copy)]
pub(super) enum Context {
    Compute,
    Graphics,
}

/// A process, and the bytes of the device's memory that it holds if that is known.
pub(super) type ProcessRecord = (u32, Option<u64>);

/// `call` is given the room in records, which it replaces with their number, and a buffer with that room.
fn read_records(words: usize, call: impl Fn(&mut u32, *mut u64) -> u32) -> Result<Vec<ProcessRecord>, NvmlError> {
    let mut room = FIRST_ROOM;
    for _ in 0..TRIES {
        let (mut buffer, mut count) = (vec![0_u64; room as usize * LONGEST_RECORD_WORDS], room);
        match nvml_try(call(&mut count, buffer.as_mut_ptr())) {
            Err(NvmlError::InsufficientSize(_)) => room = count.max(room).saturating_mul(2),
            Err(error) => return Err(error),
            Ok(()) => {
                let record = |record: &[u64]| {
                    let [a, b, c, d, ..] = record[0].to_ne_bytes();
                    (u32::from_ne_bytes([a, b, c, d]), Some(record[1]).filter(|bytes| *bytes != u64::MAX))
                };
                return Ok(buffer.chunks(words).take(count.min(room) as usize).map(record).collect());
            }
        }
    }
    Err(NvmlError::InsufficientSize(None))
}

/// The processes that have such a context on the device. Drivers before 510, and 535.98, lack the call's third version.
pub(super) fn processes(
    nvml: &Nvml,
    device: &Handle<'_>,
    context: Context,
    driver: Option<DriverVersion>,
) -> Option<Vec<ProcessRecord>> {
    let library = nvml.lib();
    let (third, second) = match context {
        Context::Compute => {
            (&library.nvmlDeviceGetComputeRunningProcesses_v3, &library.nvmlDeviceGetComputeRunningProcesses_v2)
        }
        Context::Graphics => {
            (&library.nvmlDeviceGetGraphicsRunningProcesses_v3, &library.nvmlDeviceGetGraphicsRunningProcesses_v2)
        }
    };
    let words = if driver.is_some_and(|it| WITH_LONG_RECORDS.contains(&it)) { LONGEST_RECORD_WORDS } else { 3 };
    // SAFETY: the handle comes from this library, and the buffer has room for `count` of the longest records.
    let listed =
        third.as_ref().map(|it| read_records(words, |count, list| unsafe { it(device.handle(), count, list.cast()) }));
    match listed {
        Err(_) | Ok(Err(NvmlError::FunctionNotFound)) => {
            let second = second.as_ref().ok()?;
            // SAFETY: as above.
            read_records(3, |count, list| unsafe { second(device.handle(), count, list.cast()) }).ok()
        }
        Ok(listed) => listed.ok(),
    }
}

/// What `cuInit` returns. CUDA cannot be shut down again, so this is for a process that is about to exit.
pub(super) fn start_cuda() -> Option<u32> {
    // SAFETY: this is the driver's own library, whose `cuInit` takes flags and returns a status. It is never unloaded.
    unsafe {
        let cuda = std::mem::ManuallyDrop::new(libloading::Library::new("libcuda.so.1").ok()?);
        Some(cuda.get::<unsafe extern "C" fn(u32) -> u32>(b"cuInit").ok()?(0))
    }
}

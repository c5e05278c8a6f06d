//! As much of `libcuda.so.1` as `tests/gpu/cuda_report.py` calls, so that the check for real GPUs is itself tested.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::machine::{Card, Machine, contexts};

const NO_DEVICE: u32 = 100;
const CONTEXT_MIB: usize = 300;

/// The index of the card on which the latest context was made.
static CURRENT: AtomicUsize = AtomicUsize::new(0);

/// As CUDA does, it counts only the cards whose files it can open. A machine may be described without any.
fn may_open(card: &Card) -> bool {
    let file = card.minor.map(|minor| contexts().with_file_name(format!("dev/nvidia{minor}")));
    file.is_none_or(|file| !file.exists() || std::fs::File::open(file).is_ok())
}

fn take_memory(mib: usize) -> u32 {
    let line = format!("{} {} {mib}\n", std::process::id(), CURRENT.load(Ordering::Relaxed));
    let file = std::fs::File::options().create(true).append(true).open(contexts());
    file.and_then(|mut file| file.write_all(line.as_bytes())).is_err().into()
}

/// The index and the UUID of each card that this process may see.
fn visible() -> Vec<(usize, String)> {
    let machine = Machine::now();
    let openable = machine.cards.into_iter().enumerate().filter(|(_, card)| may_open(card));
    let mut all: Vec<_> = openable.map(|(index, card)| (index, card.uuid.unwrap_or_default())).collect();
    if machine.cuda_counts_backwards {
        all.reverse();
    }
    let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else { return all };
    let named =
        |entry: &str| entry.parse().map_or_else(|_| all.iter().find(|it| it.1 == entry), |at: usize| all.get(at));
    list.split(',').map_while(named).cloned().collect()
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> u32 {
    if visible().is_empty() { NO_DEVICE } else { Machine::now().cuda_error }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut u32) -> u32 {
    *count = visible().len() as u32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut u32, ordinal: u32) -> u32 {
    *device = ordinal;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: u32) -> u32 {
    let digits = visible()[device as usize].1["GPU-".len()..].replace('-', "");
    *uuid = u128::from_str_radix(&digits, 16).expect("the UUID is in hexadecimal").to_be_bytes();
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(_context: &mut usize, _flags: u32, device: u32) -> u32 {
    CURRENT.store(visible()[device as usize].0, Ordering::Relaxed);
    take_memory(CONTEXT_MIB)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(_address: &mut u64, bytes: usize) -> u32 {
    take_memory(bytes >> 20)
}

//! Facts about this machine and this boot.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use allot_core::Mib;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Left to the system when the memory to offer is not set, as in Spark.
const SYSTEM_MEMORY_MIB: u64 = 1024;

/// The cores that this process may use.
pub fn machine_cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

fn installed_memory_mib() -> u64 {
    let info = rustix::system::sysinfo();
    ((u128::from(info.totalram) * u128::from(info.mem_unit)) >> 20) as u64
}

/// The memory that this process may use, which in a container is less than the machine has.
pub(crate) fn memory_mib() -> u64 {
    installed_memory_mib().min(super::cgroup::memory_limit().map_or(u64::MAX, |bytes| bytes >> 20))
}

/// What to offer of that, given how much of the installed memory belongs to devices.
pub(crate) fn spare_memory(of_devices_mib: u64) -> Mib {
    let total_mib = memory_mib().min(installed_memory_mib().saturating_sub(of_devices_mib));
    Mib(total_mib.saturating_sub(SYSTEM_MEMORY_MIB).max(total_mib / 2).try_into().unwrap_or(u32::MAX))
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().replace(|c: char| c == '/' || c.is_control(), "-")
}

/// Never falls within one boot, whatever is done to the wall clock.
pub(crate) fn nanoseconds_since_boot() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Lets this process open as many files as it may, since each connection and executor takes some. Returns the limit
/// that it had, which is the one that commands expect.
pub fn raise_open_files_limit() -> Option<u64> {
    static AT_FIRST: std::sync::OnceLock<Option<u64>> = std::sync::OnceLock::new();
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    *AT_FIRST.get_or_init(|| limit.current)
}

/// Empty if the file cannot be read.
fn value_in(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

/// Changes with every boot.
pub(crate) fn boot_id() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default()
}

/// That of the mainboard or the virtual machine. Empty for any account but root.
pub(crate) fn firmware_uuid() -> String {
    value_in("/sys/class/dmi/id/product_uuid")
}

pub(crate) fn machine_id() -> String {
    value_in("/etc/machine-id")
}

/// The addresses that the machine's network cards came with. Bridges, tunnels and containers' interfaces have no
/// device.
pub(crate) fn network_card_addresses() -> BTreeSet<String> {
    let interfaces = fs::read_dir("/sys/class/net").into_iter().flatten().flatten().map(|entry| entry.path());
    let cards =
        interfaces.filter(|path| path.join("device").exists() && value_in(path.join("addr_assign_type")) == "0");
    cards.map(|path| value_in(path.join("address"))).filter(|address| !address.is_empty()).collect()
}

//! Reads a file of `/proc` with `procfs`.

use procfs::FromRead;

/// None if the process has gone. `procfs` refuses a whole file for one byte that is not UTF-8, which any user can put
/// in a process's name or a mount point, so such bytes are replaced first.
pub(crate) fn read<T: FromRead>(process: impl std::fmt::Display, file: &str) -> Option<T> {
    let bytes = std::fs::read(format!("/proc/{process}/{file}")).ok()?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

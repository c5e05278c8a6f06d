//! Makes the master's allocators give memory back to the system. Rust code uses mimalloc, and SQLite the C library.

use std::convert::Infallible;
use std::time::Duration;

const PURGE_INTERVAL: Duration = Duration::from_secs(1);

/// mimalloc returns memory a second after it was freed, but looks at the time only while it is in heavy use. A master
/// that falls idle would keep its peak.
pub(crate) async fn keep_purging() -> Infallible {
    loop {
        tokio::time::sleep(PURGE_INTERVAL).await;
        mimalloc::collect(false);
    }
}

/// glibc otherwise raises this limit to the largest buffer that it has seen, and keeps all below that for ever. A few
/// large submissions would then leave each of the master's threads with tens of megabytes.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code, reason = "no crate wraps this call")]
pub(crate) fn release_large_buffers() {
    const LARGE_BYTES: libc::c_int = 1 << 20;
    // SAFETY: `mallopt` takes two plain numbers, and holds the allocator's own lock while it sets them.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, LARGE_BYTES);
    }
}

#[cfg(not(target_env = "gnu"))]
pub(crate) fn release_large_buffers() {}

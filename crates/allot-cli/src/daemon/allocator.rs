//! Makes the C library give large buffers back to the system.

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

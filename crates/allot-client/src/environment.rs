//! The environment that submitted work inherits.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Whether only Allot may set the variable, because it names devices, a task, an executor or a credential.
pub fn is_reserved_variable(name: &OsStr) -> bool {
    const NAMES: [&str; 15] = [
        "CUDA_VISIBLE_DEVICES",
        "CUDA_DEVICE_ORDER",
        "NVIDIA_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
        "ALLOT_APP_ID",
        "ALLOT_TASK_ID",
        "ALLOT_ENTRY",
        "ALLOT_STAGE",
        "ALLOT_ATTEMPT",
        "ALLOT_RESOURCES",
        "ALLOT_TOKEN",
        "ALLOT_TOKEN_FILE",
        "ALLOT_EXECUTOR",
    ];
    NAMES.iter().any(|reserved| name == *reserved) || name.as_bytes().starts_with(b"ALLOT_RESOURCE_")
}

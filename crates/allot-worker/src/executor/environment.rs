//! The variables that tell a task what it was granted.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use allot_core::{Grant, Holding};
use allot_proto::v1::ExecutorName;
use serde_json::json;

use super::MARKER;
use crate::folder;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Whether only Allot may set the variable: it names devices, a task of ours, or a credential.
pub fn is_reserved_variable(name: &std::ffi::OsStr) -> bool {
    const NAMES: [&str; 13] = [
        "CUDA_VISIBLE_DEVICES",
        "CUDA_DEVICE_ORDER",
        "NVIDIA_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
        "ALLOT_APP_ID",
        "ALLOT_TASK_ID",
        "ALLOT_ENTRY",
        "ALLOT_RESOURCES",
        "ALLOT_TOKEN",
        "ALLOT_TOKEN_FILE",
        MARKER,
    ];
    NAMES.iter().any(|reserved| name == *reserved) || name.as_bytes().starts_with(b"ALLOT_RESOURCE_")
}

/// The submitted environment, with ours in place of whatever it said about devices.
pub(super) fn complete(env: &mut BTreeMap<OsString, OsString>, name: &ExecutorName, grant: &Grant) {
    env.retain(|name, _| !is_reserved_variable(name));
    env.entry("PATH".into()).or_insert_with(|| std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into()));
    if let Some(home) = std::env::var_os("HOME") {
        env.entry("HOME".into()).or_insert(home);
    }
    let mut set = |name: &str, value: &str| drop(env.insert(name.into(), value.into()));
    set("ALLOT_APP_ID", &name.app_id);
    set("ALLOT_TASK_ID", "0");
    set(MARKER, &folder::key(name));
    // Unset would show every card. And only in this order does CUDA number the cards as NVML does.
    set("CUDA_VISIBLE_DEVICES", "");
    set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");

    let mut all = serde_json::Map::new();
    for (resource, holding) in &grant.resources {
        let (plain, described) = match holding {
            Holding::Quantity(count) => (count.to_string(), json!({"count": count})),
            Holding::Devices { addresses, share } => {
                let addresses: Vec<_> = addresses.iter().map(|address| address.as_str()).collect();
                let plain = addresses.join(",");
                if resource.as_str() == "gpu" {
                    set("CUDA_VISIBLE_DEVICES", &plain);
                }
                (plain, json!({"addresses": addresses, "share": share.to_f64()}))
            }
        };
        let suffix = resource.as_str().to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        set(&format!("ALLOT_RESOURCE_{suffix}"), &plain);
        all.insert(resource.to_string(), described);
    }
    set("ALLOT_RESOURCES", &serde_json::Value::Object(all).to_string());
}

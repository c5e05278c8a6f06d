//! What work has used, and what it has reserved.

use std::collections::BTreeMap;

use allot_proto::v1;
use allot_proto::words::reserved_memory;
use serde::Serialize;

/// Each is null if it was not measured.
#[derive(Serialize)]
pub(crate) struct Used {
    cpu_ms: Option<u64>,
    peak_memory_mib: Option<u32>,
    gpu_utilisation_percent: Option<f64>,
    peak_gpu_memory_mib: Option<u32>,
}

impl From<Option<v1::Used>> for Used {
    fn from(used: Option<v1::Used>) -> Self {
        Self {
            cpu_ms: used.map(|used| used.cpu_ms),
            peak_memory_mib: used.map(|used| used.peak_memory_mib),
            gpu_utilisation_percent: used.and_then(|used| used.gpu_utilisation_percent()),
            peak_gpu_memory_mib: used.and_then(|used| used.peak_gpu_memory_mib),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Usage {
    #[serde(flatten)]
    used: Used,
    reserved: Reserved,
}

#[derive(Serialize)]
struct Reserved {
    core_ms: u64,
    memory_mib: Option<u32>,
    device_ms: BTreeMap<String, u64>,
}

impl From<&v1::Application> for Usage {
    fn from(app: &v1::Application) -> Self {
        let v1::Consumption { device_ms, core_ms, used } = app.usage.clone().unwrap_or_default();
        let memory_mib = reserved_memory(app).map(|memory| memory.0);
        Self { used: used.into(), reserved: Reserved { core_ms, memory_mib, device_ms } }
    }
}

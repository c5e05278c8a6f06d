//! What work has held and used.

use allot_core::{Consumption, Mib, Used};

use crate::v1;

impl From<Used> for v1::Used {
    fn from(Used { cpu_ms, peak_memory, gpu_sampled_ms, gpu_busy_ms, peak_gpu_memory }: Used) -> Self {
        let (peak_memory_mib, peak_gpu_memory_mib) = (peak_memory.0, peak_gpu_memory.map(|peak| peak.0));
        Self { cpu_ms, peak_memory_mib, gpu_sampled_ms, gpu_busy_ms, peak_gpu_memory_mib }
    }
}

impl From<v1::Used> for Used {
    fn from(v1::Used { cpu_ms, peak_memory_mib, gpu_sampled_ms, gpu_busy_ms, peak_gpu_memory_mib }: v1::Used) -> Self {
        let (peak_memory, peak_gpu_memory) = (Mib(peak_memory_mib), peak_gpu_memory_mib.map(Mib));
        Self { cpu_ms, peak_memory, gpu_sampled_ms, gpu_busy_ms, peak_gpu_memory }
    }
}

impl From<Consumption> for v1::Consumption {
    fn from(Consumption { device_ms, core_ms, used }: Consumption) -> Self {
        let device_ms = device_ms.into_iter().map(|(name, ms)| (name.to_string(), ms)).collect();
        Self { device_ms, core_ms, used: used.map(Into::into) }
    }
}

impl v1::Used {
    /// The mean, from 0 to 100, if any was measured.
    pub fn gpu_utilisation_percent(&self) -> Option<f64> {
        (self.gpu_sampled_ms > 0).then(|| 100. * self.gpu_busy_ms as f64 / self.gpu_sampled_ms as f64)
    }
}

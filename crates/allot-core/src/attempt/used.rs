//! What work has used of its grant, as its worker has measured it.

use crate::resources::Mib;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Used {
    pub cpu_ms: u64,
    /// Of one command or one task.
    pub peak_memory: Mib,
    /// The GPU-milliseconds that it held while the cards' utilisation was known.
    pub gpu_sampled_ms: u64,
    /// How many of those were busy.
    pub gpu_busy_ms: u64,
    /// Of one command or one task, on one card.
    pub peak_gpu_memory: Option<Mib>,
}

impl Used {
    /// That of two pieces of work together: times add up, and the higher peak counts.
    pub fn plus(self, other: Self) -> Self {
        Self {
            cpu_ms: self.cpu_ms.saturating_add(other.cpu_ms),
            gpu_sampled_ms: self.gpu_sampled_ms.saturating_add(other.gpu_sampled_ms),
            gpu_busy_ms: self.gpu_busy_ms.saturating_add(other.gpu_busy_ms),
            ..self.max(other)
        }
    }

    /// Two measurements of the same work as one. Each of them may have missed something.
    pub fn max(self, other: Self) -> Self {
        Self {
            cpu_ms: self.cpu_ms.max(other.cpu_ms),
            peak_memory: self.peak_memory.max(other.peak_memory),
            gpu_sampled_ms: self.gpu_sampled_ms.max(other.gpu_sampled_ms),
            gpu_busy_ms: self.gpu_busy_ms.max(other.gpu_busy_ms),
            peak_gpu_memory: self.peak_gpu_memory.max(other.peak_gpu_memory),
        }
    }
}

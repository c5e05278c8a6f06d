//! Samples what running executors use. One look at `/proc` serves them all, on a thread that may block.
//!
//! The sums are kept in each executor's folder, so that they outlast the worker. At the end, the kernel's own count of CPU
//! time and of the largest process makes up for what fell between two samples.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use allot_core::{Mib, Share, Used};
use allot_proto::executor::v1::ProcessMemory;
use allot_proto::v1::{UsageReading, UsageSample};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::disk::executor_dir::ExecutorDir;
use crate::disk::journal::History;
use crate::disk::usage_series;
use crate::os::process::Process;
use crate::os::usage::ProcessTable;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The pause after a round is at least this many times as long as the round, which bounds its cost.
const PAUSE_PER_ROUND: u32 = 100;
const REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// Work without GPUs gets a series of samples only once it has run for this long.
const SERIES_AFTER: Duration = Duration::from_secs(10);

/// A running executor, with what the drivers last said of its GPUs.
pub(crate) struct Subject {
    pub(crate) folder: ExecutorDir,
    pub(crate) runs_tasks: bool,
    pub(crate) cores: u32,
    pub(crate) memory: Mib,
    pub(crate) gpus: Vec<HeldGpu>,
    pub(crate) gpu_memory: Vec<ProcessMemory>,
}

/// One card that an executor holds, or holds a share of.
pub(crate) struct HeldGpu {
    pub(crate) share: Share,
    pub(crate) memory: Option<Mib>,
    pub(crate) utilisation_percent: Option<u32>,
    /// Of the whole card.
    pub(crate) memory_used_mib: Option<u32>,
}

impl Subject {
    fn gpu_reading(&self) -> Option<UsageReading> {
        let busy = |gpu: &HeldGpu| Some(gpu.share.to_f64() as f32 * gpu.utilisation_percent?.min(100) as f32 / 100.);
        let reserved = self.gpus.iter().map(|gpu| gpu.share.to_f64() as f32).sum();
        (!self.gpus.is_empty()).then(|| UsageReading { reserved, used: self.gpus.iter().map(busy).sum() })
    }

    /// On whole cards, all the memory in use is the executor's, even if the driver does not list its processes.
    fn gpu_memory_reading(&self) -> Option<UsageReading> {
        let reserved = |gpu: &HeldGpu| Some(gpu.share.to_f64() as f32 * gpu.memory?.0 as f32);
        let of_cards: Option<f32> = self.gpus.iter().map(|gpu| Some(gpu.memory_used_mib? as f32)).sum();
        let used = match self.gpus.iter().all(|gpu| gpu.share == Share::WHOLE) {
            true => of_cards,
            false => of_cards.map(|_| self.gpu_memory.iter().map(|process| process.memory_mib as f32).sum()),
        };
        let reserved: Option<f32> = self.gpus.iter().map(reserved).sum();
        reserved.filter(|_| !self.gpus.is_empty()).map(|reserved| UsageReading { reserved, used })
    }
}

#[derive(Clone, Copy)]
struct Meter {
    used: Used,
    process: Option<Process>,
    started_at: Instant,
    sampled_at: Instant,
    report_at: Instant,
}

fn mib(bytes: u64) -> Mib {
    Mib(bytes.div_ceil(1 << 20).try_into().unwrap_or(u32::MAX))
}

impl Meter {
    /// Adds to the sums, and returns the use since the last sample.
    fn sample(&mut self, subject: &Subject, processes: &ProcessTable, now: Instant) -> UsageSample {
        let elapsed = (now - std::mem::replace(&mut self.sampled_at, now)).as_millis();
        for HeldGpu { share, utilisation_percent, .. } in &subject.gpus {
            let Some(percent) = utilisation_percent else { continue };
            let held_ms = (elapsed * u128::from(share.units()) / u128::from(Share::WHOLE.units())) as u64;
            self.used.gpu_sampled_ms += held_ms;
            self.used.gpu_busy_ms += held_ms * u64::from(*percent).min(100) / 100;
        }
        let earlier_cpu_ms = self.used.cpu_ms;
        let memory_mib = self.sample_processes(subject, processes);
        let cores_used = memory_mib.map(|_| (self.used.cpu_ms - earlier_cpu_ms) as f32 / elapsed.max(1) as f32);
        UsageSample {
            unix_ms: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            duration_ms: elapsed as u64,
            gpus: subject.gpu_reading(),
            gpu_memory: subject.gpu_memory_reading(),
            cores: Some(UsageReading { reserved: subject.cores as f32, used: cores_used }),
            memory: Some(UsageReading { reserved: subject.memory.0 as f32, used: memory_mib }),
        }
    }

    /// Returns the MiB of memory that its processes have, if they can be seen.
    fn sample_processes(&mut self, subject: &Subject, processes: &ProcessTable) -> Option<f32> {
        self.process = self.process.or_else(|| History::read(&subject.folder.live).ok()?.executor);
        let executor = self.process.filter(|process| processes.has(*process))?;
        self.used.cpu_ms = self.used.cpu_ms.max(processes.cpu_ms_below(executor.pid));
        // Each of a job's tasks is below a slot process.
        let parents = if subject.runs_tasks { processes.children(executor.pid) } else { &[executor.pid] };
        let mut memory_mib = 0.;
        for parent in parents {
            memory_mib += self.note_peaks(&processes.descendants(*parent), subject, processes).0 as f32;
        }
        Some(memory_mib)
    }

    /// Returns the memory that the task has now.
    fn note_peaks(&mut self, task: &[i32], subject: &Subject, processes: &ProcessTable) -> Mib {
        let mut memory = mib(processes.resident_bytes(task));
        if task.len() > 1 && memory > self.used.peak_memory {
            // Data loaders share most of their memory with their parent.
            memory = mib(processes.proportional_bytes(task));
        }
        self.used.peak_memory = self.used.peak_memory.max(memory);
        let mut by_card = BTreeMap::<_, u32>::new();
        for held in subject.gpu_memory.iter().filter(|held| task.contains(&held.pid)) {
            let sum = by_card.entry(&held.device).or_default();
            *sum = sum.saturating_add(held.memory_mib);
        }
        self.used.peak_gpu_memory = self.used.peak_gpu_memory.max(by_card.into_values().max().map(Mib));
        memory
    }
}

fn sample_all(subjects: Vec<(Subject, Meter)>) -> Vec<(String, Meter)> {
    let (processes, now) = (ProcessTable::read(), Instant::now());
    let sample = |(subject, mut meter): (Subject, Meter)| {
        let sample = meter.sample(&subject, &processes, now);
        if !subject.gpus.is_empty() || now - meter.started_at >= SERIES_AFTER {
            // On a full disk the chart has a gap.
            let _ = usage_series::append(&subject.folder, sample);
        }
        subject.folder.write_used(meter.used);
        (subject.folder.key, meter)
    };
    subjects.into_iter().map(sample).collect()
}

pub(crate) struct Metering {
    /// By the key of each running executor.
    meters: BTreeMap<String, Meter>,
    /// The one that is under way, if any.
    round: JoinSet<Vec<(String, Meter)>>,
    last_round_at: Instant,
    last_round_took: Duration,
}

impl Metering {
    pub(crate) fn new() -> Self {
        Self {
            meters: BTreeMap::new(),
            round: JoinSet::new(),
            last_round_at: Instant::now(),
            last_round_took: Duration::ZERO,
        }
    }

    /// `used` is what an earlier worker has measured.
    pub(crate) fn begin(&mut self, key: &str, used: Used) {
        let now = Instant::now();
        self.meters.insert(key.into(), Meter { used, process: None, started_at: now, sampled_at: now, report_at: now });
    }

    /// Returns what was sampled.
    pub(crate) fn end(&mut self, key: &str) -> Option<Used> {
        self.meters.remove(key).map(|meter| meter.used).filter(|used| *used != Used::default())
    }

    /// Young work is sampled more often, so that short work is measured too.
    fn next_round_at(&self) -> Option<Instant> {
        let due = |meter: &Meter| {
            meter.sampled_at + ((meter.sampled_at - meter.started_at) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        };
        let earliest = self.last_round_at + SHORTEST_PAUSE.max(self.last_round_took * PAUSE_PER_ROUND);
        self.meters.values().map(due).min().map(|due| due.max(earliest))
    }

    pub(crate) fn start_round(&mut self, subjects: Vec<Subject>) {
        let with_meter = |subject: Subject| self.meters.get(&subject.folder.key).map(|meter| (subject, *meter));
        let subjects = subjects.into_iter().filter_map(with_meter).collect();
        self.last_round_at = Instant::now();
        self.round.spawn_blocking(|| sample_all(subjects));
    }

    /// Waits until a round is to be started, and returns none, or has ended, and returns what the master is to hear.
    /// Safe to cancel.
    pub(crate) async fn next(&mut self) -> Option<Vec<(String, Used)>> {
        let Some(sampled) = self.round.join_next().await else {
            match self.next_round_at() {
                Some(time) => sleep_until(time).await,
                None => std::future::pending().await,
            }
            return None;
        };
        let (now, mut reports) = (Instant::now(), Vec::new());
        self.last_round_took = now - self.last_round_at;
        for (key, sampled) in sampled.unwrap_or_default() {
            let Some(meter) = self.meters.get_mut(&key) else { continue };
            *meter = sampled;
            if meter.report_at <= now {
                meter.report_at = now + (now - meter.started_at).min(REPORT_INTERVAL);
                reports.push((key, meter.used));
            }
        }
        Some(reports)
    }
}

//! Samples what running executors use. One look at `/proc` serves them all, on a thread that may block.
//!
//! The sums are kept in each executor's folder, so that they outlast the worker. At the end, the kernel's own count of CPU
//! time and of the largest process makes up for what fell between two samples.

use std::collections::BTreeMap;
use std::time::Duration;

use allot_core::{Mib, Share, Used};
use allot_proto::executor::v1::ProcessMemory;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::disk::executor_dir::ExecutorDir;
use crate::disk::journal::History;
use crate::os::process::Process;
use crate::os::usage::ProcessTable;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The pause after a round is at least this many times as long as the round, which bounds its cost.
const PAUSE_PER_ROUND: u32 = 100;
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// A running executor, with what the drivers last said of its GPUs.
pub(crate) struct Subject {
    pub(crate) folder: ExecutorDir,
    pub(crate) runs_tasks: bool,
    /// Its share of each card whose utilisation is known, with that in percent.
    pub(crate) gpus: Vec<(Share, u32)>,
    pub(crate) gpu_memory: Vec<ProcessMemory>,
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
    fn sample(&mut self, subject: &Subject, processes: &ProcessTable, now: Instant) {
        let elapsed = (now - std::mem::replace(&mut self.sampled_at, now)).as_millis();
        for (share, percent) in &subject.gpus {
            let held_ms = (elapsed * u128::from(share.units()) / u128::from(Share::WHOLE.units())) as u64;
            self.used.gpu_sampled_ms += held_ms;
            self.used.gpu_busy_ms += held_ms * u64::from(*percent).min(100) / 100;
        }
        self.process = self.process.or_else(|| History::read(&subject.folder.live).ok()?.executor);
        let Some(executor) = self.process.filter(|process| processes.has(*process)) else { return };
        self.used.cpu_ms = self.used.cpu_ms.max(processes.cpu_ms_below(executor.pid));
        // Each of a job's tasks is below a slot process.
        let parents = if subject.runs_tasks { processes.children(executor.pid) } else { &[executor.pid] };
        for parent in parents {
            self.note_peaks(&processes.descendants(*parent), subject, processes);
        }
    }

    fn note_peaks(&mut self, task: &[i32], subject: &Subject, processes: &ProcessTable) {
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
    }
}

fn sample_all(subjects: Vec<(Subject, Meter)>) -> Vec<(String, Meter)> {
    let (processes, now) = (ProcessTable::read(), Instant::now());
    let sample = |(subject, mut meter): (Subject, Meter)| {
        meter.sample(&subject, &processes, now);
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

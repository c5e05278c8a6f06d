//! The benchmarks. `scripts/bench` builds and runs them, and `docs/contributing/performance.md` says what each does.
//!
//! A wrong result ends the run with an error. A missed goal is only printed.

mod changes;
mod cost;
mod fleet;
mod growth;
mod history;
mod hyperqueue;
mod idle;
mod latency;
mod load;
mod machines;
mod packing;
mod pages;
mod placement;
mod process;
mod queue;
mod report;
mod scale;
mod site;
mod snapshots;
mod spark;
mod takeover;
mod tasks;
mod traces;
mod waiting;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::site::Setup;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Benchmark {
    /// An array of short tasks, beside a bare loop, xargs, hq and Spark
    Tasks,
    /// The same array and separate commands, with slow commits and on etcd
    Stores,
    /// From `allot run` to the command running
    Latency,
    /// From a Spark application's registration to its executor's process
    Spark,
    /// Submitting a snapshot again, and `status` while many workers fetch one
    Snapshots,
    /// Start-up time, and memory and CPU at rest
    Idle,
    /// A master with a long queue
    Queue,
    /// Changing a long queue, and chains of dependencies
    Changes,
    /// Awkward work at a usual size and at ten times that
    Growth,
    /// A master with a million applications in its history
    History,
    /// A master with 10,000 simulated workers
    Scale,
    /// The same without TLS
    ScalePlainText,
    /// The same with slow commits
    ScaleSlowDisk,
    /// The same on etcd
    ScaleEtcd,
    /// Commands that print something end on 10,000 simulated workers
    ScaleOutput,
    /// A standby's takeover from a master with 10,000 simulated workers
    Takeover,
    /// The cost of one placement in allot-core alone
    Placement,
    /// How much of the GPUs is given out before requests stop fitting
    Packing,
    /// How long teams wait with and without borrowing
    Waiting,
}

/// Times Allot's programs beside their peers.
#[derive(Clone, Parser)]
struct Options {
    /// Which to run; by default all
    benchmarks: Vec<Benchmark>,
    /// The folder that has allot, allot-master and allot-worker
    #[arg(long)]
    bin: PathBuf,
    /// The same for an earlier release, which `tasks`, `latency`, `idle` and `scale` then measure too
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// A Python that has pyspark; without it Spark is left out
    #[arg(long)]
    spark_python: Option<PathBuf>,
    /// The folder that has the public traces; without it they are left out
    #[arg(long)]
    traces: Option<PathBuf>,
    /// Where to write the chart of `waiting`, as SVG
    #[arg(long)]
    chart: Option<PathBuf>,
    /// How often each figure is taken
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Divide every size by this, to try the benchmarks themselves
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    shrink: u32,
}

impl Options {
    /// The same options with the earlier release's programs, if there are any.
    fn for_baseline(&self) -> Option<Self> {
        Some(Self { bin: self.baseline.clone()?, baseline: None, ..self.clone() })
    }

    fn size(&self, full: usize) -> usize {
        full.div_ceil(self.shrink as usize)
    }

    /// Waits for a quiet machine, unless the run is shrunk and its figures mean nothing.
    fn settle(&self) {
        if self.shrink == 1 {
            process::wait_for_a_quiet_machine();
        }
    }
}

/// The load generator shares the cores with what it measures, so it should take as little of them as it can.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    let mut options = Options::parse();
    options.bin = std::path::absolute(&options.bin)?;
    options.baseline = options.baseline.map(std::path::absolute).transpose()?;
    options.spark_python = options.spark_python.map(std::path::absolute).transpose()?;
    process::raise_open_files_limit()?;
    let chosen = if options.benchmarks.is_empty() { Benchmark::value_variants() } else { &options.benchmarks };
    report::machine();
    for benchmark in chosen {
        println!("\n{benchmark:?}");
        match benchmark {
            Benchmark::Tasks => tasks::beside_peers(&options),
            Benchmark::Stores => tasks::on_other_stores(&options),
            Benchmark::Latency => latency::run(&options),
            Benchmark::Spark => spark::executor_latency(&options),
            Benchmark::Snapshots => snapshots::run(&options),
            Benchmark::Idle => idle::run(&options),
            Benchmark::Queue => queue::run(&options),
            Benchmark::Changes => changes::run(&options),
            Benchmark::Growth => growth::run(&options),
            Benchmark::History => history::run(&options),
            Benchmark::Scale => scale::run(&options, Setup::Default),
            Benchmark::ScalePlainText => scale::run(&options, Setup::PlainText),
            Benchmark::ScaleSlowDisk => scale::run(&options, Setup::SlowDisk),
            Benchmark::ScaleEtcd => scale::run(&options, Setup::Etcd),
            Benchmark::ScaleOutput => scale::run_with_output(&options),
            Benchmark::Takeover => takeover::run(&options),
            Benchmark::Placement => placement::run(&options),
            Benchmark::Packing => packing::run(&options),
            Benchmark::Waiting => waiting::run(&options),
        }?;
    }
    Ok(())
}

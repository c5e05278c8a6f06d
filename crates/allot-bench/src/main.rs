//! The benchmarks. `scripts/bench` builds and runs them, and `docs/contributing/performance.md` says what each does.
//!
//! A wrong result ends the run with an error. A missed goal is only printed.

mod benchmarks;
mod cost;
mod fleet;
mod hyperqueue;
mod load;
mod machines;
mod pages;
mod process;
mod report;
mod site;
mod spark;
mod traces;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::benchmarks::Benchmark;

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
        benchmark.run(&options)?;
    }
    Ok(())
}

//! The list of benchmarks. The modules beside this one start, drive and measure the programs for them.

mod changes;
mod growth;
mod history;
mod idle;
mod latency;
mod packing;
mod placement;
mod queue;
mod scale;
mod snapshots;
mod spark_executor;
mod takeover;
mod tasks;
mod waiting;

use clap::ValueEnum;

use crate::Options;
use crate::site::Setup;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Benchmark {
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

impl Benchmark {
    pub(crate) fn run(self, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Tasks => tasks::beside_peers(options),
            Self::Stores => tasks::on_other_stores(options),
            Self::Latency => latency::run(options),
            Self::Spark => spark_executor::run(options),
            Self::Snapshots => snapshots::run(options),
            Self::Idle => idle::run(options),
            Self::Queue => queue::run(options),
            Self::Changes => changes::run(options),
            Self::Growth => growth::run(options),
            Self::History => history::run(options),
            Self::Scale => scale::run(options, Setup::Default),
            Self::ScalePlainText => scale::run(options, Setup::PlainText),
            Self::ScaleSlowDisk => scale::run(options, Setup::SlowDisk),
            Self::ScaleEtcd => scale::run(options, Setup::Etcd),
            Self::ScaleOutput => scale::run_with_output(options),
            Self::Takeover => takeover::run(options),
            Self::Placement => placement::run(options),
            Self::Packing => packing::run(options),
            Self::Waiting => waiting::run(options),
        }
    }
}

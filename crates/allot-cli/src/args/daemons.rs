//! The command lines of `allot-master`, `allot-worker` and `allot local`.

use std::path::PathBuf;

use allot_config::{Role, Sources};
use clap::{Args, Parser};

use super::SettingsArgs;

/// The Allot master: keeps the queue, and places executors on workers.
#[derive(Debug, Parser)]
#[command(name = "allot-master", version, disable_help_flag = true, args_override_self = true)]
pub(crate) struct MasterArgs {
    /// The address to listen on [default: 127.0.0.1]
    #[arg(short = 'h', long, num_args = 0..=1)]
    pub(crate) host: Option<Option<String>>,
    /// The port to listen on; 0 picks a free one [default: 7077]
    #[arg(short, long)]
    pub(crate) port: Option<String>,
    /// The port of the web UI and of /metrics; 0 picks a free one [default: the first that is free from 8080 on]
    #[arg(long, value_name = "PORT")]
    pub(crate) webui_port: Option<String>,
    /// Copy the store to this new file and exit; a master may be running on it
    #[arg(long, value_name = "FILE")]
    pub(crate) backup: Option<PathBuf>,
    /// Make the store, which must not exist yet, from this backup and exit
    #[arg(long, value_name = "FILE", conflicts_with = "backup")]
    pub(crate) restore: Option<PathBuf>,
    /// Print help; so does -h alone
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
    #[command(flatten)]
    pub(crate) settings: SettingsArgs,
}

#[derive(Debug, Args)]
pub(crate) struct MachineArgs {
    /// Cores to offer [default: all]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    cores: Option<String>,
    /// Memory to offer, such as 64g [default: all but 1g]
    #[arg(short, long, value_name = "SIZE")]
    memory: Option<String>,
    /// Where the worker keeps its id, its executors' records and their logs
    #[arg(short = 'd', long, value_name = "DIR")]
    work_dir: Option<String>,
}

impl MachineArgs {
    pub(crate) fn add_to(&self, sources: Sources) -> Sources {
        (sources.flag(Role::Worker, "--cores", self.cores.as_deref()))
            .flag(Role::Worker, "--memory", self.memory.as_deref())
            .flag(Role::Worker, "--work-dir", self.work_dir.as_deref())
    }
}

/// An Allot worker: finds this machine's devices, and runs what the master places on them.
#[derive(Debug, Parser)]
#[command(name = "allot-worker", version, disable_help_flag = true, args_override_self = true)]
pub(crate) struct WorkerArgs {
    /// host:port or spark://host:port, or a comma list [default: spark.master, else 127.0.0.1:7077]
    pub(crate) master: Option<String>,
    /// The name to be shown under [default: the host name]
    #[arg(short = 'h', long, num_args = 0..=1)]
    pub(crate) host: Option<Option<String>>,
    #[command(flatten)]
    pub(crate) machine: MachineArgs,
    /// Read the settings, discover, print what would be offered, and exit
    #[arg(long)]
    pub(crate) check: bool,
    /// Print the result of --check as JSON
    #[arg(long, requires = "check")]
    pub(crate) json: bool,
    /// Accepted for Spark's scripts; a worker opens no port
    #[arg(short, long)]
    pub(crate) port: Option<String>,
    /// Accepted for Spark's scripts; a worker opens no port
    #[arg(long, value_name = "PORT")]
    pub(crate) webui_port: Option<String>,
    /// Print help; so does -h alone
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
    #[command(flatten)]
    pub(crate) settings: SettingsArgs,
}

#[derive(Debug, Args)]
pub(crate) struct LocalArgs {
    /// Make devices up instead of finding them, as in gpu=4,fpga=2
    #[arg(long, value_name = "NAME=N,...")]
    pub(crate) fake: Option<String>,
    /// The port to listen on; with 0, a free one and nothing is kept [default: 7077]
    #[arg(short, long)]
    pub(crate) port: Option<String>,
    /// The port of the web UI and of /metrics; 0 picks a free one [default: the first that is free from 8080 on]
    #[arg(long, value_name = "PORT")]
    pub(crate) webui_port: Option<String>,
    #[command(flatten)]
    pub(crate) machine: MachineArgs,
}

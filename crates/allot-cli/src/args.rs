//! The command lines. Values that are also settings stay text here, so that one parser checks them wherever they
//! were written.

mod tokens;
mod work;

use std::path::PathBuf;

use allot_config::{ConfigError, Role, Settings, Sources};
use clap::{Args, Parser, Subcommand};

pub(crate) use self::tokens::{TokenCommand, TokenRole};
pub(crate) use self::work::{FollowArgs, LaunchArgs, OnWorkerLost, ProfileArgs, RerunArgs, RunArgs, SubmitArgs};
use crate::terminal;

#[derive(Debug, Args)]
#[command(next_help_heading = "Settings")]
pub(crate) struct SettingsArgs {
    /// Read this file instead of /etc/allot/allot.conf and $SPARK_CONF_DIR/spark-defaults.conf
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) properties_file: Option<PathBuf>,
    /// Set one key; may repeat. `allot settings` lists them
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub(crate) conf: Vec<String>,
}

impl SettingsArgs {
    pub(crate) fn sources(&self, roles: &[Role]) -> Sources {
        Sources::new(roles).environment(self.properties_file.as_deref()).conf(&self.conf)
    }

    /// Without the default files and the variables.
    pub(crate) fn only_given(&self, roles: &[Role]) -> Sources {
        self.properties_file.iter().fold(Sources::new(roles).conf(&self.conf), |sources, path| sources.file(path))
    }
}

/// Loads settings and shows their warnings.
pub(crate) fn load(sources: &Sources) -> Result<Settings, ConfigError> {
    let settings = Settings::load(sources)?;
    terminal::warn_all(settings.warnings());
    Ok(settings)
}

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
    /// Accepted for Spark's scripts; this version has no web UI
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

/// Runs commands on a cluster's GPUs and FPGAs, and answers questions about it.
#[derive(Debug, Parser)]
#[command(name = "allot", version)]
pub(crate) struct ClientArgs {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// host:port of the master [default: $ALLOT_MASTER, spark.master, else 127.0.0.1:7077]
    #[arg(long, global = true, help_heading = "Settings")]
    pub(crate) master: Option<String>,
    #[command(flatten)]
    pub(crate) settings: SettingsArgs,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run a command or an array of tasks on the cluster, stream the output, and exit with its status
    Run(Box<RunArgs>),
    /// Run the stages of a job file
    Submit(SubmitArgs),
    /// Run again those tasks of an array or a job that did not succeed
    Rerun(RerunArgs),
    /// Run a Spark application on the cluster; takes the options of spark-submit
    SparkSubmit,
    /// Set Spark up so that its own programs take a spark+allot:// master
    #[command(subcommand)]
    Spark(SparkCommand),
    /// Run a master and a worker on this machine
    Local(LocalArgs),
    #[command(flatten)]
    Query(Query),
    /// Check a token, read from stdin or typed, and keep it for this master
    Login {
        /// host:port, or a comma list [default: as for other commands]
        #[arg(value_name = "MASTER")]
        address: Option<String>,
    },
    /// Print this machine's devices in the discovery-script format
    Discover {
        /// The resource, such as gpu
        name: String,
        /// Changes nothing: the output is JSON anyway
        #[arg(long)]
        json: bool,
    },
    /// Work out where applications would be placed, without a cluster
    Plan {
        /// A JSON file of workers and applications
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Work out how many tasks an executor runs at once, and what would sit idle
    Profile(ProfileArgs),
    /// Work out the containers that Spark would ask YARN for
    Yarn {
        /// The types that YARN knows besides memory and vcores; any other is refused [default: all]
        #[arg(long, value_name = "A,B")]
        resource_types: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List every setting, in Markdown
    Settings,
}

#[derive(Debug, Subcommand)]
pub(crate) enum SparkCommand {
    /// Build the driver's plug-in, and put it among Spark's jars
    Install {
        #[command(flatten)]
        spark_home: SparkHome,
        /// Write it to this file instead, for spark.driver.extraClassPath
        #[arg(long, value_name = "FILE")]
        jar: Option<PathBuf>,
    },
    /// Take the plug-in from among Spark's jars
    Uninstall {
        #[command(flatten)]
        spark_home: SparkHome,
    },
    /// What the plug-in starts to talk to the master
    #[command(hide = true)]
    Bridge,
}

#[derive(Debug, Args)]
pub(crate) struct SparkHome {
    /// Which Spark [default: $SPARK_HOME, else the one on the PATH]
    #[arg(long, value_name = "DIR")]
    pub(crate) spark_home: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub(crate) enum Query {
    /// Show totals for the cluster
    Status(Format),
    /// Make, list and revoke tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// List the workers
    Workers(Format),
    /// List the devices with their health, their load and who holds them
    Devices(Format),
    /// List the applications
    Apps(Format),
    /// Show one application
    Show(OneApp),
    /// Say what an application is doing or waiting for
    Why(OneApp),
    /// Print an application's stdout and stderr
    Logs(LogsArgs),
    /// Wait for an application to end, and exit with its status
    Wait(OneApp),
    /// End an application, and wait until its last process is gone
    Kill {
        #[command(flatten)]
        app: OneApp,
        /// Return as soon as the master has the request
        #[arg(long)]
        no_wait: bool,
    },
    /// Give a worker no new work, have Spark's executors leave it, and wait until it is empty
    Drain {
        #[command(flatten)]
        worker: OneWorker,
        /// Return as soon as the master has the request
        #[arg(long)]
        no_wait: bool,
    },
    /// Give a worker, or one of its devices, no new work; what runs goes on
    Cordon {
        #[command(flatten)]
        target: WorkerOrDevice,
        /// Why; shown in lists, and to those who wait
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Let a drained or cordoned worker, or a cordoned device, take work again
    Uncordon(WorkerOrDevice),
    /// Drop a worker that is gone for good, and count what ran there as lost
    Forget {
        #[command(flatten)]
        worker: OneWorker,
        /// Also if it has work and has not been silent for spark.worker.timeout
        #[arg(long)]
        force: bool,
    },
}

#[derive(Debug, Args)]
pub(crate) struct OneWorker {
    /// The worker's id or host name
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) worker: String,
    #[command(flatten)]
    pub(crate) format: Format,
}

#[derive(Debug, Args)]
pub(crate) struct WorkerOrDevice {
    #[command(flatten)]
    pub(crate) worker: OneWorker,
    /// Only this device, as in gpu:3
    #[arg(value_name = "RESOURCE:ADDRESS", value_parser = crate::draining::parse_device)]
    pub(crate) device: Option<(String, String)>,
}

#[derive(Debug, Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct OneApp {
    /// The application's id, or the number at its end
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) id: String,
    #[command(flatten)]
    pub(crate) format: Format,
}

#[derive(Debug, Args)]
pub(crate) struct LogsArgs {
    #[command(flatten)]
    pub(crate) app: OneApp,
    /// Go on until it has ended
    #[arg(short, long, conflicts_with = "json")]
    pub(crate) follow: bool,
    /// Only this task, byte for byte
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(crate) task: Option<u32>,
    /// Only this stage of a job
    #[arg(long, value_name = "NAME")]
    pub(crate) stage: Option<String>,
    /// Only this executor of a Spark application, or this attempt of a command, from 0
    #[arg(long, value_name = "N", conflicts_with_all = ["task", "stage", "tag"])]
    pub(crate) executor: Option<u32>,
    /// Begin each line with the number of its task
    #[arg(long)]
    pub(crate) tag: bool,
}

#[derive(Debug, Args)]
pub(crate) struct LocalArgs {
    /// Make devices up instead of finding them, as in gpu=4,fpga=2
    #[arg(long, value_name = "NAME=N,...")]
    pub(crate) fake: Option<String>,
    /// The port to listen on; with 0, a free one and nothing is kept [default: 7077]
    #[arg(short, long)]
    pub(crate) port: Option<String>,
    /// Accepted for Spark's scripts; this version has no web UI
    #[arg(long, value_name = "PORT")]
    pub(crate) webui_port: Option<String>,
    #[command(flatten)]
    pub(crate) machine: MachineArgs,
}

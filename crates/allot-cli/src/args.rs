//! The command lines. Values that are also settings stay text here, so that one parser checks them wherever they
//! were written.

mod daemons;
mod tokens;
mod work;

use std::path::PathBuf;

use allot_config::{ConfigError, Role, Settings, Sources};
use clap::{Args, Parser, Subcommand};

pub(crate) use self::daemons::{LocalArgs, MasterArgs, WorkerArgs};
pub(crate) use self::tokens::{TokenCommand, TokenRole};
pub(crate) use self::work::{FollowArgs, LaunchArgs, OnWorkerLost, ProfileArgs, RerunArgs, RunArgs, SubmitArgs};
use crate::output::console;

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
    console::warn_all(settings.warnings());
    Ok(settings)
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
    /// Print the script that completes commands in a shell
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
        /// Which program
        #[arg(default_value = "allot", value_parser = ["allot", "allot-master", "allot-worker"])]
        program: String,
    },
    /// Write the man pages of the three programs
    #[command(hide = true)]
    ManPages {
        /// Where to
        folder: PathBuf,
    },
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
    /// Show device-hours by user and by application
    Usage(UsageArgs),
    /// Print a link that signs a browser in to the web UI
    Ui(Format),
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
    #[arg(value_name = "RESOURCE:ADDRESS", value_parser = crate::commands::workers::parse_device)]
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
pub(crate) struct UsageArgs {
    /// Count from this day in UTC, such as 2026-01-01, or 30d for 30 days ago [default: all that is kept]
    #[arg(long, value_name = "DAY", value_parser = crate::commands::usage::parse_day)]
    pub(crate) since: Option<u64>,
    /// Count to the end of this day [default: now]
    #[arg(long, value_name = "DAY", value_parser = crate::commands::usage::parse_day)]
    pub(crate) until: Option<u64>,
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    pub(crate) user: Option<String>,
    #[command(flatten)]
    pub(crate) format: Format,
}

//! The command lines that describe work: `run`, `submit`, `rerun` and `profile`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use allot_config::{Role, Sources};
use allot_core::{Constraint, ConstraintError};
use allot_proto::v1::command::Output;
use clap::{ArgGroup, Args, ValueEnum, value_parser};

use crate::exit::Usage;
use crate::stage::{parse_output, parse_time_limit};

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum OnWorkerLost {
    /// Run it again elsewhere
    Rerun,
    /// Wait for the worker to return
    Wait,
    /// Record it as failed
    Fail,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "What a task needs")]
pub(crate) struct NeedsArgs {
    /// GPUs: whole ones such as 2, or a share of one such as 0.25 or 1/3
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    gpus: Option<String>,
    /// Instead, this much of one GPU's memory, such as 10g: a share of whichever card is chosen
    #[arg(long, value_name = "SIZE")]
    gpu_memory: Option<String>,
    /// Any resource, in the form of --gpus, as in fpga=1; may repeat
    #[arg(long, value_name = "NAME=X")]
    resource: Vec<String>,
    /// Cores to reserve, such as 4 or 0.5 [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cpus: Option<String>,
    /// Memory to reserve, such as 8g [default: none]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Only such devices or workers: 'gpu.model~A100', 'gpu.memory>=40g', 'host=node3'; may repeat
    #[arg(long = "where", value_name = "EXPR", value_parser = check_constraints)]
    constraints: Vec<String>,
    /// Several devices must have the same model and memory
    #[arg(long)]
    alike: bool,
    /// Several devices must be connected at least this well: direct (NVLink or XGMI), switch or numa [default: any,
    /// and the best that is free]
    #[arg(long, value_name = "HOW")]
    link: Option<String>,
}

fn check_constraints(text: &str) -> Result<String, ConstraintError> {
    Constraint::list(text).map(|_| text.into())
}

impl NeedsArgs {
    pub(crate) fn is_empty(&self) -> bool {
        let single = [&self.gpus, &self.gpu_memory, &self.cpus, &self.memory, &self.link];
        self.resource.is_empty()
            && self.constraints.is_empty()
            && !self.alike
            && single.iter().all(|flag| flag.is_none())
    }

    pub(crate) fn add_to(&self, sources: Sources) -> Result<Sources, Usage> {
        let mut sources = (sources.flag(Role::Command, "--cpus", self.cpus.as_deref()))
            .flag(Role::Command, "--memory", self.memory.as_deref())
            .flag(Role::Command, "--gpu-memory", self.gpu_memory.as_deref())
            .flag(Role::Command, "--where", (!self.constraints.is_empty()).then_some(&self.constraints.join(",")))
            .flag(Role::Command, "--alike", self.alike.then_some("true"))
            .flag(Role::Command, "--link", self.link.as_deref());
        let mut named = BTreeSet::new();
        if let Some(amount) = &self.gpus {
            named.insert("gpu");
            sources = sources.resource_flag("--gpus", "gpu", amount);
        }
        for pair in &self.resource {
            let (name, amount) = (pair.split_once('='))
                .ok_or_else(|| Usage(format!("--resource {pair:?} has no amount; write NAME=X, as in fpga=1")))?;
            if !named.insert(name) {
                return Err(Usage(format!("{name:?} is asked for twice; give one amount")));
            }
            sources = sources.resource_flag("--resource", name, amount);
        }
        Ok(sources)
    }
}

// Whether and how the client stays with what it has submitted.
#[derive(Debug, Args)]
pub(crate) struct FollowArgs {
    /// Print the application's id and return
    #[arg(long)]
    pub(crate) detach: bool,
    /// Begin each line of output with the number of its task
    #[arg(long, conflicts_with = "detach")]
    pub(crate) tag: bool,
}

#[derive(Debug, Args)]

pub(crate) struct LaunchArgs {
    /// A name for lists [default: the program's, or the job file's]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// Set a variable, or with NAME alone pass yours on; may repeat
    #[arg(long, value_name = "NAME=VALUE")]
    pub(crate) env: Vec<OsString>,
    /// Do not pass your environment on
    #[arg(long)]
    pub(crate) clean_env: bool,
    /// Name GPUs by UUID in CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES
    #[arg(long)]
    pub(crate) gpu_uuids: bool,
    /// Start here instead of in the current directory
    #[arg(long, value_name = "DIR")]
    pub(crate) chdir: Option<PathBuf>,
    /// Stop once this many tasks have failed for good
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), allow_negative_numbers = true)]
    pub(crate) stop_after: Option<u64>,
    /// Higher goes first in the queue [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(crate) priority: Option<i32>,
    /// What to do if a worker is lost [default: the site's choice, which is wait unless it was changed]
    #[arg(long, value_enum, value_name = "ACTION")]
    pub(crate) on_worker_lost: Option<OnWorkerLost>,
    #[command(flatten)]
    pub(crate) follow: FollowArgs,
    /// Use a private cluster on this machine that lasts as long as the command
    #[arg(long, conflicts_with = "detach")]
    pub(crate) local: bool,
    /// With --local: make devices up instead of finding them, as in gpu=4,fpga=2
    #[arg(long, value_name = "NAME=N,...", requires = "local")]
    pub(crate) fake: Option<String>,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("many").args(["array", "each_line"]).multiple(true)))]
pub(crate) struct RunArgs {
    /// The program and its arguments, passed as they are; no shell is involved
    #[arg(required = true, trailing_var_arg = true)]
    pub(crate) command: Vec<OsString>,
    /// Run a task for each number in 1-1000, 3,7,10-12 or 0-100:5, with {task} filled in; %N at the end runs at most N
    /// at a time
    #[arg(long, value_name = "TASKS", allow_hyphen_values = true)]
    pub(crate) array: Option<String>,
    /// Run a task for each line of FILE, or of stdin for -, with {entry} filled in; --array then picks lines by number
    #[arg(long, value_name = "FILE")]
    pub(crate) each_line: Option<PathBuf>,
    /// Start N copies together or not at all, with RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT set
    #[arg(long, value_name = "N", conflicts_with = "many", value_parser = value_parser!(u32).range(1..=1000))]
    #[arg(allow_negative_numbers = true)]
    pub(crate) gang: Option<u32>,
    /// Give the command a terminal, as for an interactive shell; Enter ~ . ends it
    #[arg(long, conflicts_with_all = ["many", "gang", "detach", "output"])]
    pub(crate) pty: bool,
    /// Run at most this many tasks at a time
    #[arg(long, value_name = "N", requires = "many", value_parser = value_parser!(u32).range(1..))]
    pub(crate) max_running: Option<u32>,
    /// Run a failed task again up to N times, on another device if possible [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(crate) retries: Option<u32>,
    /// Stop a task after this long, such as 90s or 2h, and count it as failed
    #[arg(long, value_name = "TIME", value_parser = parse_time_limit, allow_hyphen_values = true)]
    pub(crate) time_limit: Option<Duration>,
    /// Discard the output, or write it to files such as out/{task}.log [default: shown, and kept for `allot logs`]
    #[arg(long, value_name = "none|PATTERN", value_parser = parse_output)]
    pub(crate) output: Option<Output>,
    #[command(flatten)]
    pub(crate) launch: LaunchArgs,
    #[command(flatten)]
    pub(crate) needs: NeedsArgs,
}

#[derive(Debug, Args)]
pub(crate) struct SubmitArgs {
    /// The job, in TOML or JSON
    pub(crate) file: PathBuf,
    #[command(flatten)]
    pub(crate) launch: LaunchArgs,
}

#[derive(Debug, Args)]
pub(crate) struct RerunArgs {
    /// The application's id, or the number at its end
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) id: String,
    /// Give each task this many retries [default: as before]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(crate) retries: Option<u32>,
    /// Give each task this time limit [default: as before]
    #[arg(long, value_name = "TIME", value_parser = parse_time_limit, allow_hyphen_values = true)]
    pub(crate) time_limit: Option<Duration>,
    /// Stop once this many tasks have failed for good [default: as before]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), allow_negative_numbers = true)]
    pub(crate) stop_after: Option<u64>,
    #[command(flatten)]
    pub(crate) follow: FollowArgs,
}

#[derive(Debug, Args)]
pub(crate) struct ProfileArgs {
    /// A job file, to show the profile of each stage [default: the default profile of a Spark application]
    pub(crate) file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) needs: NeedsArgs,
}

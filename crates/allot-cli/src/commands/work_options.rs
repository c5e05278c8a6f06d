//! The options that the subcommands which create work have in common, and sending that work off.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use allot_client::{BadInput, Client, Environment, Prepared, Submission, Work, reason, waiting_notice};
use allot_config::{Role, Settings};
use allot_core::OnWorkerLost;
use allot_proto::v1;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum, value_parser};

use super::global_options::connect;
use crate::attach::{Attachment, NewWork, StatusForm, run_attached};
use crate::daemon::local_cluster::LocalCluster;
use crate::daemon::logging;
use crate::output::console;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum OnWorkerLostChoice {
    /// Run it again elsewhere
    Rerun,
    /// Wait for the worker to return
    Wait,
    /// Record it as failed
    Fail,
}

impl From<OnWorkerLostChoice> for OnWorkerLost {
    fn from(choice: OnWorkerLostChoice) -> Self {
        match choice {
            OnWorkerLostChoice::Rerun => Self::Rerun,
            OnWorkerLostChoice::Wait => Self::Wait,
            OnWorkerLostChoice::Fail => Self::Fail,
        }
    }
}

pub(super) fn parse_time_limit(text: &str) -> Result<Duration, String> {
    let mut warnings = Vec::new();
    let limit = allot_client::parse_time_limit(text, &mut warnings)?;
    console::warn_all(&warnings);
    Ok(limit)
}

fn parse_grace(text: &str) -> Result<Duration, String> {
    if ["0", "0s"].contains(&text) { Ok(Duration::ZERO) } else { parse_time_limit(text) }
}

fn parse_stop_signal(text: &str) -> Result<v1::StopSignal, String> {
    allot_client::parse_stop_signal(text, &mut Vec::new())
}

// Whether and how the client stays with what it has submitted.
#[derive(Debug, Args)]
pub(super) struct FollowOptions {
    /// Print the application's id and return
    #[arg(long)]
    pub(super) detach: bool,
    /// Begin each line of output with the number of its task
    #[arg(long, conflicts_with = "detach")]
    pub(super) tag: bool,
}

impl FollowOptions {
    /// Sends the work, and stays with it unless told to detach. Returns the status to exit with.
    pub(super) async fn send(&self, client: &Client, work: NewWork, status_form: StatusForm) -> anyhow::Result<u8> {
        if !self.detach {
            return run_attached(client, work, Attachment { is_private: false, tag: self.tag, status_form }).await;
        }
        let app = work.send(client).await?;
        if let Some(notice) = waiting_notice(&app) {
            console::say(notice);
        } else if app.state() == v1::ApplicationState::Failed {
            console::warn(format_args!("{} has failed: {}", app.id, reason(&app)));
        }
        console::print(console::plain(&app.id))?;
        Ok(0)
    }
}

#[derive(Debug, Args)]
pub(super) struct WorkOptions {
    /// A name for lists [default: the script's, the program's or the job file's]
    #[arg(long)]
    name: Option<String>,
    /// Set a variable, or with NAME alone pass yours on; may repeat
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<OsString>,
    /// Do not pass your environment on
    #[arg(long)]
    clean_env: bool,
    /// Name GPUs by UUID in CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES
    #[arg(long)]
    gpu_uuids: bool,
    /// Start here instead of in the current directory
    #[arg(long, value_name = "DIR")]
    pub(super) chdir: Option<PathBuf>,
    /// Stop once this many tasks have failed for good
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), allow_negative_numbers = true)]
    pub(super) stop_after: Option<u64>,
    /// Higher goes first among your own work, and among everyone's up to the site's limit [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Let it run above your team's quota, and be stopped for other work and queued again
    #[arg(long)]
    preemptible: bool,
    /// What to do if a worker is lost [default: the site's choice, which is wait unless it was changed]
    #[arg(long, value_enum, value_name = "ACTION")]
    on_worker_lost: Option<OnWorkerLostChoice>,
    /// Start once these have finished, and fail if one ends in another way; ids or names
    #[arg(long, value_name = "ID,...", value_delimiter = ',', conflicts_with = "local", value_parser = NonEmptyStringValueParser::new())]
    after: Vec<String>,
    /// Start once these have ended in any way
    #[arg(long, value_name = "ID,...", value_delimiter = ',', conflicts_with = "local", value_parser = NonEmptyStringValueParser::new())]
    after_any: Vec<String>,
    /// Do not start until `allot release`
    #[arg(long, conflicts_with = "local")]
    hold: bool,
    /// How long it has from a stop's first signal to KILL [default: the worker's, which is 10s unless it was changed]
    #[arg(long, value_name = "TIME", value_parser = parse_grace, allow_hyphen_values = true)]
    grace: Option<Duration>,
    /// Send this to the main process alone when it is requeued or preempted, and TIME before its time limit, as in USR1@5min
    #[arg(long, value_name = "SIGNAL[@TIME]", value_parser = parse_stop_signal)]
    signal: Option<v1::StopSignal>,
    #[command(flatten)]
    pub(super) follow: FollowOptions,
    /// Use a private cluster on this machine that lasts as long as the command
    #[arg(long, conflicts_with = "detach")]
    pub(super) local: bool,
    /// With --local: make devices up instead of finding them, as in gpu=4,fpga=2
    #[arg(long, value_name = "NAME=N,...", requires = "local")]
    fake: Option<String>,
}

impl WorkOptions {
    /// Whose settings are read.
    pub(super) fn roles(&self) -> &'static [Role] {
        if self.local { &[Role::Command, Role::Worker] } else { &[Role::Command, Role::Client] }
    }

    /// The environment before a job file or `--env` adds to it.
    pub(super) fn environment(&self) -> Result<Environment, BadInput> {
        let directory = self.chdir.as_deref();
        if self.clean_env { Environment::clean(directory) } else { Environment::inherited(directory) }
    }

    fn set_variables(&self, environment: &mut Environment) -> Result<(), BadInput> {
        let set = |assignment: &OsString| set_variable(environment, assignment);
        self.env.iter().try_for_each(set).map_err(|problem| BadInput(format!("--env {problem}")))
    }

    /// These options as changes to an application that is run again.
    pub(super) fn rerun_request(&self) -> Result<v1::RerunRequest, BadInput> {
        if self.local {
            return Err(BadInput("a private cluster has no earlier work to run again; leave --local out".into()));
        }
        let mut own = Environment::clean(self.chdir.as_deref())?;
        self.set_variables(&mut own)?;
        let mut command = v1::Command {
            umask: None,
            has_clean_env: false,
            gpu_uuids: self.gpu_uuids,
            grace_ms: self.grace.map(|grace| grace.as_millis() as u64),
            stop_signal: self.signal,
            ..own.into()
        };
        if self.chdir.is_none() {
            (command.directory, command.raw_directory) = Default::default();
        } else if !command.directory.is_empty() {
            command.env.entry("PWD".into()).or_insert_with(|| command.directory.clone());
        }
        let on_worker_lost = self.on_worker_lost.map(|choice| v1::OnWorkerLost::from(OnWorkerLost::from(choice)));
        Ok(v1::RerunRequest {
            command: Some(command),
            environment: Some(self.environment()?.into()),
            name: self.name.clone(),
            priority: self.priority,
            on_worker_lost: on_worker_lost.unwrap_or_default().into(),
            stop_after: self.stop_after,
            after: self.after.clone(),
            after_any: self.after_any.clone(),
            hold: self.hold,
            preemptible: self.preemptible,
            ..Default::default()
        })
    }

    /// Puts these options into a submission. They win over the settings, and over what a job file has said.
    pub(super) fn apply(&self, submission: &mut Submission, settings: &Settings) -> anyhow::Result<()> {
        self.set_variables(&mut submission.environment)?;
        submission.name = self.name.clone().or(submission.name.take());
        if let Some(name) = submission.name.as_ref().filter(|name| name.parse::<u64>().is_ok()) {
            console::warn(format_args!(
                "{name} by itself means the application with that number; select this one with --name {name}"
            ));
        }
        submission.priority = self.priority.map_or_else(|| settings.priority(), Ok)?;
        submission.on_worker_lost = self.on_worker_lost.map(Into::into);
        submission.gpu_uuids = settings.gpu_uuids()? || self.gpu_uuids;
        (submission.after, submission.after_any) = (self.after.clone(), self.after_any.clone());
        submission.hold = self.hold;
        submission.preemptible |= settings.preemptible()? || self.preemptible;
        for command in submission.work.commands_mut() {
            command.grace = self.grace.or(command.grace);
            command.stop_signal = self.signal.or(command.stop_signal);
        }
        if let Work::Job(job) = &mut submission.work {
            job.stop_after = self.stop_after.or(job.stop_after);
        }
        Ok(())
    }

    /// Sends the work to the cluster of the settings, or to a private one. Returns the status to exit with.
    pub(super) async fn send(
        &self,
        prepared: Prepared,
        settings: &Settings,
        status_form: StatusForm,
    ) -> anyhow::Result<u8> {
        let Prepared { mut request, smallest_executors, warnings } = prepared;
        console::warn_all(&warnings);
        if !self.local {
            let client = connect(&settings.masters()?).await?;
            // Before Ctrl-C is taken to mean a kill, since there is nothing to kill yet.
            client.send_snapshot(&mut request).await?;
            return self.follow.send(&client, NewWork::Submit(request.into()), status_form).await;
        }
        logging::log_warnings();
        if request.wait_for_workers {
            console::warn("spark.allot.waitForWorkers has no effect: no worker joins a private cluster");
        }
        if request.command.as_ref().is_some_and(|command| command.snapshot.is_some()) {
            console::warn("with --local, what it writes in its copy of the snapshot is deleted when it ends");
        }
        let has_several_executors = request.job.is_some() || request.gang_size > 1;
        let cluster =
            LocalCluster::private(settings, self.fake.as_deref(), &smallest_executors, has_several_executors).await?;
        let masters = cluster.masters_for_client();
        let attachment = Attachment { is_private: true, tag: self.follow.tag, status_form };
        let attached =
            async { run_attached(&connect(&masters).await?, NewWork::Submit(request.into()), attachment).await };
        let (status, _left_running) = cluster.run(attached).await?;
        Ok(status)
    }
}

/// Takes `NAME=VALUE`, or `NAME` for the value that it has here.
fn set_variable(environment: &mut Environment, assignment: &OsStr) -> Result<(), String> {
    let mut parts = assignment.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    let value = parts.next().map(OsString::from).or_else(|| std::env::var_os(name));
    environment.set(name, &value.ok_or_else(|| format!("{name:?} is not set here; write --env NAME=VALUE"))?)
}

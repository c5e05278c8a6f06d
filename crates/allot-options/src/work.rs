//! The options that the subcommands which create work have in common.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use allot_client::{BadInput, Environment, Submission, Work};
use allot_config::Settings;
use allot_core::OnWorkerLost;
use allot_proto::v1;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum, value_parser};

use crate::times::Span;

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

#[derive(Debug, Clone, Copy, ValueEnum)]
enum RetryOnChoice {
    /// Every failure
    AnyFailure,
    /// Only a stop at the time limit, for work that goes on from a checkpoint
    TimeLimit,
}

fn parse_grace(text: &str) -> Result<Span, String> {
    if ["0", "0s"].contains(&text) { Ok(Span::default()) } else { text.parse() }
}

fn parse_stop_signal(text: &str) -> Result<v1::StopSignal, String> {
    allot_client::parse_stop_signal(text, &mut Vec::new())
}

#[derive(Debug, Args)]
pub(crate) struct WorkOptions {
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
    pub(crate) chdir: Option<PathBuf>,
    /// Stop once this many tasks have failed for good
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), allow_negative_numbers = true)]
    pub(crate) stop_after: Option<u64>,
    /// Higher goes first among your own work, and among everyone's up to the site's limit [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Let it run above your team's quota, and be stopped for other work and queued again
    #[arg(long)]
    preemptible: bool,
    /// What to do if a worker is lost [default: the site's choice, which is wait unless it was changed]
    #[arg(long, value_enum, value_name = "ACTION")]
    on_worker_lost: Option<OnWorkerLostChoice>,
    /// Which failures are retried [default: any-failure]
    #[arg(long, value_enum, value_name = "CAUSE")]
    retry_on: Option<RetryOnChoice>,
    /// Start once these have finished, and fail if one ends in another way; ids or names
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    after: Vec<String>,
    /// Start once these have ended in any way
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    after_any: Vec<String>,
    /// Do not start until `allot release`
    #[arg(long)]
    hold: bool,
    /// How long it has from a stop's first signal to KILL [default: the worker's, which is 10s unless it was changed]
    #[arg(long, value_name = "TIME", value_parser = parse_grace, allow_hyphen_values = true)]
    grace: Option<Span>,
    /// Send this to the main process alone when it is requeued or preempted, and TIME before its time limit, as in USR1@5min
    #[arg(long, value_name = "SIGNAL[@TIME]", value_parser = parse_stop_signal)]
    signal: Option<v1::StopSignal>,
}

impl WorkOptions {
    /// The environment before a job file or `--env` adds to it.
    pub(crate) fn environment(&self) -> Result<Environment, BadInput> {
        let directory = self.chdir.as_deref();
        if self.clean_env { Environment::clean(directory) } else { Environment::inherited(directory) }
    }

    fn retry_on(&self) -> v1::RetryOn {
        match self.retry_on {
            None => v1::RetryOn::Unspecified,
            Some(RetryOnChoice::AnyFailure) => v1::RetryOn::AnyFailure,
            Some(RetryOnChoice::TimeLimit) => v1::RetryOn::TimeLimit,
        }
    }

    fn set_variables(&self, environment: &mut Environment) -> Result<(), BadInput> {
        let set = |assignment: &OsString| set_variable(environment, assignment);
        self.env.iter().try_for_each(set).map_err(|problem| BadInput(format!("--env {problem}")))
    }

    /// These options as changes to an application that is run again.
    pub(crate) fn rerun_request(&self, warnings: &mut Vec<String>) -> Result<v1::RerunRequest, BadInput> {
        let mut own = Environment::clean(self.chdir.as_deref())?;
        self.set_variables(&mut own)?;
        let mut command = v1::Command {
            umask: None,
            has_clean_env: false,
            gpu_uuids: self.gpu_uuids,
            grace_ms: self.grace.as_ref().map(|grace| grace.ms(warnings)),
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
            retry_on: self.retry_on().into(),
            stop_after: self.stop_after,
            after: self.after.clone(),
            after_any: self.after_any.clone(),
            hold: self.hold,
            preemptible: self.preemptible,
            ..Default::default()
        })
    }

    /// Puts these options into a submission. They win over the settings, and over what a job file has said.
    pub(crate) fn apply(
        &self,
        submission: &mut Submission,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<(), BadInput> {
        self.set_variables(&mut submission.environment)?;
        submission.name = self.name.clone().or(submission.name.take());
        if let Some(name) = submission.name.as_ref().filter(|name| name.parse::<u64>().is_ok()) {
            warnings.push(format!(
                "{name} by itself means the application with that number; select this one with --name {name}"
            ));
        }
        submission.priority = self.priority.map_or_else(|| settings.priority(), Ok)?;
        submission.on_worker_lost = self.on_worker_lost.map(Into::into);
        submission.gpu_uuids = settings.gpu_uuids()? || self.gpu_uuids;
        (submission.after, submission.after_any) = (self.after.clone(), self.after_any.clone());
        submission.hold = self.hold;
        submission.retry_on = self.retry_on().into();
        submission.preemptible |= settings.preemptible()? || self.preemptible;
        let grace = self.grace.as_ref().map(|grace| grace.duration(warnings));
        for command in submission.work.commands_mut() {
            command.grace = grace.or(command.grace);
            command.stop_signal = self.signal.or(command.stop_signal);
        }
        if let Work::Job(job) = &mut submission.work {
            job.stop_after = self.stop_after.or(job.stop_after);
        }
        Ok(())
    }
}

/// Takes `NAME=VALUE`, or `NAME` for the value that it has here.
fn set_variable(environment: &mut Environment, assignment: &OsStr) -> Result<(), String> {
    let mut parts = assignment.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    let value = parts.next().map(OsString::from).or_else(|| std::env::var_os(name));
    environment.set(name, &value.ok_or_else(|| format!("{name:?} is not set here; write --env NAME=VALUE"))?)
}

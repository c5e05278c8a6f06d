//! A submission that has passed every check that needs no state.
//!
//! Commands and a job's stages stay in the form in which workers are sent them, so an option that only a worker acts on
//! needs no code in the master. Their environments, Spark's settings and the lines are in blobs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use allot_core::{AppId, AppSpec, Demand, DrivenDemand, Job, OnWorkerLost, Request, RetryOn, Signature};
use allot_proto::v1::command::Output;
use allot_proto::v1::spark_launch::Role;
use allot_proto::{fill_application, v1};
use prost::Message;

use super::blobs::{BlobError, BlobSource, Blobs, Digest};
use super::default_name::default_name;
use super::lines::Lines;
use super::secrets::Secrets;

const MAX_NAME_CHARS: usize = 200;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Submission {
    /// Empty for none.
    pub(crate) idempotency_key: String,
    /// Empty for the default; see [`Self::display_name`].
    pub(crate) name: String,
    pub(crate) owner: Owner,
    pub(crate) priority: i32,
    /// Whether an administrator has given it that priority. A request cannot say so.
    pub(crate) is_priority_granted: bool,
    pub(crate) preemptible: bool,
    /// None if its submitter has not chosen.
    pub(crate) on_worker_lost: Option<OnWorkerLost>,
    pub(crate) retry_on: RetryOn,
    pub(crate) wait_for_workers: bool,
    /// Ids or names, as they were written.
    pub(crate) after: Vec<Prerequisite>,
    /// Whether it was held from the beginning.
    pub(crate) hold: bool,
    pub(crate) work: Work,
    pub(crate) secrets: Secrets,
    /// Set once it has been updated, or given the site's time limit: the fingerprint that it had at first.
    pub(super) original: Option<Digest>,
    /// The job whose stage it runs; empty unless it is such a gang.
    pub(crate) job_app_id: String,
    /// For the rerun of a job with a snapshot: the earlier runs in whose copy it goes on, the first one first.
    pub(crate) resumed_app_ids: Vec<String>,
}

/// An application that a submission is to follow.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Prerequisite {
    pub(crate) app: String,
    /// Whether it must finish, and not only end.
    pub(crate) needs_success: bool,
}

/// A submission whose blobs have yet to be stored.
#[derive(Debug, Clone)]
pub(crate) struct NewSubmission {
    pub(crate) submission: Submission,
    pub(crate) blobs: Blobs,
}

/// Both are empty on a master that takes no tokens.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Owner {
    pub(crate) user: String,
    /// The Unix account that a root worker runs the work under.
    pub(crate) account: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Work {
    Command(CommandWork),
    Gang { member: CommandWork, size: u32 },
    Job(JobWork),
    Driven(DrivenWork),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CommandWork {
    pub(crate) command: v1::Command,
    pub(crate) request: Request,
    pub(crate) retries: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JobWork {
    pub(super) job: Arc<Job>,
    /// Has the commands, which the core does not know.
    pub(super) submitted: v1::Job,
    /// Fills in what a stage's command leaves out.
    pub(super) defaults: Option<v1::Command>,
    /// For each stage.
    pub(crate) lines: Vec<Lines>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DrivenWork {
    /// What each executor runs.
    pub(crate) command: v1::Command,
    pub(crate) demand: DrivenDemand,
    pub(crate) ui_url: String,
    /// The application that runs the driver; empty unless the cluster does.
    pub(crate) driver_app_id: String,
}

impl Submission {
    /// All that the core is told of it. `site_choice` applies if its submitter has not chosen. It does not apply to a
    /// driver's executors, since the driver itself keeps a lost one from doing harm.
    pub(crate) fn app_spec(&self, site_choice: OnWorkerLost) -> AppSpec {
        let gang = |work: &CommandWork, size| {
            let argv: Vec<_> = work.command.words().iter().map(|word| word.to_string_lossy().into_owned()).collect();
            AppSpec {
                time_limit: Some(Duration::from_millis(work.command.time_limit_ms)).filter(|limit| !limit.is_zero()),
                retries: work.retries,
                restart: work.command.restart_policy(),
                ports: work.command.ports.len() as u8,
                signature: Signature::of(&argv, &self.origin()),
                ..Demand::Gang { request: work.request.clone().into(), size }.into()
            }
        };
        let (of_its_kind, default_choice) = match &self.work {
            Work::Command(work) => (gang(work, 1), site_choice),
            Work::Gang { member, size } => (AppSpec { has_rendezvous_port: true, ..gang(member, *size) }, site_choice),
            Work::Job(work) => {
                let limits = self.time_limits_ms();
                let task_time_limit =
                    limits.iter().max().filter(|_| !limits.contains(&0)).map(|longest| Duration::from_millis(*longest));
                (AppSpec { task_time_limit, ..Demand::Job(work.job.clone()).into() }, site_choice)
            }
            Work::Driven(work) => {
                let ports = work.command.ports.len() as u8;
                (AppSpec { ports, ..Demand::Driven(work.demand.clone().into()).into() }, OnWorkerLost::Rerun)
            }
        };
        AppSpec {
            user: self.owner.user.as_str().into(),
            priority: self.priority,
            is_priority_granted: self.is_priority_granted,
            is_preemptible: self.preemptible,
            on_worker_lost: self.on_worker_lost.unwrap_or(default_choice),
            retry_on: self.retry_on,
            wait_for_workers: self.wait_for_workers,
            ..of_its_kind
        }
    }

    /// What each executor runs. Those of a job get their commands stage by stage.
    pub(crate) fn executor_command(&self) -> Option<&v1::Command> {
        match &self.work {
            Work::Command(work) | Work::Gang { member: work, .. } => Some(&work.command),
            Work::Driven(work) => Some(&work.command),
            Work::Job(_) => None,
        }
    }

    /// The same as a worker needs it: encoded, with its environment and with what `complete` adds. Empty for a job.
    pub(crate) fn encode_executor_command(
        &self,
        source: &mut dyn BlobSource,
        complete: impl FnOnce(&mut v1::Command),
    ) -> Result<Vec<u8>, BlobError> {
        let Some(mut command) = self.executor_command().cloned() else { return Ok(Vec::new()) };
        self.secrets.fill_in_spark(&mut command, source)?;
        complete(&mut command);
        // Messages that follow each other are read as one, in which the later value of a variable counts.
        let environment = self.secrets.encoded_environment(source)?.unwrap_or_default();
        Ok([&environment[..], &command.encode_to_vec()].concat())
    }

    /// A stage's command as a worker needs it, with its environment and the defaults filled in.
    pub(crate) fn whole_stage_command(
        &self,
        stage: usize,
        source: &mut dyn BlobSource,
    ) -> Result<Option<v1::Command>, BlobError> {
        let Some(JobWork { submitted, defaults, .. }) = self.job() else { return Ok(None) };
        let (mut command, mut defaults) =
            (submitted.stages[stage].command.clone().unwrap_or_default(), defaults.clone());
        self.secrets.fill_in(stage, &mut command, source)?;
        if let Some(defaults) = &mut defaults {
            self.secrets.fill_in(submitted.stages.len(), defaults, source)?;
        }
        Ok(Some(command.on_top_of(defaults.as_ref())))
    }

    /// Those of its command, or of the stage at this position.
    pub(crate) fn port_names(&self, stage: usize) -> &[String] {
        let command = self.job().map_or(self.executor_command(), |work| work.submitted.stages[stage].command.as_ref());
        command.map_or(&[], |command| &command.ports)
    }

    /// Those of all its stages, each once.
    pub(crate) fn all_port_names(&self) -> Vec<String> {
        let (stages, mut seen) = (self.job().map_or(1, |work| work.submitted.stages.len()), BTreeSet::new());
        (0..stages).flat_map(|stage| self.port_names(stage)).filter(|name| seen.insert(*name)).cloned().collect()
    }

    /// None for a job of several stages.
    pub(crate) fn only_command(&self) -> Option<&v1::Command> {
        match self.job().map(|work| work.submitted.stages.as_slice()) {
            None => self.executor_command(),
            Some([only]) => only.command.as_ref(),
            Some(_) => None,
        }
    }

    /// Every command in it, a job's defaults last.
    pub(super) fn commands_mut(&mut self) -> Vec<&mut v1::Command> {
        match &mut self.work {
            Work::Command(work) | Work::Gang { member: work, .. } => vec![&mut work.command],
            Work::Driven(work) => vec![&mut work.command],
            Work::Job(work) => {
                let stages = work.submitted.stages.iter_mut();
                stages.flat_map(|stage| &mut stage.command).chain(&mut work.defaults).collect()
            }
        }
    }

    pub(crate) fn job(&self) -> Option<&JobWork> {
        if let Work::Job(work) = &self.work { Some(work) } else { None }
    }

    pub(crate) fn driven(&self) -> Option<&DrivenWork> {
        if let Work::Driven(work) = &self.work { Some(work) } else { None }
    }

    /// The application that runs its driver, if the cluster does.
    pub(crate) fn driver(&self) -> Option<&str> {
        Some(self.driven()?.driver_app_id.as_str()).filter(|id| !id.is_empty())
    }

    pub(crate) fn is_spark_driver(&self) -> bool {
        let role = self.executor_command().and_then(|command| command.spark.as_ref()?.role.as_ref());
        matches!(role, Some(Role::Driver(_)))
    }

    pub(crate) fn runs_spark(&self) -> bool {
        self.executor_command().is_some_and(|command| command.spark.is_some())
    }

    pub(crate) fn has_terminal(&self) -> bool {
        self.executor_command().is_some_and(|command| command.terminal.is_some())
    }

    pub(crate) fn is_never_rerun(&self) -> bool {
        self.runs_spark() || self.has_terminal()
    }

    /// The longest time by which a signal comes ahead of a time limit.
    pub(crate) fn lead_ms(&self) -> u64 {
        self.leads_ms().into_iter().max().unwrap_or(0)
    }

    /// In the order of [`Self::time_limits_ms`].
    pub(super) fn leads_ms(&self) -> Vec<u64> {
        let Some(work) = self.job() else {
            return self.executor_command().into_iter().map(v1::Command::lead_ms).collect();
        };
        let signal_of = |stage| work.commands_of(stage).find_map(|command| command.stop_signal);
        (0..work.submitted.stages.len()).map(|stage| signal_of(stage).map_or(0, |stop| stop.lead_ms)).collect()
    }

    /// That of its command, or of each stage. 0 is none.
    pub(crate) fn time_limits_ms(&self) -> Vec<u64> {
        match self.job() {
            Some(work) => (0..work.submitted.stages.len()).map(|stage| work.time_limit_ms(stage)).collect(),
            None => self.executor_command().iter().map(|command| command.time_limit_ms).collect(),
        }
    }

    /// That of its command or of this stage, if that runs in a container.
    pub(crate) fn image(&self, stage: usize) -> Option<&str> {
        let container = match self.job() {
            Some(work) => work.commands_of(stage).find_map(|command| command.container.as_ref()),
            None => self.executor_command()?.container.as_ref(),
        };
        container.map(|container| container.image.as_str())
    }

    pub(crate) fn snapshot(&self) -> Option<&v1::Snapshot> {
        self.job().map_or(self.executor_command(), |work| work.defaults.as_ref())?.snapshot.as_ref()
    }

    /// The application whose copy of the snapshot it runs in. The gang of a stage shares that of its job.
    pub(crate) fn copy_of(&self, id: &AppId) -> String {
        let job = Some(&self.job_app_id).filter(|id| !id.is_empty());
        self.resumed_app_ids.first().or(job).map_or_else(|| id.to_string(), String::clone)
    }

    /// Adds to one of its commands what follows from the application's id.
    pub(crate) fn complete_for_worker(&self, id: &AppId, command: &mut v1::Command) {
        self.fill_output_path(id, command);
        if let Some(snapshot) = &mut command.snapshot {
            snapshot.copy_of = self.copy_of(id);
        }
    }

    /// Fills `{id}` and `{name}` into the output path of one of its commands.
    pub(crate) fn fill_output_path(&self, id: &AppId, command: &mut v1::Command) {
        if let Some(Output::OutputPath(path)) = &mut command.output {
            *path = fill_application(path, &command.columns, id.as_str(), &self.display_name());
        }
    }

    /// Where the output of its command or of this stage goes, if that is not kept: `none`, or a path.
    pub(crate) fn output(&self, id: &AppId, stage: usize) -> Option<String> {
        let commands: Vec<_> = match self.job() {
            Some(work) => work.commands_of(stage).collect(),
            None => self.executor_command().into_iter().collect(),
        };
        match commands.iter().find_map(|command| command.output.as_ref())? {
            Output::DiscardOutput(is_discarded) => is_discarded.then(|| "none".into()),
            Output::OutputPath(path) => {
                Some(fill_application(path, &commands[0].columns, id.as_str(), &self.display_name()))
            }
        }
    }

    /// Its name, or else that of its script or its program.
    pub(crate) fn display_name(&self) -> String {
        match (self.name.as_str(), self.only_command()) {
            ("", None) => "job".into(),
            ("", Some(command)) => {
                let words: Vec<_> = command.words().iter().map(|word| word.to_string_lossy()).collect();
                let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
                default_name(&words).chars().take(MAX_NAME_CHARS).collect()
            }
            (name, _) => name.into(),
        }
    }

    /// Where it starts; empty if that is left to the worker.
    pub(crate) fn directory(&self) -> String {
        let defaults = self.job().and_then(|work| work.defaults.as_ref());
        let mut directories = self.only_command().into_iter().chain(defaults).map(v1::Command::start_directory);
        directories.find(|directory| !directory.is_empty()).unwrap_or_default().to_string_lossy().into()
    }

    /// What tells it from other work with the same words: its directory, taken as one within its image.
    fn origin(&self) -> String {
        format!("{}{}", self.image(0).unwrap_or_default(), self.directory())
    }

    /// The blobs that it names, some of them perhaps twice.
    pub(crate) fn digests(&self) -> impl Iterator<Item = &Digest> {
        let lines = self.job().into_iter().flat_map(|work| &work.lines).flat_map(|lines| lines.0.values());
        self.secrets.digests().chain(lines)
    }
}

impl JobWork {
    /// 0 for none.
    pub(crate) fn time_limit_ms(&self, stage: usize) -> u64 {
        self.commands_of(stage).map(|command| command.time_limit_ms).find(|limit| *limit > 0).unwrap_or(0)
    }

    pub(crate) fn has_lines(&self) -> bool {
        self.lines.iter().any(|lines| !lines.0.is_empty())
    }

    /// A stage's own command, and then the defaults.
    pub(crate) fn commands_of(&self, stage: usize) -> impl Iterator<Item = &v1::Command> {
        self.submitted.stages[stage].command.iter().chain(&self.defaults)
    }
}

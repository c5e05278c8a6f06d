//! Which part of an application's output is wanted.

use allot_core::quoted;
use allot_proto::v1::Application;

use super::executors::{self, Kind};
use crate::bad_input::BadInput;

const STAGES_LISTED: usize = 20;

/// Picks part of an application's output. The default picks all of it, or for a single command its latest attempt.
#[derive(Debug, Clone, Default)]
pub struct OutputFilter {
    /// Only this stage of a job.
    pub stage: Option<String>,
    /// Only this task of a job, or this rank of a gang, byte for byte.
    pub task: Option<u32>,
    /// Only this executor of an application that is no job.
    pub executor: Option<u32>,
    /// Whether each line begins with the number of its task.
    pub tag: bool,
    /// Only this attempt of a command, of a gang or of each task, from 1.
    pub attempt: Option<u32>,
    /// Of what each executor has written so far, only this many last lines.
    pub tail: Option<u32>,
    /// Leaves out what one executor's command has written before this place.
    pub from: Option<OutputPosition>,
}

/// A place in the output of an executor that runs one command.
#[derive(Debug, Clone, Copy, Default)]
pub struct OutputPosition {
    /// The executor's index.
    pub executor: u32,
    /// How many bytes of stdout come before it.
    pub stdout: u64,
    /// How many of stderr do.
    pub stderr: u64,
}

/// A filter that fits its application.
#[derive(Debug)]
pub(super) struct Selection {
    pub(super) kind: Kind,
    /// Whether to wait for output that is yet to be written.
    pub(super) follow: bool,
    /// The position of a job's stage.
    pub(super) stage: Option<u32>,
    /// A job's task. A gang's rank has become `executor`.
    pub(super) task: Option<u32>,
    pub(super) executor: Option<u32>,
    pub(super) tag: bool,
    /// That of a job's tasks.
    pub(super) attempt: Option<u32>,
    /// The first executor of the one attempt of a gang that is wanted.
    pub(super) first_member: Option<u32>,
    pub(super) tail: Option<u32>,
    pub(super) from: Option<OutputPosition>,
}

pub(super) fn stage_names(app: &Application) -> Vec<String> {
    app.stages().iter().map(|stage| stage.name.clone()).collect()
}

impl OutputFilter {
    pub(super) fn resolve(&self, app: &Application, follow: bool) -> Result<Selection, BadInput> {
        let kind = Kind::of(app);
        let stage = self.stage_position(app)?;
        self.check_kind(app, follow).map_err(BadInput)?;
        let first_member = self.first_of_attempt(app)?;
        let member = self
            .task
            .filter(|_| kind == Kind::Gang)
            .map(|rank| first_member.unwrap_or_else(|| executors::first_current(app)) + rank);
        let executor = self.executor.or(member).or(first_member.filter(|_| kind == Kind::Command));
        if let Some(index) = executor.filter(|index| *index >= executors::count(app)) {
            return Err(BadInput(format!("{} has no executor {index}; `allot show {0}` lists them", app.id)));
        }
        Ok(Selection {
            kind,
            follow,
            stage,
            task: self.task.filter(|_| kind == Kind::Job),
            executor,
            tag: self.tag,
            attempt: self.attempt.filter(|_| kind == Kind::Job),
            first_member,
            tail: self.tail,
            from: self.from,
        })
    }

    /// The first executor of the attempt that is asked for. One that never started has the number of the next.
    fn first_of_attempt(&self, app: &Application) -> Result<Option<u32>, BadInput> {
        let Some(number) = self.attempt.filter(|_| app.job.is_none()) else { return Ok(None) };
        match (app.attempts.iter().rfind(|attempt| attempt.number == number), app.attempts.last()) {
            _ if app.driven.is_some() => {
                Err(BadInput(format!("{} has executors, not attempts; choose with --executor", app.id)))
            }
            (Some(attempt), _) => Ok(Some(attempt.first_executor)),
            (None, Some(last)) => {
                Err(BadInput(format!("{} has no attempt {number}; its latest is {}", app.id, last.number)))
            }
            (None, None) => Err(BadInput(format!("{} has had no attempt yet", app.id))),
        }
    }

    fn stage_position(&self, app: &Application) -> Result<Option<u32>, BadInput> {
        let names = stage_names(app);
        let listed = names[..names.len().min(STAGES_LISTED)].join(", ");
        let id = &app.id;
        let Some(wanted) = &self.stage else {
            if self.task.is_some() && names.len() > 1 {
                return Err(BadInput(format!("{id} has several stages; add --stage with one of: {listed}")));
            }
            return Ok(None);
        };
        if names.iter().all(String::is_empty) {
            return Err(BadInput(format!("{id} has no stages; leave --stage out")));
        }
        match names.iter().position(|name| name == wanted) {
            Some(position) => Ok(Some(position as u32)),
            None => Err(BadInput(format!("{id} has no stage {}; its stages are: {listed}", quoted(wanted)))),
        }
    }

    fn check_kind(&self, app: &Application, follow: bool) -> Result<(), String> {
        let id = &app.id;
        match Kind::of(app) {
            Kind::Command if self.tag || self.task > Some(0) => {
                Err(format!("{id} is a single command, which is task 0; leave --task and --tag out"))
            }
            Kind::Gang if self.task >= Some(app.gang_size) => {
                Err(format!("the ranks of {id} go from 0 to {}; choose one of those", app.gang_size - 1))
            }
            Kind::Gang if self.tag && (!follow || self.task.or(self.executor).is_some()) => {
                Err("for a gang, --tag goes with -f and all members; leave it out".into())
            }
            Kind::Job if self.executor.is_some() => {
                Err(format!("{id} is a job; choose with --stage and --task instead of --executor"))
            }
            Kind::Driven if self.tag || self.task.is_some() => {
                Err(format!("the tasks of {id} are known only to its driver; choose with --executor"))
            }
            Kind::Command | Kind::Gang | Kind::Job | Kind::Driven => Ok(()),
        }
    }
}

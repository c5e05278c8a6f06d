//! What an application is to run: the part of it that never changes.

use std::sync::Arc;
use std::time::Duration;

use allot_core::{Application, Demand, Terms};
use allot_proto::{Invalid, Invocation, Lines, read_job, v1};

use crate::rejection::Rejection;

const MAX_LABEL_BYTES: usize = 200;
const MAX_URL_BYTES: usize = 2000;
/// Each attempt of a single command is an executor, and stays in its record.
const MAX_RETRIES: u32 = 1000;

/// A submission that has passed every check that needs no state. Stored ones come through here too, so a check must
/// never become stricter.
#[derive(Clone)]
pub(crate) struct Submission {
    pub(crate) wire: v1::SubmitRequest,
    pub(crate) demand: Demand,
    /// For each stage of a job.
    lines: Arc<[Lines]>,
}

fn read_driven(driven: &v1::Driven, wire: &v1::SubmitRequest) -> Result<Demand, Rejection> {
    let command = wire.command.as_ref().ok_or(Invalid::missing("command"))?;
    Invocation::try_from(command)?;
    if wire.job.is_some() || wire.request.is_some() || wire.retries > 0 || command.open_stdin {
        let problem = "`driven` goes with none of `job`, `request`, `retries` and `open_stdin`; leave those out";
        return Err(Rejection::Invalid(problem.into()));
    } else if driven.ui_url.len() > MAX_URL_BYTES || driven.driver_app_id.len() > MAX_LABEL_BYTES {
        return Err(Rejection::Invalid("`ui_url` or `driver_app_id` is too long; shorten it or leave it out".into()));
    }
    Ok(Demand::Driven(driven.try_into()?))
}

impl TryFrom<v1::SubmitRequest> for Submission {
    type Error = Rejection;

    fn try_from(wire: v1::SubmitRequest) -> Result<Self, Rejection> {
        for (what, text) in [("name", &wire.name), ("idempotency key", &wire.idempotency_key)] {
            if text.len() > MAX_LABEL_BYTES {
                let problem = format!("the {what} is longer than the limit of {MAX_LABEL_BYTES} bytes; shorten it");
                return Err(Rejection::Invalid(problem));
            }
        }
        let has_stdin = wire.command.as_ref().is_some_and(|command| command.open_stdin || command.spark.is_some());
        if wire.gang_size > 0 && (wire.job.is_some() || wire.driven.is_some() || has_stdin) {
            let problem = "`gang_size` goes with none of `job`, `driven`, `spark` and `open_stdin`; leave those out";
            return Err(Rejection::Invalid(problem.into()));
        }
        if v1::OnWorkerLost::try_from(wire.on_worker_lost).is_err() {
            return Err(Rejection::Invalid("`on_worker_lost` has a value that this master does not know".into()));
        }
        let stages = wire.job.iter().flat_map(|job| &job.stages).map(|stage| &stage.command);
        if wire.job.is_some() && stages.chain([&wire.command]).flatten().any(|command| command.spark.is_some()) {
            return Err(Rejection::Invalid("the stages of a job cannot have `spark`; submit it by itself".into()));
        }
        if let Some(driven) = &wire.driven {
            let demand = read_driven(driven, &wire)?;
            return Ok(Self { wire, demand, lines: Arc::default() });
        }
        let Some(job) = &wire.job else {
            Invocation::try_from(wire.command.as_ref().ok_or(Invalid::missing("command"))?)?;
            if wire.retries > MAX_RETRIES {
                return Err(Rejection::Invalid(format!(
                    "a single command may have {MAX_RETRIES} retries; ask for fewer"
                )));
            }
            let request = wire.request.clone().unwrap_or_default().try_into()?;
            let demand =
                if wire.gang_size > 0 { Demand::Gang(request, wire.gang_size) } else { Demand::Command(request) };
            return Ok(Self { wire, demand, lines: Arc::default() });
        };
        if wire.request.is_some() || wire.retries > 0 {
            return Err(Rejection::Invalid(
                "`request` and `retries` are for a single command; set them in each stage".into(),
            ));
        }
        let (job, lines) = read_job(job, wire.command.as_ref())?;
        Ok(Self { wire, demand: Demand::Staged(Arc::new(job)), lines: lines.into() })
    }
}

impl Submission {
    /// A single command or a gang that has been checked before.
    pub(crate) fn of_command(wire: v1::SubmitRequest, demand: Demand) -> Self {
        Self { wire, demand, lines: Arc::default() }
    }

    pub(crate) fn terms(&self) -> Terms {
        let v1::SubmitRequest { wait_for_workers, retries, priority, .. } = self.wire;
        let is_limited = matches!(self.demand, Demand::Command(_) | Demand::Gang(..));
        let limit_ms = self.wire.command.as_ref().map(|it| it.time_limit_ms).filter(|limit| is_limited && *limit > 0);
        Terms {
            user: self.user().into(),
            priority,
            time_limit: limit_ms.map(Duration::from_millis),
            on_worker_lost: self.wire.on_worker_lost().into(),
            wait_for_workers,
            retries,
        }
    }

    pub(crate) fn user(&self) -> &str {
        self.wire.owner.as_ref().map_or("", |owner| &owner.user)
    }

    pub(crate) fn is_spark_driver(&self) -> bool {
        let role = self.only_command().and_then(|command| command.spark.as_ref()?.role.as_ref());
        matches!(role, Some(v1::spark_launch::Role::Driver(_)))
    }

    /// The application that runs its driver, if the cluster does.
    pub(crate) fn driver(&self) -> Option<&str> {
        Some(&*self.wire.driven.as_ref()?.driver_app_id).filter(|id| !id.is_empty())
    }

    fn stages(&self) -> &[v1::Stage] {
        self.wire.job.as_ref().map_or(&[], |job| &job.stages)
    }

    /// The command of a single command or of a job's only stage.
    pub(crate) fn only_command(&self) -> Option<&v1::Command> {
        match self.stages() {
            [] => self.wire.command.as_ref(),
            [only] => only.command.as_ref(),
            _ => None,
        }
    }

    /// A stage's own command, and then the one that fills in what it leaves out.
    pub(crate) fn commands_of(&self, stage: usize) -> impl Iterator<Item = &v1::Command> {
        self.stages()[stage].command.iter().chain(&self.wire.command)
    }

    pub(crate) fn stage_command(&self, stage: usize) -> Option<v1::Command> {
        Some(self.stages().get(stage)?.command.as_ref()?.on_top_of(self.wire.command.as_ref()))
    }

    pub(crate) fn entry(&self, stage: usize, task: u32) -> Option<&[u8]> {
        self.lines.get(stage)?.get(&self.stages()[stage].lines, task)
    }

    /// Whether it asks for the same work, whatever its environment.
    pub(crate) fn repeats(&self, earlier: &Self) -> bool {
        let words = |it: &'_ Self| -> Vec<_> {
            let commands = it.stages().iter().map(|stage| &stage.command).chain([&it.wire.command]).flatten();
            commands.map(|command| (command.argv.clone(), command.raw_argv.clone())).collect()
        };
        self.demand == earlier.demand
            && words(self) == words(earlier)
            && self.stages().iter().zip(earlier.stages()).all(|(ours, theirs)| ours.lines == theirs.lines)
    }

    /// The same job, with only the tasks that did not succeed.
    pub(crate) fn remainder(
        &self,
        app: &Application,
        changes: v1::RerunRequest,
    ) -> Result<v1::SubmitRequest, Rejection> {
        let refuse = |problem| Err(Rejection::NotRerunnable(app.id.to_string(), problem));
        let Some((job, progress)) = app.job() else {
            return refuse(match app.driving {
                Some(_) => "its driver is not Allot's to start; submit it again",
                None if self.wire.gang_size > 0 => "it is a gang; start it with `allot run`",
                None => "it is a single command; start it with `allot run`",
            });
        };
        if !app.state.has_ended() {
            return refuse("it has not ended; wait for it, or kill it");
        }
        let counts = progress.counts(job, None);
        if counts.finished == counts.total {
            return refuse("all its tasks have succeeded, so there is nothing left to do");
        }
        let mut wire = v1::SubmitRequest { idempotency_key: changes.idempotency_key, ..self.wire.clone() };
        wire.job.iter_mut().for_each(|job| job.stop_after = changes.stop_after.or(job.stop_after));
        for (index, stage) in wire.job.iter_mut().flat_map(|job| &mut job.stages).enumerate() {
            stage.size = Some(v1::stage::Size::Tasks(progress.unfinished(job, index).to_string()));
            stage.retries = changes.retries.unwrap_or(stage.retries);
            stage
                .command
                .iter_mut()
                .for_each(|it| it.time_limit_ms = changes.time_limit_ms.unwrap_or(it.time_limit_ms));
        }
        Ok(wire)
    }
}

//! A [`Submission`] from a `SubmitRequest`, and back.
//!
//! An encoded `SubmitRequest` is also most of the stored form of a submission, which spares every option a third
//! definition. Stored ones pass these checks again, so a check must never become stricter.

use std::sync::Arc;

use allot_core::Job;
use allot_core::Restart;
use allot_proto::{Invalid, Invocation, check_steps, read_job, v1};

use super::Prerequisite;
use super::blobs::{BlobError, BlobSource, Blobs};
use super::lines::Lines;
use super::secrets::Secrets;
use super::spec::{CommandWork, DrivenWork, JobWork, NewSubmission, Owner, Submission, Work};
use crate::rejection::Rejection;

pub(super) const MAX_LABEL_BYTES: usize = 200;
const MAX_URL_BYTES: usize = 2000;
/// Each attempt of a single command is an executor, and stays in its record.
pub(super) const MAX_RETRIES: u32 = 1000;
const MAX_PREREQUISITES: usize = 1000;
const NOT_A_GANG: &str = "`gang_size` goes with none of `job`, `driven`, `spark` and `open_stdin`; leave those out";
const NOT_DRIVEN: &str = "`driven` goes with none of `job`, `request`, `retries` and `open_stdin`; leave those out";

fn refuse<T>(problem: impl Into<String>) -> Result<T, Rejection> {
    Err(Rejection::Invalid(problem.into()))
}

fn read_label(what: &str, text: String) -> Result<String, Rejection> {
    if text.len() > MAX_LABEL_BYTES {
        return refuse(format!("the {what} is longer than the limit of {MAX_LABEL_BYTES} bytes; shorten it"));
    }
    Ok(text)
}

fn read_command(command: Option<v1::Command>) -> Result<v1::Command, Invalid> {
    command.ok_or_else(|| Invalid::missing("command"))
}

fn read_single(
    command: Option<v1::Command>,
    request: Option<v1::Request>,
    retries: u32,
) -> Result<CommandWork, Rejection> {
    let command = read_command(command)?;
    if retries > MAX_RETRIES {
        return refuse(format!("a single command may have {MAX_RETRIES} retries; ask for fewer"));
    }
    Ok(CommandWork { command, request: request.unwrap_or_default().try_into()?, retries })
}

fn read_driven(driven: v1::Driven, command: Option<v1::Command>) -> Result<DrivenWork, Rejection> {
    let command = read_command(command)?;
    if command.open_stdin {
        return refuse(NOT_DRIVEN);
    } else if command.restart_policy() != Restart::Never {
        return refuse("a driver replaces its own executors; leave `restart` and `health_path` out");
    } else if driven.ui_url.len() > MAX_URL_BYTES || driven.driver_app_id.len() > MAX_LABEL_BYTES {
        return refuse("`ui_url` or `driver_app_id` is too long; shorten it or leave it out");
    }
    Ok(DrivenWork {
        command,
        demand: (&driven).try_into()?,
        ui_url: driven.ui_url,
        driver_app_id: driven.driver_app_id,
    })
}

fn read_stages(
    submitted: v1::Job,
    defaults: Option<v1::Command>,
    read_job: impl FnOnce(&v1::Job, Option<&v1::Command>) -> Result<Job, Invalid>,
) -> Result<JobWork, Rejection> {
    if submitted.stages.iter().flat_map(|stage| &stage.command).chain(&defaults).any(|it| it.spark.is_some()) {
        return refuse("the stages of a job cannot have `spark`; submit it by itself");
    }
    let job = Arc::new(read_job(&submitted, defaults.as_ref())?);
    Ok(JobWork { job, submitted, defaults, lines: Vec::new() })
}

impl TryFrom<v1::SubmitRequest> for NewSubmission {
    type Error = Rejection;

    fn try_from(wire: v1::SubmitRequest) -> Result<Self, Rejection> {
        let mut submission = Submission::read(wire, read_job)?;
        if let Some(command) = submission.executor_command() {
            Invocation::check(command)?;
        }
        let mut blobs = Blobs::default();
        submission.secrets = Secrets::take_from(submission.commands_mut(), &mut blobs);
        if let Work::Job(work) = &mut submission.work {
            for (wire, stage) in work.submitted.stages.iter_mut().zip(work.job.stages()) {
                if !wire.lines.is_empty() {
                    // Only the lines themselves say how many there are, and which are blank.
                    wire.size = Some(v1::stage::Size::Tasks(stage.tasks.to_string()));
                }
                work.lines.push(Lines::cut(&std::mem::take(&mut wire.lines), &mut blobs));
            }
        }
        Ok(Self { submission, blobs })
    }
}

impl Submission {
    /// Checks all but the commands, and leaves the stages of a job to `read_job`.
    pub(super) fn read(
        wire: v1::SubmitRequest,
        read_job: impl FnOnce(&v1::Job, Option<&v1::Command>) -> Result<Job, Invalid>,
    ) -> Result<Self, Rejection> {
        // Every field is named, so that a new one cannot be overlooked.
        let v1::SubmitRequest {
            idempotency_key,
            name,
            command,
            request,
            on_worker_lost,
            wait_for_workers,
            job,
            retries,
            driven,
            priority,
            gang_size,
            owner,
            after,
            after_any,
            hold,
            preemptible,
            retry_on,
        } = wire;
        let Ok(on_worker_lost) = v1::OnWorkerLost::try_from(on_worker_lost) else {
            return refuse("`on_worker_lost` has a value that this master does not know");
        };
        let Ok(retry_on) = v1::RetryOn::try_from(retry_on) else {
            return refuse("`retry_on` has a value that this master does not know");
        };
        let has_single_options = request.is_some() || retries > 0;
        let must_run_alone = command.as_ref().is_some_and(|command| command.open_stdin || command.spark.is_some());
        let work = match (job, driven, gang_size) {
            (None, None, 0) => Work::Command(read_single(command, request, retries)?),
            (None, None, size) if !must_run_alone => {
                Work::Gang { member: read_single(command, request, retries)?, size }
            }
            (_, _, 1..) => return refuse(NOT_A_GANG),
            (None, Some(driven), _) if !has_single_options => Work::Driven(read_driven(driven, command)?),
            (_, Some(_), _) => return refuse(NOT_DRIVEN),
            (Some(job), None, _) if !has_single_options => Work::Job(read_stages(job, command, read_job)?),
            (Some(_), None, _) => {
                return refuse("`request` and `retries` are for a single command; set them in each stage");
            }
        };
        if after.len() + after_any.len() > MAX_PREREQUISITES {
            return refuse(format!(
                "it follows more than {MAX_PREREQUISITES} applications; submit those as an array, and follow that"
            ));
        } else if matches!(work, Work::Driven(_)) && after.len() + after_any.len() > 0 {
            return refuse("a driven application cannot follow others; start its driver when they have ended");
        }
        let prerequisite =
            |needs_success| move |app| Ok(Prerequisite { app: read_label("id or name", app)?, needs_success });
        let after = after.into_iter().map(prerequisite(true)).chain(after_any.into_iter().map(prerequisite(false)));
        let v1::Owner { user, account } = owner.unwrap_or_default();
        Ok(Self {
            idempotency_key: read_label("idempotency key", idempotency_key)?,
            name: read_label("name", name)?,
            owner: Owner { user, account },
            priority,
            on_worker_lost: (on_worker_lost != v1::OnWorkerLost::Unspecified).then(|| on_worker_lost.into()),
            wait_for_workers,
            after: after.collect::<Result<_, Rejection>>()?,
            hold,
            work,
            secrets: Secrets::default(),
            retry_on: retry_on.into(),
            preemptible,
            is_priority_granted: false,
            original: None,
            job_app_id: String::new(),
            resumed_app_ids: Vec::new(),
        })
    }
}

/// Without what is in blobs.
impl From<Submission> for v1::SubmitRequest {
    fn from(submission: Submission) -> Self {
        let Submission {
            idempotency_key,
            name,
            owner,
            priority,
            on_worker_lost,
            wait_for_workers,
            after,
            hold,
            work,
            secrets: _,
            retry_on,
            preemptible,
            is_priority_granted: _,
            original: _,
            job_app_id: _,
            resumed_app_ids: _,
        } = submission;
        let following = |needs_success| {
            after.iter().filter(|it| it.needs_success == needs_success).map(|it| it.app.clone()).collect()
        };
        let single = |CommandWork { command, request, retries }| Self {
            command: Some(command),
            request: Some((&request).into()),
            retries,
            ..Self::default()
        };
        let work = match work {
            Work::Command(work) => single(work),
            Work::Gang { member, size } => Self { gang_size: size, ..single(member) },
            Work::Job(work) => Self { job: Some(work.submitted), command: work.defaults, ..Self::default() },
            Work::Driven(DrivenWork { command, demand, ui_url, driver_app_id }) => {
                let driven = v1::Driven { ui_url, driver_app_id, ..(&demand).into() };
                Self { command: Some(command), driven: Some(driven), ..Self::default() }
            }
        };
        Self {
            idempotency_key,
            name,
            owner: Some(v1::Owner { user: owner.user, account: owner.account }),
            priority,
            on_worker_lost: on_worker_lost.map_or(v1::OnWorkerLost::Unspecified, Into::into).into(),
            wait_for_workers,
            after: following(true),
            after_any: following(false),
            hold,
            retry_on: v1::RetryOn::from(retry_on).into(),
            preemptible,
            ..work
        }
    }
}

impl Submission {
    /// The request that would submit it again.
    pub(super) fn whole_request(mut self, source: &mut dyn BlobSource) -> Result<v1::SubmitRequest, BlobError> {
        let secrets = std::mem::take(&mut self.secrets);
        for (position, command) in self.commands_mut().into_iter().enumerate() {
            secrets.fill_in(position, command, source)?;
        }
        if let Work::Job(work) = &mut self.work {
            for (stage, lines) in work.submitted.stages.iter_mut().zip(&work.lines) {
                stage.lines = lines.text(source)?;
            }
        }
        Ok(self.into())
    }
}

impl NewSubmission {
    /// Checking a job of a million lines must not hold up heartbeats, so that is done on another thread.
    pub(crate) async fn validate(request: v1::SubmitRequest) -> Result<Self, Rejection> {
        if request.job.is_none() {
            return request.try_into();
        }
        let check = || {
            request.job.iter().try_for_each(check_steps)?;
            request.try_into()
        };
        tokio::task::spawn_blocking(check).await.unwrap_or(Err(Rejection::Interrupted))
    }
}

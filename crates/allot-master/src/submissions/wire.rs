//! A [`Submission`] from a `SubmitRequest`, and back.
//!
//! An encoded `SubmitRequest` is also the stored and the packed form of a submission, which spares every option a
//! third definition. Stored ones pass these checks again, so a check must never become stricter.

use std::sync::Arc;

use allot_proto::{Invalid, Invocation, check_steps, read_job, v1};
use prost::Message;

use super::spec::{CommandWork, DrivenWork, JobWork, Owner, Submission, Work};
use crate::rejection::Rejection;

const MAX_LABEL_BYTES: usize = 200;
const MAX_URL_BYTES: usize = 2000;
/// Each attempt of a single command is an executor, and stays in its record.
const MAX_RETRIES: u32 = 1000;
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

fn read_stages(submitted: v1::Job, defaults: Option<v1::Command>) -> Result<JobWork, Rejection> {
    if submitted.stages.iter().flat_map(|stage| &stage.command).chain(&defaults).any(|it| it.spark.is_some()) {
        return refuse("the stages of a job cannot have `spark`; submit it by itself");
    }
    let (job, line_indexes) = read_job(&submitted, defaults.as_ref())?;
    Ok(JobWork { job: Arc::new(job), submitted, defaults, line_indexes: line_indexes.into() })
}

impl TryFrom<v1::SubmitRequest> for Submission {
    type Error = Rejection;

    fn try_from(wire: v1::SubmitRequest) -> Result<Self, Rejection> {
        let submission = Self::without_checking_command(wire)?;
        if let Some(command) = submission.executor_command() {
            Invocation::try_from(command)?;
        }
        Ok(submission)
    }
}

impl Submission {
    /// For what this master has checked and encoded itself. It does this several times for each command.
    pub(super) fn unpack(encoded: &[u8]) -> Self {
        let wire = v1::SubmitRequest::decode(encoded).expect("it was encoded here");
        Self::without_checking_command(wire).expect("it was checked here")
    }

    fn without_checking_command(wire: v1::SubmitRequest) -> Result<Self, Rejection> {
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
        } = wire;
        let Ok(on_worker_lost) = v1::OnWorkerLost::try_from(on_worker_lost) else {
            return refuse("`on_worker_lost` has a value that this master does not know");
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
            (Some(job), None, _) if !has_single_options => Work::Job(read_stages(job, command)?),
            (Some(_), None, _) => {
                return refuse("`request` and `retries` are for a single command; set them in each stage");
            }
        };
        let v1::Owner { user, account } = owner.unwrap_or_default();
        Ok(Self {
            idempotency_key: read_label("idempotency key", idempotency_key)?,
            name: read_label("name", name)?,
            owner: Owner { user, account },
            priority,
            on_worker_lost: (on_worker_lost != v1::OnWorkerLost::Unspecified).then(|| on_worker_lost.into()),
            wait_for_workers,
            work,
        })
    }
}

impl From<Submission> for v1::SubmitRequest {
    fn from(submission: Submission) -> Self {
        let Submission { idempotency_key, name, owner, priority, on_worker_lost, wait_for_workers, work } = submission;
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
                let v1::ExecutorTarget { request, count, .. } = v1::ExecutorTarget::new(0, &demand);
                let driven = v1::Driven { request, count, max_cores: demand.max_cores, ui_url, driver_app_id };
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
            ..work
        }
    }
}

impl Submission {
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

    pub(crate) fn encode(self) -> Vec<u8> {
        v1::SubmitRequest::from(self).encode_to_vec()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Rejection> {
        v1::SubmitRequest::decode(bytes).map_err(|error| Rejection::Invalid(error.to_string()))?.try_into()
    }
}

//! Which stage or executor an address means, and how an attempt ended, in words.

use allot_core::{Exit, quoted};
use allot_proto::v1;
use allot_proto::words::{joined, shortened};

use crate::rejection::Rejection;
use crate::web::pages::listing::Asked;

/// `text` is a position in the job or else a name. None if it is blank.
pub(in crate::web::pages) fn stage_position(app: &v1::Application, text: &str) -> Result<Option<usize>, Rejection> {
    let stages = app.stages();
    let position = text.parse().ok().filter(|position| *position < stages.len());
    match position.or_else(|| stages.iter().position(|stage| stage.name == text)) {
        _ if text.is_empty() => Ok(None),
        Some(position) => Ok(Some(position)),
        None if stages.len() < 2 => {
            Err(Rejection::Invalid(format!("{} has no stage {}; leave `stage` out", app.id, quoted(text))))
        }
        None => {
            let names = shortened(&joined(stages.iter().map(|stage| stage.name.clone())), 200);
            Err(Rejection::Invalid(format!("{} has no stage {}; its stages are: {names}", app.id, quoted(text))))
        }
    }
}

/// Whether it went wrong by itself, and was not stopped for another's sake.
pub(in crate::web::pages) fn has_failed(executor: &v1::Executor) -> bool {
    match executor.cause() {
        v1::Cause::Exited => executor.exit.clone().map(Exit::from) != Some(Exit::Code(0)),
        v1::Cause::FailedToStart | v1::Cause::TimeLimit | v1::Cause::Lost | v1::Cause::Unhealthy => true,
        _ => false,
    }
}

fn members<'a>(app: &'a v1::Application, attempt: &v1::Attempt) -> &'a [v1::Executor] {
    let first = app.executors.partition_point(|executor| executor.index < attempt.first_executor);
    &app.executors[first..app.executors.len().min(first + app.gang_size.max(1) as usize)]
}

/// The member that failed first, or else rank 0.
pub(in crate::web::pages) fn member_to_show<'a>(
    app: &'a v1::Application,
    attempt: &v1::Attempt,
) -> Option<&'a v1::Executor> {
    let members = members(app, attempt);
    members.iter().filter(|member| has_failed(member)).min_by_key(|member| member.ended_unix_ms).or(members.first())
}

pub(super) fn attempt_of(app: &v1::Application, executor: u32) -> Option<&v1::Attempt> {
    app.attempts.iter().rfind(|attempt| attempt.first_executor <= executor)
}

/// The executor that is meant, of an application that is no job. None if it has had none yet.
pub(super) fn executor<'a>(app: &'a v1::Application, asked: &Asked) -> Result<Option<&'a v1::Executor>, Rejection> {
    let invalid = |problem: String| Err(Rejection::Invalid(problem));
    let (id, size) = (&app.id, app.gang_size.max(1));
    let (rank, number) = (asked.number::<u32>("rank")?.or(asked.number("task")?), asked.number::<u32>("attempt")?);
    stage_position(app, asked.get("stage"))?;
    if let Some(index) = asked.number::<u32>("executor")? {
        return app
            .executors
            .iter()
            .find(|it| it.index == index)
            .map(Some)
            .ok_or(Rejection::NoSuchExecutor(id.clone()));
    } else if app.driven.is_some() && rank.or(number).is_some() {
        return invalid(format!("the tasks of {id} are known only to its driver; choose with `executor`"));
    } else if app.driven.is_some() {
        return Ok(app.executors.iter().rfind(|executor| !executor.is_service()).or(app.executors.last()));
    } else if app.gang_size == 0 && rank >= Some(1) {
        return invalid(format!("{id} is a single command, with no tasks or ranks; leave the number out"));
    } else if rank >= Some(size) {
        return invalid(format!("the ranks of {id} go from 0 to {}; choose one of those", size - 1));
    }
    let has_started = |attempt: &&v1::Attempt| !members(app, attempt).iter().all(allot_client::never_started);
    let attempt = match (number, app.attempts.last()) {
        (_, None) => return Ok(None),
        (None, Some(last)) => app.attempts.iter().rfind(has_started).unwrap_or(last),
        (Some(number), Some(last)) => match app.attempts.iter().rfind(|attempt| attempt.number == number) {
            Some(attempt) => attempt,
            None => return invalid(format!("{id} has no attempt {number}; its latest is {}", last.number)),
        },
    };
    Ok(rank.map_or_else(|| member_to_show(app, attempt), |rank| members(app, attempt).get(rank as usize)))
}

/// Why an attempt or an executor ended or is being stopped. Nothing while it is meant to go on.
pub(in crate::web::pages) fn cause(cause: v1::Cause, exit: Option<v1::Exit>) -> String {
    let stop = match cause {
        v1::Cause::Killed => "killed",
        v1::Cause::Requeued => "requeued",
        v1::Cause::Preempted => "preempted",
        v1::Cause::Released => "stopped, since it was no longer needed",
        v1::Cause::Drained => "its worker was drained, or a device was faulty",
        v1::Cause::Superseded => "its worker was lost",
        v1::Cause::Lost if exit.is_none() => "its worker was lost",
        _ => return exit.map(|exit| Exit::from(exit).to_string()).unwrap_or_default(),
    };
    stop.into()
}

/// The same for an attempt at a task. Nothing unless it failed or was stopped.
pub(in crate::web::pages) fn ending(attempt: &v1::TaskAttempt) -> String {
    match attempt.exit.clone().map(Exit::from) {
        Some(Exit::Code(_) | Exit::Signal(_)) if attempt.was_stopped => {
            "stopped by a kill, a requeue or a preemption".into()
        }
        exit => exit.map(|exit| exit.to_string()).unwrap_or_default(),
    }
}

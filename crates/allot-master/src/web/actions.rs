//! What the pages' buttons do. Each calls one of the engine's named operations as the caller, and answers in a sentence.

use allot_client::{parse_max_running, parse_new_time_limit};
use allot_core::quoted;
use allot_proto::v1;
use allot_proto::v1::change_request::Action;
use axum::extract::{Path, State as Shared};
use axum::{Extension, Form};
use serde::Deserialize;

use super::Context;
use super::refusal::InPlainText;
use crate::rejection::Rejection;

type Outcome = Result<String, InPlainText>;

/// A field that is left out is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    reason: String,
    /// The tasks to kill, if not the whole application.
    tasks: Option<String>,
    stage: String,
    time_limit: String,
    priority: String,
    max_running: String,
    /// Such as `gpu:0`. Empty for the whole worker.
    device: String,
}

async fn change(
    (Shared(server), Extension(caller)): Context,
    id: String,
    action: Action,
    reason: String,
    done: &str,
) -> Outcome {
    let selection = Some(v1::Selection { apps: vec![id.clone()], ..Default::default() });
    let response = server.engine.change(caller, v1::ChangeRequest { selection, reason, action: Some(action) }).await?;
    let app = response.applications.first();
    Ok(match app.filter(|app| app.exit.is_some() && app.state() != v1::ApplicationState::Killed) {
        Some(app) => format!("{} has {}.\n", app.id, app.state().word()),
        None => format!("{done} {}.\n", app.map_or(&id, |app| &app.id)),
    })
}

pub(super) async fn kill(context: Context, Path(id): Path<String>, Form(fields): Form<Fields>) -> Outcome {
    let Some(tasks) = fields.tasks else {
        return change(context, id, Action::Kill(true), fields.reason, "Killed").await;
    };
    let (done, stage) = (format!("Killed task {tasks} of"), Some(fields.stage).filter(|name| !name.is_empty()));
    change(context, id, Action::KillTasks(v1::KillTasks { tasks, stage }), fields.reason, &done).await
}

pub(super) async fn hold(context: Context, Path(id): Path<String>, Form(fields): Form<Fields>) -> Outcome {
    change(context, id, Action::Hold(true), fields.reason, "Held").await
}

pub(super) async fn release(context: Context, Path(id): Path<String>, Form(fields): Form<Fields>) -> Outcome {
    change(context, id, Action::Release(true), fields.reason, "Released").await
}

pub(super) async fn requeue(context: Context, Path(id): Path<String>, Form(fields): Form<Fields>) -> Outcome {
    change(context, id, Action::Requeue(true), fields.reason, "Requeued").await
}

/// None if the field is blank.
fn parse_field<T>(name: &str, text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, Rejection> {
    let invalid = |problem| Rejection::Invalid(format!("{} is no {name}: {problem}", quoted(text)));
    Some(text.trim()).filter(|text| !text.is_empty()).map(parse).transpose().map_err(invalid)
}

fn new_terms(fields: &Fields) -> Result<v1::Update, Rejection> {
    // What the command line warns of, such as a number without a unit, would be seen too late here.
    let time_limit = |text: &str| {
        let mut warnings = Vec::new();
        let limit = parse_new_time_limit(text, &mut warnings)?;
        warnings.pop().map_or(Ok(limit), Err)
    };
    let update = v1::Update {
        time_limit: parse_field("time limit", &fields.time_limit, time_limit)?,
        priority: parse_field("priority", &fields.priority, |text| {
            text.parse().map_err(|_| "write a whole number".into())
        })?,
        max_running: parse_field("number of tasks", &fields.max_running, |text| Ok(parse_max_running(text)?))?,
    };
    if update == v1::Update::default() {
        Err(Rejection::Invalid("every field is empty; fill in one".into()))
    } else {
        Ok(update)
    }
}

pub(super) async fn update(context: Context, Path(id): Path<String>, Form(fields): Form<Fields>) -> Outcome {
    change(context, id, Action::Update(new_terms(&fields)?), fields.reason, "Updated").await
}

/// The resource, the address, and both in words.
fn device(worker: &str, text: &str) -> (String, String, String) {
    let (resource, address) = text.split_once(':').unwrap_or((text, ""));
    let words = if text.is_empty() { worker.into() } else { format!("{resource} {address} of {worker}") };
    (resource.into(), address.into(), words)
}

pub(super) async fn cordon(
    (Shared(server), Extension(caller)): Context,
    Path(worker): Path<String>,
    Form(fields): Form<Fields>,
) -> Outcome {
    let (resource, address, words) = device(&worker, &fields.device);
    server.engine.cordon(caller, v1::CordonRequest { worker, resource, address, reason: fields.reason }).await?;
    Ok(format!("Cordoned {words}.\n"))
}

pub(super) async fn uncordon(
    (Shared(server), Extension(caller)): Context,
    Path(worker): Path<String>,
    Form(fields): Form<Fields>,
) -> Outcome {
    let (resource, address, words) = device(&worker, &fields.device);
    server.engine.uncordon(caller, v1::UncordonRequest { worker, resource, address }).await?;
    Ok(format!("Uncordoned {words}.\n"))
}

pub(super) async fn drain((Shared(server), Extension(caller)): Context, Path(worker): Path<String>) -> Outcome {
    server.engine.drain(caller, worker.clone()).await?;
    Ok(format!("Draining {worker}.\n"))
}

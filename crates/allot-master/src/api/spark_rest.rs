//! Spark's REST submission protocol: create, status and kill for drivers in cluster deploy mode.

use std::collections::BTreeMap;

use allot_core::{AppState, Application, Exit, Explanation};
use allot_spark::ClusterDriver;
use axum::extract::rejection::JsonRejection;
use axum::extract::{ConnectInfo, Path, Request, State as Shared};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::{Deserialize, Serialize};

use crate::auth::caller::Caller;
use crate::auth::rules;
use crate::engine::{Handle, Killed};
use crate::rejection::Rejection;
use crate::state::State;
use crate::state::entry::Entry;
use crate::submissions::NewSubmission;
use crate::transport::acceptor::Peer;
use crate::transport::authoriser::{Authoriser, Credential, bearer};

const ROOT: &str = "/v1/submissions/";
const CALLS: &str = "the calls are POST /v1/submissions/create, GET .../status/ID and POST .../kill/ID";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Create {
    app_resource: Option<String>,
    main_class: Option<String>,
    app_args: Option<Vec<String>>,
    client_spark_version: Option<String>,
    environment_variables: Option<BTreeMap<String, String>>,
    spark_properties: Option<BTreeMap<String, String>>,
}

/// The fields that depend on the call.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    /// Spark's client logs the message of a status as an error, so a status has one only if something is wrong.
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    submission_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    driver_state: Option<&'static str>,
    #[serde(flatten)]
    worker: Option<DriverWorker>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DriverWorker {
    worker_id: String,
    /// None if the worker has been forgotten.
    worker_host_port: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    action: &'a str,
    /// Spark's client needs it in every reply.
    server_spark_version: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    success: Option<bool>,
    #[serde(flatten)]
    details: Details,
}

impl Details {
    fn saying(message: impl ToString) -> Self {
        Self { message: Some(message.to_string()), ..Self::default() }
    }
}

fn reply(action: &str, success: Option<bool>, details: Details) -> Response {
    let server_spark_version = concat!("Allot ", env!("CARGO_PKG_VERSION"));
    Json(Reply { action, server_spark_version, success, details }).into_response()
}

fn error(status: StatusCode, message: impl ToString) -> Response {
    (status, reply("ErrorResponse", None, Details::saying(message))).into_response()
}

/// A refusal is an answer like any other, unless it is temporary or about the token.
fn answer(action: &str, id: Option<&str>, result: Result<Details, Rejection>) -> Response {
    let (success, details) = match result {
        Ok(details) => (true, details),
        Err(temporary @ (Rejection::NotStored(_) | Rejection::Interrupted)) => {
            return error(StatusCode::INTERNAL_SERVER_ERROR, temporary);
        }
        Err(unknown @ (Rejection::NoToken | Rejection::UnknownToken | Rejection::TokenEnded(..))) => {
            return ([(header::WWW_AUTHENTICATE, "Bearer")], error(StatusCode::UNAUTHORIZED, unknown)).into_response();
        }
        Err(denied @ (Rejection::WrongRole { .. } | Rejection::NotYours(_))) => {
            return error(StatusCode::FORBIDDEN, denied);
        }
        Err(busy @ Rejection::OverLimit { .. }) => return error(StatusCode::TOO_MANY_REQUESTS, busy),
        // These first words make Spark's client try its next master.
        Err(Rejection::Standby(standby)) => (false, Details::saying(format!("Current state is not alive: {standby}"))),
        Err(rejection) => (false, Details::saying(rejection.with_way_out())),
    };
    reply(action, Some(success), Details { submission_id: id.map(Into::into).or(details.submission_id), ..details })
}

async fn create(
    Shared(engine): Shared<Handle>,
    Extension(caller): Extension<Caller>,
    request: Result<Json<Create>, JsonRejection>,
) -> Response {
    let request = match request {
        Ok(Json(request)) => request,
        // The parser's own words may quote a value, which may be a secret.
        Err(JsonRejection::JsonDataError(_)) => {
            let problem = "a field has the wrong type; arguments, variables and properties must all be strings";
            return error(StatusCode::BAD_REQUEST, problem);
        }
        Err(problem) => return error(StatusCode::BAD_REQUEST, problem.body_text()),
    };
    let driver = ClusterDriver {
        resource: request.app_resource.unwrap_or_default(),
        main_class: request.main_class.filter(|name| !name.is_empty()),
        arguments: request.app_args.unwrap_or_default(),
        properties: request.spark_properties.unwrap_or_default(),
        env: request.environment_variables.unwrap_or_default(),
    };
    let submission = driver.rest_submission(&request.client_spark_version.unwrap_or_default());
    let submission =
        submission.map_err(|error| Rejection::Invalid(error.to_string())).and_then(NewSubmission::try_from);
    let submission = match submission {
        Ok(submission) => submission,
        Err(rejection) => return error(StatusCode::BAD_REQUEST, rejection),
    };
    let accepted = engine.submit(caller, submission).await.map(|app| Details {
        message: Some(format!("{} is {}", app.id, Explanation::from(app.reason.unwrap_or_default()))),
        submission_id: Some(app.id),
        ..Details::default()
    });
    answer("CreateSubmissionResponse", None, accepted)
}

fn driver(entry: Entry<'_>) -> Result<&Application, Rejection> {
    let app = entry.app();
    match entry.submission().is_spark_driver() {
        true => Ok(app),
        false => {
            Err(Rejection::Invalid(format!("{} is not a Spark driver; use `allot show` and `allot kill`", app.id)))
        }
    }
}

async fn status(
    Shared(engine): Shared<Handle>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Response {
    let read = move |entry: Entry<'_>| {
        caller.check_visible(entry.app())?;
        let app = driver(entry)?;
        let word = match (app.state, &app.exit) {
            (AppState::Waiting, _) if app.executors.is_empty() => "SUBMITTED",
            (AppState::Waiting, _) => "RELAUNCHING",
            (AppState::Running, _) => "RUNNING",
            (AppState::Finished, _) => "FINISHED",
            (AppState::Killed, _) => "KILLED",
            (AppState::Failed, Some(Exit::NotStarted(_) | Exit::Failed(_) | Exit::Lost(_))) => "ERROR",
            (AppState::Failed, _) => "FAILED",
        };
        let worker_id = app.executors.last().map(|executor| executor.worker.clone());
        let is_trouble = matches!(app.state, AppState::Waiting | AppState::Failed);
        let message = is_trouble.then(|| match entry {
            Entry::Live(state, app) => state.cluster.explainer().explain(app).to_string(),
            Entry::Archived(archived) => archived.reason.to_string(),
        });
        Ok((Details { message, submission_id: None, driver_state: Some(word), worker: None }, worker_id))
    };
    let status = async {
        let (details, worker_id) = engine.look_up(&id, read).await?;
        let describe = move |state: &State| {
            Ok(worker_id.map(|id| DriverWorker {
                worker_host_port: state.cluster.worker(&id).map(|worker| worker.host().into()),
                worker_id: id.to_string(),
            }))
        };
        Ok(Details { worker: engine.query(describe).await?, ..details })
    };
    answer("SubmissionStatusResponse", Some(&id), status.await)
}

async fn kill(
    Shared(engine): Shared<Handle>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Response {
    let who = caller.clone();
    let kill = async {
        engine.look_up(&id, move |entry| who.check_own(entry).and_then(|()| driver(entry).map(drop))).await?;
        let Killed { application, had_ended } = engine.kill(caller, id.clone()).await?;
        match had_ended {
            true => Err(Rejection::Invalid(format!("{} has already ended", application.id))),
            false => Ok(Details::saying(format!("{} is being stopped", application.id))),
        }
    };
    answer("KillSubmissionResponse", Some(&id), kill.await)
}

/// Any web page could otherwise have a browser on this machine start and kill drivers.
async fn refuse_browsers(request: Request, next: Next) -> Response {
    match request.headers().contains_key(header::ORIGIN) {
        true => error(StatusCode::FORBIDDEN, "requests from web pages are refused; send it without an Origin header"),
        false => next.run(request).await,
    }
}

/// Spark's own client can send no header, so the token may also be the first part of the path. It is taken off here.
async fn admit(
    Shared(authoriser): Shared<Authoriser>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path().to_owned();
    let (front, path) = path.split_at(path.find(ROOT).unwrap_or(0));
    let call = path.strip_prefix(ROOT).unwrap_or_default().split('/').next().unwrap_or_default();
    let action = match call {
        "create" => "CreateSubmissionResponse",
        "status" => "SubmissionStatusResponse",
        "kill" => "KillSubmissionResponse",
        "readyz" => "ReadyzResponse",
        _ => return error(StatusCode::NOT_FOUND, CALLS),
    };
    let token = bearer(request.headers()).or(front.strip_prefix('/').map(Credential::Token));
    match (authoriser.admit(call, rules::for_rest(call), token, &peer), path.parse()) {
        (Ok((caller, _counted)), Ok(path)) => {
            *request.uri_mut() = path;
            let Some(caller) = caller else { return next.run(request).await };
            request.extensions_mut().insert(caller.clone());
            tokio::select! {
                response = next.run(request) => response,
                rejection = caller.token_end() => answer(action, None, Err(rejection)),
            }
        }
        (Err(rejection), _) => answer(action, None, Err(rejection)),
        (_, Err(_)) => error(StatusCode::NOT_FOUND, CALLS),
    }
}

pub(crate) fn routes(engine: Handle, authoriser: Authoriser) -> Router {
    let ready = async |Shared(engine): Shared<Handle>| match engine.check() {
        Ok(()) => answer("ReadyzResponse", None, Ok(Details::saying("ready"))),
        Err(rejection) => error(StatusCode::SERVICE_UNAVAILABLE, rejection),
    };
    let calls = Router::new()
        .route("/v1/submissions/create", post(create))
        .route("/v1/submissions/status/{id}", get(status))
        .route("/v1/submissions/kill/{id}", post(kill))
        .route("/v1/submissions/readyz", get(ready))
        .fallback(async || error(StatusCode::NOT_FOUND, CALLS))
        .method_not_allowed_fallback(async || error(StatusCode::METHOD_NOT_ALLOWED, CALLS))
        .with_state(engine);
    // Around the whole router, which must see the path without the token.
    Router::new()
        .fallback_service(calls)
        .layer(middleware::from_fn_with_state(authoriser, admit))
        .layer(middleware::from_fn(refuse_browsers))
}

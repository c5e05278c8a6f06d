//! Spark's REST submission protocol: creating, asking about and killing drivers in cluster deploy mode.

use std::collections::BTreeMap;

use allot_core::AppState;
use allot_proto::v1;
use allot_spark::ClusterDriver;
use allot_spark::reply::{CREATE, KILL, Reply, STATUS};
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{ConnectInfo, Path, Request, State as Shared};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use serde::Deserialize;

use crate::archive::Selection;
use crate::auth::caller::Caller;
use crate::auth::keyring::{Keyring, secret_driver_id};
use crate::auth::rules;
use crate::engine::{Handle, Killed};
use crate::rejection::Rejection;
use crate::state::State;
use crate::state::entry::Entry;
use crate::submissions::NewSubmission;
use crate::transport::acceptor::Peer;
use crate::transport::authoriser::{Authoriser, Credential, bearer};
use crate::views;

const ROOT: &str = "/v1/submissions/";
const CALLS: &str =
    "the calls are POST /v1/submissions/create, GET .../status/ID, POST .../kill/ID and POST .../killall";
const KILL_ALL: &str = "KillAllSubmissionResponse";
const CLEAR: &str = "ClearResponse";
const READY: &str = "ReadyzResponse";

/// Spark takes a number or a truth value where it wants text.
#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Text(String),
    Number(serde_json::Number),
    Truth(bool),
}

impl From<Scalar> for String {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Text(text) => text,
            Scalar::Number(number) => number.to_string(),
            Scalar::Truth(truth) => truth.to_string(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Create {
    app_resource: Option<String>,
    main_class: Option<String>,
    app_args: Option<Vec<Scalar>>,
    client_spark_version: Option<Scalar>,
    environment_variables: Option<BTreeMap<String, Scalar>>,
    spark_properties: Option<BTreeMap<String, Scalar>>,
}

fn respond(status: StatusCode, reply: Reply) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], reply.to_string()).into_response()
}

fn failure(message: impl ToString) -> Reply {
    Reply::new("ErrorResponse").with("message", message.to_string())
}

fn error(status: StatusCode, message: impl ToString) -> Response {
    respond(status, failure(message))
}

/// A refusal is an answer like any other, unless it is temporary or about the token.
///
/// Airflow gives a driver up at a reply that has its id and no state, and asks again after one without the id.
fn answer(action: &str, id: Option<&str>, result: Result<Reply, Rejection>) -> Response {
    let lasting = |status, rejection| respond(status, failure(rejection).with("submissionId", id));
    match result {
        Ok(reply) => respond(StatusCode::OK, reply),
        Err(it @ (Rejection::NotStored(_) | Rejection::Interrupted)) => error(StatusCode::INTERNAL_SERVER_ERROR, it),
        Err(it @ (Rejection::NoToken | Rejection::UnknownToken | Rejection::TokenEnded(..))) => {
            ([(header::WWW_AUTHENTICATE, "Bearer")], lasting(StatusCode::UNAUTHORIZED, it)).into_response()
        }
        Err(it @ (Rejection::WrongRole { .. } | Rejection::NotYours(_))) => lasting(StatusCode::FORBIDDEN, it),
        Err(it @ Rejection::OverLimit { .. }) => error(StatusCode::TOO_MANY_REQUESTS, it),
        // These first words make Spark's client try its next master.
        Err(Rejection::Standby(standby)) => {
            let id = id.filter(|_| !standby.leader().is_empty());
            respond(StatusCode::OK, Reply::refusal(action, id, format!("Current state is not alive: {standby}")))
        }
        Err(it) => respond(StatusCode::OK, Reply::refusal(action, id, it.with_way_out())),
    }
}

fn read_submission(body: &[u8]) -> Result<NewSubmission, Rejection> {
    let request: Create = serde_json::from_slice(body).map_err(|error| {
        // The parser's own words may quote a value, which may be a secret.
        let problem = if error.is_data() { "a field has the wrong type" } else { "the request is not JSON" };
        let (line, column) = (error.line(), error.column());
        Rejection::Invalid(format!("{problem} at line {line}, column {column}; correct it"))
    })?;
    let texts =
        |map: Option<BTreeMap<_, Scalar>>| map.into_iter().flatten().map(|(key, it)| (key, it.into())).collect();
    let driver = ClusterDriver {
        resource: request.app_resource.unwrap_or_default(),
        main_class: request.main_class.filter(|name| !name.is_empty()),
        arguments: request.app_args.into_iter().flatten().map(Into::into).collect(),
        properties: texts(request.spark_properties),
        env: texts(request.environment_variables),
        ..ClusterDriver::default()
    };
    let submission = driver.rest_submission(&request.client_spark_version.map(String::from).unwrap_or_default());
    submission.map_err(|error| Rejection::Invalid(error.to_string()))?.try_into()
}

async fn create(
    Shared(engine): Shared<Handle>,
    (Extension(caller), Extension(keyring)): (Extension<Caller>, Extension<Option<Keyring>>),
    body: Result<Bytes, BytesRejection>,
) -> Response {
    let body = body.map_err(|problem| Rejection::Invalid(problem.body_text()));
    let submission = match body.and_then(|body| read_submission(&body)) {
        Ok(submission) => submission,
        Err(rejection) => return error(StatusCode::BAD_REQUEST, rejection),
    };
    let accepted = engine.submit(caller, submission).await;
    answer(CREATE, None, accepted.map(|app| Reply::created(&secret_driver_id(keyring.as_ref(), &app.id), &app)))
}

fn require_driver(entry: Entry<'_>) -> Result<(), Rejection> {
    if entry.submission().is_spark_driver() {
        return Ok(());
    }
    Err(Rejection::Invalid(format!("{} is not a Spark driver; use `allot show` and `allot kill`", entry.app().id)))
}

async fn status(
    Shared(engine): Shared<Handle>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Response {
    let read = move |entry: Entry<'_>| {
        caller.check_visible(entry.app())?;
        require_driver(entry)?;
        Ok((views::entry(entry), entry.app().executors.last().map(|executor| executor.worker.clone())))
    };
    let status = async {
        let (app, worker): (v1::Application, _) = engine.look_up_for_follower(&id, read).await?;
        let host = move |state: &State| Ok(worker.and_then(|id| Some(state.cluster.worker(&id)?.host().to_owned())));
        Ok(Reply::status(&id, &app).with("workerHostPort", engine.query(host).await?))
    };
    answer(STATUS, Some(&id), status.await)
}

async fn kill(
    Shared(engine): Shared<Handle>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Response {
    let who = caller.clone();
    let kill = async {
        engine.look_up(&id, move |entry| who.check_own(entry).and_then(|()| require_driver(entry))).await?;
        let Killed { application, had_ended } = engine.kill(caller, id.clone()).await?;
        Ok(Reply::killed(&id, &application, had_ended))
    };
    answer(KILL, Some(&id), kill.await)
}

/// Kills the drivers that the caller may kill, which for an administrator are everyone's.
async fn kill_all(Shared(engine): Shared<Handle>, Extension(caller): Extension<Caller>) -> Response {
    let kill = async {
        let states = Some(vec![AppState::Waiting, AppState::Running]);
        let selection = Selection { user: caller.only_user(), states, ..Default::default() };
        let numbers = engine.select(selection, None, 0, usize::MAX).await?;
        let who = caller.clone();
        let own_driver = move |entry: Entry<'_>| {
            who.check_own(entry).and_then(|()| require_driver(entry)).ok().map(|()| entry.app().id.to_string())
        };
        let drivers = engine.read_all(&numbers, own_driver).await?;
        for id in &drivers {
            engine.kill(caller.clone(), id.clone()).await?;
        }
        Ok(Reply::success(KILL_ALL, None).with("message", format!("drivers that are being stopped: {}", drivers.len())))
    };
    answer(KILL_ALL, None, kill.await)
}

async fn clear() -> Response {
    let why = "ended work stays in the history; bound that with spark.allot.history.maxAge";
    respond(StatusCode::OK, Reply::refusal(CLEAR, None, why))
}

/// Any web page could otherwise have a browser on this machine start and kill drivers.
async fn refuse_browsers(request: Request, next: Next) -> Response {
    match request.headers().contains_key(header::ORIGIN) {
        true => error(StatusCode::FORBIDDEN, "requests from web pages are refused; send it without an Origin header"),
        false => next.run(request).await,
    }
}

/// Spark's own client can send no header, so the token may also be the first part of the path. It is taken off here.
/// Airflow sends no token at all, so the whole id that a driver's submitter was told stands in for one.
async fn admit(
    Shared(authoriser): Shared<Authoriser>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path().to_owned();
    let (front, path) = path.split_at(path.find(ROOT).unwrap_or(0));
    let rest = path.strip_prefix(ROOT).unwrap_or_default();
    let (call, id) = rest.split_once('/').map_or((rest, None), |(call, id)| (call, Some(id)));
    let action = match call {
        "create" => CREATE,
        "status" => STATUS,
        "kill" => KILL,
        "killall" => KILL_ALL,
        "clear" => CLEAR,
        "readyz" => READY,
        _ => return error(StatusCode::NOT_FOUND, CALLS),
    };
    let token = bearer(request.headers()).or(front.strip_prefix('/').map(Credential::Token));
    let keyring = authoriser.keyring.as_ref();
    if keyring.is_some() && token.is_some() && !peer.has_tls && !peer.is_local {
        return error(StatusCode::FORBIDDEN, "a token is taken from another machine only over TLS; use https");
    }
    let admitted = match (token, keyring.zip(id)) {
        // These two routes touch only the driver in their path.
        (None, Some((keyring, id))) if [STATUS, KILL].contains(&action) && keyring.knows_driver_id(id) => {
            Ok((Some(Caller::anyone()), None))
        }
        _ => authoriser.admit(call, rules::for_rest(call), token, &peer),
    };
    match (admitted, path.parse()) {
        (Ok((caller, _counted)), Ok(path)) => {
            *request.uri_mut() = path;
            let Some(caller) = caller else { return next.run(request).await };
            request.extensions_mut().insert(caller.clone());
            tokio::select! {
                response = next.run(request) => response,
                rejection = caller.token_end() => answer(action, id, Err(rejection)),
            }
        }
        (Err(rejection), _) => answer(action, id, Err(rejection)),
        (_, Err(_)) => error(StatusCode::NOT_FOUND, CALLS),
    }
}

pub(crate) fn routes(engine: Handle, authoriser: Authoriser) -> Router {
    let ready = async |Shared(engine): Shared<Handle>| match engine.check() {
        Ok(()) => respond(StatusCode::OK, Reply::success(READY, None).with("message", "ready")),
        Err(rejection) => error(StatusCode::SERVICE_UNAVAILABLE, rejection),
    };
    let calls = Router::new()
        .route("/v1/submissions/create", post(create))
        .route("/v1/submissions/status/{id}", get(status))
        .route("/v1/submissions/kill/{id}", post(kill))
        .route("/v1/submissions/killall", post(kill_all))
        .route("/v1/submissions/clear", post(clear))
        .route("/v1/submissions/readyz", get(ready))
        .fallback(async || error(StatusCode::NOT_FOUND, CALLS))
        .method_not_allowed_fallback(async || error(StatusCode::METHOD_NOT_ALLOWED, CALLS))
        .layer(Extension(authoriser.keyring.clone()))
        .with_state(engine);
    // Around the whole router, which must see the path without the token.
    Router::new()
        .fallback_service(calls)
        .layer(middleware::from_fn_with_state(authoriser, admit))
        .layer(middleware::from_fn(refuse_browsers))
}

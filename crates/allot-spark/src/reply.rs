//! The replies of Spark's submission protocol, as its REST routes send them and `spark-submit` prints them.

use std::collections::BTreeMap;
use std::fmt;

use allot_core::{Exit, Explanation};
use allot_proto::v1::{self, ApplicationState};
use serde_json::Value;

/// The `action` of the reply to a submission.
pub const CREATE: &str = "CreateSubmissionResponse";
/// That of the reply to a question about a driver's state.
pub const STATUS: &str = "SubmissionStatusResponse";
/// That of the reply to a kill.
pub const KILL: &str = "KillSubmissionResponse";

/// A JSON object. It is printed as Spark prints it, since tools such as Airflow read it line by line.
#[derive(Debug)]
pub struct Reply(BTreeMap<&'static str, Value>);

impl Reply {
    /// One that says neither success nor failure.
    pub fn new(action: &str) -> Self {
        // Spark's client needs a version in every reply.
        let version = concat!("Allot ", env!("CARGO_PKG_VERSION"));
        Self(BTreeMap::new()).with("action", action).with("serverSparkVersion", version)
    }

    /// Sets a field, unless the value is null.
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.0.extend(Some((name, value.into())).filter(|(_, value)| !value.is_null()));
        self
    }

    /// Says that the call has failed, and why.
    pub fn refusal(action: &str, id: Option<&str>, why: impl ToString) -> Self {
        Self::success(action, id).with("success", false).with("message", why.to_string())
    }

    /// Says that the call has worked.
    pub fn success(action: &str, id: Option<&str>) -> Self {
        Self::new(action).with("success", true).with("submissionId", id)
    }

    /// For a driver that has just been submitted.
    pub fn created(id: &str, app: &v1::Application) -> Self {
        Self::success(CREATE, Some(id)).with("message", format!("{} is {}", app.id, reason(app)))
    }

    /// Spark's client logs the message of a status as an error, so there is one only if something is wrong.
    pub fn status(id: &str, app: &v1::Application) -> Self {
        let state = match (app.state(), app.exit.clone().map(Exit::from)) {
            (ApplicationState::Waiting, _) if app.executors.is_empty() => "SUBMITTED",
            (ApplicationState::Waiting, _) => "RELAUNCHING",
            (ApplicationState::Running, _) => "RUNNING",
            (ApplicationState::Finished, _) => "FINISHED",
            (ApplicationState::Killed, _) => "KILLED",
            (ApplicationState::Failed, Some(Exit::NotStarted(_) | Exit::Failed(_) | Exit::Lost(_))) => "ERROR",
            (ApplicationState::Failed, _) => "FAILED",
            (ApplicationState::Unspecified, _) => "UNKNOWN",
        };
        let is_trouble = matches!(app.state(), ApplicationState::Waiting | ApplicationState::Failed);
        (Self::success(STATUS, Some(id)).with("driverState", state))
            .with("message", is_trouble.then(|| reason(app)))
            .with("workerId", app.executors.last().map(|executor| executor.worker_id.clone()))
    }

    /// For a driver that is being stopped, or had ended.
    pub fn killed(id: &str, app: &v1::Application, had_ended: bool) -> Self {
        match had_ended {
            true => Self::refusal(KILL, Some(id), format!("{} has already ended", app.id)),
            false => Self::success(KILL, Some(id)).with("message", format!("{} is being stopped", app.id)),
        }
    }
}

fn reason(app: &v1::Application) -> String {
    Explanation::from(app.reason.clone().unwrap_or_default()).to_string()
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|(name, value)| format!("  \"{name}\" : {value}")).collect();
        write!(f, "{{\n{}\n}}", lines.join(",\n"))
    }
}

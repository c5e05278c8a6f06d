//! Finding and changing applications, and fetching their files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use allot_client::{Download, exit_status, json};

use allot_options::{ListOptions, SelectionOptions, UpdateOptions};
use allot_proto::v1;
use allot_proto::v1::change_request::Action;
use pyo3::prelude::*;
use serde::Serialize;

use crate::call::{Call, to_json};
use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::flags::{Flags, parse};
use crate::messages::{log_warnings, with_warnings};

#[derive(Serialize)]
struct Application {
    #[serde(flatten)]
    shown: json::Application,
    /// What `allot wait` would exit with.
    exit_code: Option<u8>,
}

impl From<&v1::Application> for Application {
    fn from(app: &v1::Application) -> Self {
        Self { shown: app.into(), exit_code: app.exit.is_some().then(|| exit_status(app)) }
    }
}

pub(crate) fn app_json(app: &v1::Application) -> String {
    to_json(Application::from(app))
}

#[pyfunction]
pub(crate) fn application(connection: &Connection, id: String) -> PyResult<Call> {
    connection.call(|client| async move { Ok(app_json(&client.application(&id).await?)) })
}

#[pyfunction]
pub(crate) fn applications(connection: &Connection, flags: Flags) -> PyResult<Call> {
    let options: ListOptions = parse(flags)?;
    connection.call(|client| async move {
        Ok(to_json(json::list::<_, Application>(&options.list(&client, options.limit, false).await?)))
    })
}

/// The entries, and how many more there are.
#[pyfunction]
pub(crate) fn queue(connection: &Connection, selection: Flags, limit: u32) -> PyResult<Call> {
    let selection: SelectionOptions = parse(selection)?;
    connection.call(|client| async move {
        let request = v1::ListQueueRequest { selection: Some(selection.resolve(&client).await?), limit };
        let queue = client.queue(&request).await?;
        Ok((to_json(json::list::<_, json::QueueEntry>(&queue.entries)), queue.omitted))
    })
}

/// Returns the counts of `--json`, and the ids of those that have yet to end.
#[pyfunction]
pub(crate) fn change(
    py: Python<'_>,
    connection: &Connection,
    selection: Flags,
    reason: String,
    name: &str,
    arguments: Vec<String>,
) -> PyResult<Call> {
    let selection: SelectionOptions = parse(selection)?;
    selection.require_any().map_err(Error::from)?;
    let action = with_warnings(py, |warnings| action(name, arguments, warnings))?;
    connection.call(|client| async move {
        let selection = Some(selection.resolve(&client).await?);
        let response = client.change(&v1::ChangeRequest { selection, reason, action: Some(action) }).await?;
        let unended = response.applications.iter().filter(|app| app.exit.is_none()).map(|app| app.id.clone());
        let unended: BTreeSet<_> = unended.chain(response.running_ids.clone()).collect();
        Ok((to_json(json::Changed::from(&response)), unended))
    })
}

fn action(name: &str, arguments: Vec<String>, warnings: &mut Vec<String>) -> Result<Action> {
    Ok(match (name, arguments.as_slice()) {
        ("kill", []) => Action::Kill(true),
        ("kill", [tasks, stage @ ..]) => {
            Action::KillTasks(v1::KillTasks { tasks: tasks.clone(), stage: stage.first().cloned() })
        }
        ("hold", []) => Action::Hold(true),
        ("release", []) => Action::Release(true),
        ("requeue", []) => Action::Requeue(true),
        ("signal", [signal]) => Action::Signal(allot_proto::signal_number(signal).map_err(Error::bad_request)?),
        ("update", flags) => {
            Action::Update(parse::<UpdateOptions>(flags.iter().map(Into::into).collect())?.update(warnings))
        }
        _ => return Err(Error::bad_request(format!("there is no change {name} with {arguments:?}"))),
    })
}

#[pyfunction]
pub(crate) fn download(
    connection: &Connection,
    app_id: String,
    path: PathBuf,
    destination: PathBuf,
    attempt: Option<u32>,
) -> PyResult<Call> {
    let download = Download { app_id, path, destination, attempt };
    connection.call(|client| async move {
        log_warnings(client.download(&download).await?);
        Ok(())
    })
}

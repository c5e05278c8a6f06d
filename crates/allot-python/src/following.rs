//! Waiting for an application, and the streams of its states and its output.

use std::sync::Arc;

use allot_client::{AppWatch, Event, Following, OutputFilter};
use pyo3::prelude::*;
use tokio::sync::Mutex;

use crate::applications::app_json;
use crate::call::Call;
use crate::connection::{Calls, Connection};
use crate::messages::log;

#[pyfunction]
pub(crate) fn wait(connection: &Connection, id: String) -> PyResult<Call> {
    connection.call(|client| async move { Ok(app_json(&client.wait(&id).await?)) })
}

#[pyclass(frozen, module = "allot._native")]
pub(crate) struct StateStream {
    calls: Calls,
    /// None once the application has ended.
    watch: Arc<Mutex<Option<AppWatch>>>,
}

#[pymethods]
impl StateStream {
    #[new]
    fn new(connection: &Connection, id: &str) -> Self {
        Self { calls: connection.calls.clone(), watch: Arc::new(Mutex::new(Some(connection.client().watch(id)))) }
    }

    /// The application as it stands at first and after each change, and then none. A state may come twice.
    fn next(&self) -> PyResult<Call> {
        let watch = self.watch.clone();
        self.calls.start(async move {
            let mut watch = watch.lock().await;
            let Some(open) = watch.as_mut() else { return Ok(None) };
            let app = open.next().await?;
            if app.exit.is_some() {
                *watch = None;
            }
            Ok(Some(app_json(&app)))
        })
    }
}

#[pyclass(frozen, module = "allot._native")]
pub(crate) struct OutputStream {
    calls: Calls,
    following: Arc<Mutex<Following>>,
}

#[pymethods]
impl OutputStream {
    /// The next bytes of stdout and of stderr, or none at the end.
    fn next(&self) -> PyResult<Call> {
        let following = self.following.clone();
        self.calls.start(async move {
            let mut following = following.lock().await;
            while let Some(event) = following.next().await? {
                match event {
                    Event::Output(chunk) => return Ok(Some((chunk.stdout, chunk.stderr))),
                    Event::Heading(_) => {}
                    Event::Notice(line) => log("info", line),
                    Event::Warning(line) => log("warning", line),
                }
            }
            Ok(None)
        })
    }
}

/// The options of `allot logs`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Filter {
    stage: Option<String>,
    task: Option<u32>,
    executor: Option<u32>,
    attempt: Option<u32>,
    tail: Option<u32>,
    tag: bool,
}

/// Opens an [`OutputStream`], which with `follows` goes on until the application has ended.
#[pyfunction]
pub(crate) fn output(connection: &Connection, id: String, filter: Filter, follows: bool) -> PyResult<Call> {
    let Filter { stage, task, executor, attempt, tail, tag } = filter;
    let filter = OutputFilter { stage, task, executor, attempt, tail, tag, from: None };
    let calls = connection.calls.clone();
    connection.call(|client| async move {
        let app = client.application(&id).await?;
        let following =
            if follows { client.follow_with_output(app, &filter) } else { client.read_output(app, &filter) };
        Ok(OutputStream { calls, following: Arc::new(Mutex::new(following?)) })
    })
}

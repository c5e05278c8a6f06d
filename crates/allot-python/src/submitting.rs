//! Describing work and submitting it.

use std::sync::Arc;
use std::time::Duration;

use allot_client::Prepared;
use allot_options::{RerunOptions, RunOptions, SubmitOptions};
use allot_proto::v1;
use pyo3::prelude::*;
use tokio::sync::Mutex;

use crate::applications::app_json;
use crate::call::Call;
use crate::connection::{Connection, load};
use crate::flags::{Flags, parse};
use crate::messages::{log, with_warnings};

/// A checked submission. It may be submitted many times, with one snapshot if that has been sent before.
#[pyclass(frozen, module = "allot._native")]
pub(crate) struct Work {
    request: Arc<Mutex<v1::SubmitRequest>>,
}

impl Work {
    fn new(prepared: Prepared, warnings: &mut Vec<String>) -> Self {
        warnings.extend(prepared.warnings);
        Self { request: Arc::new(Mutex::new(prepared.request)) }
    }
}

#[pymethods]
impl Work {
    /// What `allot run` describes. With `input_limit`, a single command has an input that stays open until
    /// `keep_input_open` has been silent for that many seconds.
    #[staticmethod]
    fn of_run(
        py: Python<'_>,
        connection: &Connection,
        flags: Flags,
        conf: Vec<String>,
        input_limit: Option<u64>,
    ) -> PyResult<Self> {
        with_warnings(py, |warnings| {
            let options: RunOptions = parse(flags)?;
            let settings = load(&options.add_to(connection.sources(&conf))?, warnings)?;
            let mut submission = options.submission(&settings, warnings)?;
            if let (Some(seconds), allot_client::Work::Command { command, has_stdin, .. }) =
                (input_limit, &mut submission.work)
            {
                *has_stdin = true;
                command.idle_limit = Some(Duration::from_secs(seconds));
            }
            Ok(Self::new(submission.prepare()?, warnings))
        })
    }

    /// What `allot submit` describes.
    #[staticmethod]
    fn of_job_file(py: Python<'_>, connection: &Connection, flags: Flags, conf: Vec<String>) -> PyResult<Self> {
        with_warnings(py, |warnings| {
            let options: SubmitOptions = parse(flags)?;
            let settings = load(&connection.sources(&conf), warnings)?;
            Ok(Self::new(options.prepare(&settings, warnings)?, warnings))
        })
    }

    /// Takes and sends the snapshot, if there is one. Returns the directory that it was taken of.
    fn send_snapshot(&self, connection: &Connection) -> PyResult<Call> {
        let request = self.request.clone();
        connection.call(|client| async move {
            let mut request = request.lock().await;
            client.send_snapshot(&mut request).await?;
            Ok(request.command.iter().flat_map(|command| &command.snapshot).map(|it| it.root.clone()).next())
        })
    }

    fn submit(&self, connection: &Connection) -> PyResult<Call> {
        let request = self.request.clone();
        connection.call(|client| async move {
            let request = request.lock().await.clone();
            Ok(app_json(&client.submit(request).await?))
        })
    }
}

#[pyfunction]
pub(crate) fn rerun(py: Python<'_>, connection: &Connection, flags: Flags) -> PyResult<Call> {
    let request = with_warnings(py, |warnings| Ok(parse::<RerunOptions>(flags)?.request(warnings)?))?;
    connection.call(|client| async move {
        let response = client.rerun(request).await?;
        if response.has_new_environment {
            log("info", "the earlier environment is no longer kept, so it runs with that of this process".into());
        }
        Ok(app_json(&response.application.unwrap_or_default()))
    })
}

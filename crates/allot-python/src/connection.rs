//! A client of one cluster, with the settings that it was made from.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use allot_client::{Client, ClientError};
use allot_config::{Masters, Role, Settings, Sources};
use pyo3::prelude::*;
use tokio::sync::watch;

use crate::call::{Call, lock};
use crate::error::{Error, Result};
use crate::messages::{log, with_warnings};

/// Starts calls that fail once their connection is closed.
#[derive(Clone, Default)]
pub(crate) struct Calls {
    is_closed: watch::Sender<bool>,
}

impl Calls {
    pub(crate) fn start<T>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> PyResult<Call>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let is_closed = self.is_closed.clone();
        Call::start(async move {
            let mut is_closed = is_closed.subscribe();
            tokio::select! {
                biased;
                _ = is_closed.wait_for(|is_closed| *is_closed) => {
                    Err(ClientError::Interrupted("the private cluster has ended with its `with` block".into()).into())
                }
                result = work => result,
            }
        })
    }
}

#[pyclass(frozen, weakref, module = "allot._native")]
pub(crate) struct Connection {
    pub(crate) calls: Calls,
    properties_file: Option<PathBuf>,
    conf: Vec<String>,
    masters: Masters,
    /// With the process that made it. The child of a fork must not use or close its parent's.
    client: Mutex<(u32, Client)>,
}

fn new_client(masters: &Masters) -> (u32, Client) {
    let client = Client::new(masters, |notice| log("warning", notice.trim_start_matches("warning: ").into()));
    (std::process::id(), client)
}

pub(crate) fn load(sources: &Sources, warnings: &mut Vec<String>) -> Result<Settings> {
    let settings = Settings::load(sources)?;
    warnings.extend_from_slice(settings.warnings());
    Ok(settings)
}

/// Both roles, so that a setting for either draws no warning.
fn sources(properties_file: Option<&PathBuf>, conf: &[String]) -> Sources {
    Sources::new(&[Role::Command, Role::Client]).environment(properties_file.map(PathBuf::as_path)).conf(conf)
}

impl Connection {
    /// The settings as they are now, with these on top of those that the connection was given.
    pub(crate) fn sources(&self, conf: &[String]) -> Sources {
        sources(self.properties_file.as_ref(), &self.conf).conf(conf)
    }

    pub(crate) fn client(&self) -> Client {
        let mut current = lock(&self.client);
        if current.0 != std::process::id() {
            std::mem::forget(std::mem::replace(&mut *current, new_client(&self.masters)));
        }
        current.1.clone()
    }

    pub(crate) fn call<T, F>(&self, work: impl FnOnce(Client) -> F) -> PyResult<Call>
    where
        F: Future<Output = Result<T>> + Send + 'static,
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        self.calls.start(work(self.client()))
    }
}

#[pymethods]
impl Connection {
    #[new]
    fn new(
        py: Python<'_>,
        master: Option<&str>,
        token: Option<&str>,
        properties_file: Option<PathBuf>,
        conf: Vec<String>,
    ) -> PyResult<Self> {
        let sources = sources(properties_file.as_ref(), &conf).flag(Role::Client, "--master", master);
        let masters = with_warnings(py, |warnings| {
            let mut masters = load(&sources, warnings)?.masters()?;
            if let Some(token) = token {
                let token = token.parse().map_err(|problem| Error::bad_request(format!("token: {problem}")))?;
                masters.credentials = masters.credentials.map(|credentials| credentials.with(token));
            }
            Ok(masters)
        })?;
        Ok(Self { calls: Calls::default(), properties_file, conf, client: Mutex::new(new_client(&masters)), masters })
    }

    /// The masters' addresses, separated by commas.
    #[getter]
    fn master(&self) -> String {
        self.masters.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }

    /// Its master is gone for good, so nothing is to wait for that.
    fn close(&self) {
        self.calls.is_closed.send_replace(true);
    }

    fn reach(&self) -> PyResult<Call> {
        self.call(|client| async move { Ok(client.reach(Duration::ZERO).await?) })
    }
}

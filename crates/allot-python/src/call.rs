//! Work that goes on in the background, and how Python learns that it is done.
//!
//! No thread of the runtime ever takes the GIL, and no thread waits in Rust, since Python ends such threads from under
//! their Rust frames when it exits. Python waits for a descriptor instead, so it releases the GIL and handles signals.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};
use serde::Serialize;
use tokio::task::AbortHandle;

use crate::error::Result;
use crate::runtime::runtime;

/// Makes the Python object, once there is a thread with the GIL.
type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Ready {
    event: OwnedFd,
    tokens: Mutex<Vec<u64>>,
}

impl Ready {
    fn add(&self, token: u64) {
        lock(&self.tokens).push(token);
        // This fails only if the descriptor is readable already.
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }
}

/// A descriptor that becomes readable when a call that notifies it is done.
#[pyclass(frozen, module = "allot._native")]
pub(crate) struct Waker(Arc<Ready>);

#[pymethods]
impl Waker {
    #[new]
    fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Ready { event, tokens: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.event.as_raw_fd()
    }

    /// The tokens of the calls that have got done since this was last asked.
    fn take(&self) -> Vec<u64> {
        let _ = rustix::io::read(&self.0.event, &mut [0; 8]);
        std::mem::take(&mut lock(&self.0.tokens))
    }
}

#[derive(Default)]
struct State {
    outcome: Option<Outcome>,
    /// Whom to tell, and with which token.
    waiter: Option<(Arc<Ready>, u64)>,
}

impl State {
    fn tell_if_done(&mut self) {
        if let Some((ready, token)) = self.waiter.take_if(|_| self.outcome.is_some()) {
            ready.add(token);
        }
    }
}

/// Dropping it cancels the work.
#[pyclass(frozen, generic, module = "allot._native")]
pub(crate) struct Call {
    state: Arc<Mutex<State>>,
    task: AbortHandle,
    /// The process whose runtime has the task.
    pid: u32,
}

impl Call {
    pub(crate) fn start<T>(work: impl Future<Output = Result<T>> + Send + 'static) -> PyResult<Self>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let task = runtime()?.spawn(async move {
            let result = work.await;
            let mut state = lock(&shared);
            state.outcome = Some(Box::new(move |py| result?.into_py_any(py)));
            state.tell_if_done();
        });
        Ok(Self { state, task: task.abort_handle(), pid: std::process::id() })
    }
}

#[pymethods]
impl Call {
    /// Gives the waker this token once the work is done, in place of any earlier waker.
    fn notify(&self, waker: &Waker, token: u64) {
        let mut state = lock(&self.state);
        state.waiter = Some((waker.0.clone(), token));
        state.tell_if_done();
    }

    /// Returns or raises the result, which can be taken once.
    fn take(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let outcome = lock(&self.state).outcome.take();
        outcome.ok_or_else(|| PyRuntimeError::new_err("the call has no result to take"))?(py)
    }

    fn cancel(&self) {
        // After a fork this would wake the parent's runtime, whose descriptors the child shares.
        if self.pid == std::process::id() {
            self.task.abort();
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.cancel();
    }
}

pub(crate) fn to_json(value: impl Serialize) -> String {
    serde_json::to_string(&value).expect("the keys of every map are text")
}

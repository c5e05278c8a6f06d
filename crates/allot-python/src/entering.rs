//! Reaching into running work: commands beside it, its ports and its input.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use allot_client::Part;
use allot_core::Exit;
use allot_proto::v1;
use allot_proto::v1::exec_request::Message as Request;
use allot_proto::v1::exec_response::Message as Response;
use pyo3::prelude::*;
use tokio::net::UnixStream;
use tokio::task::AbortHandle;

use crate::call::Call;
use crate::connection::Connection;
use crate::error::Error;
use crate::messages::log;

/// Several times within the shortest silence after which a worker may close a command's input.
const KEEP_OPEN: Duration = Duration::from_secs(3);
const INPUT_CHUNK_BYTES: usize = 64 << 10;

/// The stage, the task and the executor.
type PartTuple = (Option<String>, Option<u32>, Option<u32>);

fn part((stage, task, executor): PartTuple) -> Part {
    Part { stage, task, executor }
}

/// Returns the status as `subprocess` gives it, stdout and stderr.
#[pyfunction]
pub(crate) fn exec(
    connection: &Connection,
    id: String,
    beside: PartTuple,
    argv: Vec<OsString>,
    input: Vec<u8>,
) -> PyResult<Call> {
    connection.call(|client| async move {
        let argv = argv.into_iter().map(OsString::into_vec).collect();
        let start = v1::ExecStart { argv, ..client.place_for_exec(&id, &part(beside)).await? };
        let mut exec = client.exec(start).await?;
        let chunks = input.chunks(INPUT_CHUNK_BYTES).map(<[u8]>::to_vec).map(Request::Stdin);
        let mut requests = chunks.chain([Request::CloseStdin(true)]);
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            while exec.takes_input()
                && let Some(request) = requests.next()
            {
                exec.send(request).await;
            }
            match exec.next().await? {
                Response::Stdout(bytes) => stdout.extend(bytes),
                Response::Stderr(bytes) => stderr.extend(bytes),
                Response::StdinTaken(_) => {}
                Response::Exit(exit) => {
                    return match Exit::from(exit) {
                        Exit::Code(code) => Ok((code, stdout, stderr)),
                        Exit::Signal(signal) => Ok((-signal, stdout, stderr)),
                        other => Err(Error::failed(other)),
                    };
                }
            }
        }
    })
}

/// A local port that leads to one of an application's.
#[pyclass(frozen, module = "allot._native")]
pub(crate) struct Forwarder {
    address: SocketAddr,
    serving: AbortHandle,
}

#[pymethods]
impl Forwarder {
    #[getter]
    fn address(&self) -> (String, u16) {
        (self.address.ip().to_string(), self.address.port())
    }

    fn close(&self) {
        self.serving.abort();
    }
}

/// Starts a [`Forwarder`].
#[pyfunction]
pub(crate) fn forwarder(connection: &Connection, id: String, port: Option<String>, of: PartTuple) -> PyResult<Call> {
    connection.call(|client| async move {
        let forwarder = client.forwarder(&id, port.as_deref(), part(of)).await?;
        let address = forwarder.address();
        let serving = tokio::spawn(async move {
            if let Err(error) = forwarder.serve().await {
                log("warning", format!("{address} no longer leads to {id}: {error}"));
            }
        });
        Ok(Forwarder { address, serving: serving.abort_handle() })
    })
}

/// Returns the descriptor of a socket that leads to a port of a single command, which the caller must close. The call
/// ends with the connection, and says whether the command closed that in good order.
#[pyfunction]
pub(crate) fn tunnel(connection: &Connection, app_id: String, port: String) -> PyResult<(i32, Call)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let start = v1::ForwardStart { app_id, port, ..Default::default() };
    let call = connection.call(|client| async move {
        let socket = UnixStream::from_std(ours).map_err(Error::failed)?;
        Ok(client.forward(&start, socket).await?)
    })?;
    Ok((theirs.into_raw_fd(), call))
}

/// Tells an executor, until the call is cancelled, that its client is still there.
#[pyfunction]
pub(crate) fn keep_input_open(connection: &Connection, app_id: String, executor_index: u32) -> PyResult<Call> {
    let request = v1::WriteStdinRequest { app_id, executor_index, ..Default::default() };
    connection.call::<(), _>(|client| async move {
        loop {
            // A refusal means that the executor has yet to start or has ended, which its watcher learns too.
            let _ = client.write_stdin(&request).await;
            tokio::time::sleep(KEEP_OPEN).await;
        }
    })
}

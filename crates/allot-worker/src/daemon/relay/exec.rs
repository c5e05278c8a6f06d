//! Carries `allot exec` between the master and the process that an executor starts for it.
//!
//! That process runs under the user's account, so what it sends is passed on to that user and never acted on.

use std::io;
use std::time::Duration;

use allot_proto::executor::v1::{ExecCall, Reply, call, reply};
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use allot_proto::v1::{ExecRequest, ExecResponse, RelayResponse, exec_request, exec_response};
use tokio::net::{UnixListener, UnixStream};
use tonic::Streaming;

use super::Answers;
use crate::daemon::supervisor;
use crate::disk::executor_dir::ExecutorDir;
use crate::executor::frames::Frames;

const START_TIMEOUT: Duration = Duration::from_secs(5);

fn not_running() -> io::Error {
    io::Error::other("that work is not running at the moment; `allot show` says what is")
}

/// The executor is asked for a process, which then connects to a socket of ours.
async fn connect(folder: &ExecutorDir, task: u32) -> io::Result<UnixStream> {
    let socket = format!("exec-{}", uuid::Uuid::new_v4().simple());
    let (path, _folder) = folder.socket_named(&socket).map_err(|_| not_running())?;
    let listener = UnixListener::bind(&path)?;
    let accept = async {
        let mut frames =
            supervisor::call(folder, call::Kind::Exec(ExecCall { socket, task })).await.ok_or_else(not_running)?;
        if let Some(Reply { kind: Some(reply::Kind::Refusal(_)) }) = frames.receive().await {
            return Err(io::Error::other("that work was started by an earlier release, and cannot be entered"));
        }
        Ok(listener.accept().await?.0)
    };
    let accepted = tokio::time::timeout(START_TIMEOUT, accept).await;
    let _ = std::fs::remove_file(&path);
    accepted.unwrap_or_else(|_| Err(not_running()))
}

/// Returns when the command has ended or the client has gone. Closing the socket hangs up on the command.
pub(super) async fn serve(
    folder: &ExecutorDir,
    first: ExecRequest,
    master: &mut Streaming<RelayResponse>,
    answers: &Answers,
) -> io::Result<()> {
    let Some(exec_request::Message::Start(start)) = &first.message else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let socket = connect(folder, start.task).await?.into_std()?;
    let mut requests = Frames::new(UnixStream::from_std(socket.try_clone()?)?);
    let mut responses = Frames::new(UnixStream::from_std(socket)?);
    let down = async {
        // If the process has gone, its responses say why.
        let _ = requests.send(&first).await;
        while let Ok(Some(RelayResponse { call: Some(Call::Exec(request)), .. })) = master.message().await {
            let _ = requests.send(&request).await;
        }
    };
    let up = async {
        while let Some(response) = responses.receive::<ExecResponse>().await {
            let is_last = matches!(response.message, Some(exec_response::Message::Exit(_)));
            answers.send(Message::Exec(response)).await?;
            if is_last {
                return Ok(());
            }
        }
        Err(io::Error::other("the command was killed, as it is when the work beside it ends"))
    };
    tokio::select! {
        result = up => result,
        () = down => Ok(()),
    }
}

//! Joins our stdin, stdout and stderr to a command that runs beside some work.

use std::io::{self, IsTerminal};

use allot_client::{Chunk, Client};
use allot_core::Exit;
use allot_proto::v1::ExecStart;
use allot_proto::v1::exec_request::Message as Request;
use allot_proto::v1::exec_response::Message as Response;
use tokio::signal::unix::{SignalKind, signal};

use super::events::{self, Closed};
use super::raw_terminal::{self, Raw};
use super::{SIGPIPE, stdin};
use crate::signals::Stops;

const CANNOT_DETACH: &str = "hung up on the command; only one that `allot run --pty` starts can be left running";

/// Returns the status to exit with. Whatever ends this process hangs up on the command.
pub(crate) async fn run(client: &Client, start: ExecStart) -> anyhow::Result<u8> {
    let (mut stops, has_terminal) = (Stops::listen(false)?, start.terminal.is_some());
    let mut resizes = signal(SignalKind::window_change())?;
    let mut exec = tokio::select! {
        exec = client.exec(start) => exec?,
        signal = stops.next() => return Ok(128 + signal),
    };
    let _raw = has_terminal.then(Raw::begin);
    let mut chunks = stdin::start_reading(1);
    let mut is_open = true;
    loop {
        let response = tokio::select! {
            response = exec.next() => response?,
            chunk = chunks.recv(), if is_open && exec.takes_input() => {
                let chunk = chunk.transpose().map_err(|error| anyhow::anyhow!("cannot read stdin: {error}"))?;
                is_open = chunk.is_some();
                match chunk {
                    Some(stdin::Typed::Bytes(bytes)) => exec.send(Request::Stdin(bytes)).await,
                    Some(stdin::Typed::Detach) => anyhow::bail!(CANNOT_DETACH),
                    None if has_terminal && io::stdin().is_terminal() => return Ok(0),
                    None => exec.send(Request::CloseStdin(true)).await,
                }
                continue;
            }
            _ = resizes.recv(), if has_terminal => {
                exec.send(Request::Resize(raw_terminal::size())).await;
                continue;
            }
            signal = stops.next() => return Ok(128 + signal),
        };
        let chunk = match response {
            Response::Stdout(stdout) => Chunk { stdout, stderr: Vec::new() },
            Response::Stderr(stderr) => Chunk { stdout: Vec::new(), stderr },
            Response::StdinTaken(_) => continue,
            Response::Exit(exit) => {
                return match Exit::from(exit) {
                    Exit::Code(code) => Ok(code as u8),
                    Exit::Signal(signal) => Ok(128 | signal as u8),
                    other => Err(anyhow::anyhow!("{other}")),
                };
            }
        };
        match events::write(chunk).await {
            Err(error) if error.is::<Closed>() => return Ok(128 + SIGPIPE),
            written => written?,
        }
    }
}

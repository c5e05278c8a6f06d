//! A command that runs beside running work.

use std::error::Error;

use allot_proto::v1::{self, exec_request, exec_response};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::{Client, ClientError};

/// As many as the protocol allows.
const INPUTS_AHEAD: usize = 8;
const CUT_OFF: &str = "the connection to the master broke, which ends the command; run it again";

/// The client's end of such a command. It is not resumed after an interruption, and dropping it hangs up.
pub struct Exec {
    requests: mpsc::Sender<v1::ExecRequest>,
    responses: Streaming<v1::ExecResponse>,
    inputs_ahead: usize,
}

impl Exec {
    /// Whether more input may be sent now. If not, [`Self::next`] has to be called first.
    pub fn takes_input(&self) -> bool {
        self.inputs_ahead < INPUTS_AHEAD
    }

    /// Sends input, its end or a new size. If the stream has broken, [`Self::next`] says so.
    pub async fn send(&mut self, message: exec_request::Message) {
        self.inputs_ahead += usize::from(matches!(message, exec_request::Message::Stdin(_)));
        let _ = self.requests.send(v1::ExecRequest { message: Some(message) }).await;
    }

    /// The next message, of which `Exit` is the last. Safe to cancel.
    pub async fn next(&mut self) -> Result<exec_response::Message, ClientError> {
        let response = match self.responses.message().await {
            Err(status) if status.source().is_some() => None,
            response => response?,
        };
        let message =
            response.and_then(|response| response.message).ok_or_else(|| ClientError::Interrupted(CUT_OFF.into()))?;
        if matches!(message, exec_response::Message::StdinTaken(_)) {
            self.inputs_ahead = self.inputs_ahead.saturating_sub(1);
        }
        Ok(message)
    }
}

impl Client {
    /// Starts a command beside running work, with its devices, account, limits and variables.
    pub async fn exec(&self, start: v1::ExecStart) -> Result<Exec, ClientError> {
        let (requests, outgoing) = mpsc::channel(2 * INPUTS_AHEAD);
        let _ = requests.try_send(v1::ExecRequest { message: Some(exec_request::Message::Start(start)) });
        let responses = self.in_time(self.stub().await?.exec(ReceiverStream::new(outgoing))).await?.into_inner();
        Ok(Exec { requests, responses, inputs_ahead: 0 })
    }
}

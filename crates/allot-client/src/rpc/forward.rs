//! Carries a TCP connection to a named port of running work.

use std::os::fd::AsFd;

use allot_proto::v1::forward_request::Message as Request;
use allot_proto::v1::forward_response::Message as Response;
use allot_proto::v1::{ForwardRequest, ForwardResponse, ForwardStart};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Duration, Instant, sleep};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::client::{Outage, PATIENCE};
use super::{Client, ClientError};

const CHUNK_BYTES: usize = 64 << 10;
/// While nothing listens, each pause is this part of the time so far, so a server that starts quickly is soon reached.
const PAUSE_DIVISOR: u32 = 8;
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// The client's end of a connection that has been made.
struct Tunnel {
    requests: mpsc::Sender<ForwardRequest>,
    responses: Streaming<ForwardResponse>,
}

impl Tunnel {
    /// Returns once both sides have closed, or either has broken. Says whether all that the server sent has arrived.
    async fn carry(mut self, socket: &mut (impl AsyncRead + AsyncWrite + AsFd + Unpin)) -> bool {
        let (mut reader, mut writer) = tokio::io::split(&mut *socket);
        let send = |message| self.requests.send(ForwardRequest { message: Some(message) });
        let up = async {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let length @ 1.. = reader.read(&mut buffer).await.ok()? {
                // If the stream has ended, what the server has sent is still to be read.
                let _ = send(Request::Data(buffer[..length].into())).await;
            }
            let _ = send(Request::Close(true)).await;
            std::future::pending::<Option<()>>().await
        };
        let down = async {
            let mut is_complete = false;
            while let Ok(Some(ForwardResponse { message: Some(response) })) = self.responses.message().await {
                match response {
                    Response::Data(data) => writer.write_all(&data).await.ok()?,
                    _ => is_complete = writer.shutdown().await.is_ok(),
                }
            }
            is_complete.then_some(())
        };
        let ended = tokio::select! {
            ended = up => ended,
            ended = down => ended,
        };
        if ended.is_none() {
            // A reset, so that an answer which was cut short does not pass for a whole one.
            let _ = rustix::net::sockopt::set_socket_linger(&*socket, Some(Duration::ZERO));
        }
        ended.is_some()
    }
}

impl Client {
    /// The inner error says why nothing listens.
    async fn open_tunnel(&self, start: &ForwardStart) -> Result<Result<Tunnel, String>, ClientError> {
        let (requests, outgoing) = mpsc::channel(2);
        let _ = requests.try_send(ForwardRequest { message: Some(Request::Start(start.clone())) });
        let mut responses = self.in_time(self.stub().await?.forward(ReceiverStream::new(outgoing))).await?.into_inner();
        match self.in_time(responses.message()).await?.and_then(|response| response.message) {
            Some(Response::Connected(_)) => Ok(Ok(Tunnel { requests, responses })),
            Some(Response::NotListening(why)) => Ok(Err(why)),
            _ => Err(ClientError::Interrupted("the worker did not answer".into())),
        }
    }

    /// Joins the socket to the port until the connection ends. Making that is tried for half a minute, so that it
    /// outlasts a restart of the work or of a daemon. Returns whether the server closed the connection in good order.
    pub async fn forward(
        &self,
        start: &ForwardStart,
        mut socket: impl AsyncRead + AsyncWrite + AsFd + Unpin,
    ) -> Result<bool, ClientError> {
        let (began, mut outage) = (Instant::now(), Outage::default());
        let tunnel = loop {
            match self.open_tunnel(start).await {
                Ok(Ok(tunnel)) => break tunnel,
                Ok(Err(_)) if began.elapsed() < PATIENCE => {
                    sleep((began.elapsed() / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
                }
                Ok(Err(why)) => return Err(ClientError::Refused(why)),
                Err(error) => self.endure(&mut outage, error, PATIENCE).await?,
            }
        };
        Ok(tunnel.carry(&mut socket).await)
    }
}

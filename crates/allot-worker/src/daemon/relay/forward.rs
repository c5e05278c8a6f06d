//! Carries one TCP connection between the master and a port on this machine.

use std::io;

use allot_proto::v1::forward_request::Message as Request;
use allot_proto::v1::forward_response::Message as Response;
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use allot_proto::v1::{ForwardRequest, ForwardResponse, RelayResponse};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tonic::Streaming;

use super::Answers;
use crate::os::network::connect_to_loopback;

const CHUNK_BYTES: usize = 64 << 10;

/// Returns when both sides have closed, or the client has gone.
pub(super) async fn serve(port: u16, master: &mut Streaming<RelayResponse>, answers: &Answers) -> io::Result<()> {
    let respond = |response| answers.send(Message::Forward(ForwardResponse { message: Some(response) }));
    let (mut from_server, mut to_server) = match connect_to_loopback(port).await {
        Ok(socket) => socket.into_split(),
        Err(error) => {
            let why = format!("nothing listens on port {port} of its worker's loopback interface ({error})");
            return respond(Response::NotListening(why)).await;
        }
    };
    respond(Response::Connected(true)).await?;
    let (is_open, client_has_closed) = oneshot::channel::<()>();
    let down = async {
        let mut is_open = Some(is_open);
        while let Ok(Some(RelayResponse { call: Some(Call::Forward(ForwardRequest { message })), .. })) =
            master.message().await
        {
            // A server that has stopped reading may still have an answer on its way.
            let is_written = matches!(&message, Some(Request::Data(data)) if to_server.write_all(data).await.is_ok());
            if !is_written && is_open.take().is_some() {
                let _ = to_server.shutdown().await;
            }
        }
    };
    let up = async {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            respond(Response::Data(buffer[..length].into())).await?;
        }
        respond(Response::Close(true)).await?;
        let _ = client_has_closed.await;
        Ok(())
    };
    tokio::select! {
        result = up => result,
        () = down => Ok(()),
    }
}

//! gRPC calls on HTTP/2 directly.

use allot_client::ClientError;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use prost::Message;

/// Before each gRPC message: a flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

pub(super) fn broken(error: impl ToString) -> ClientError {
    ClientError::Interrupted(error.to_string())
}

pub(super) fn framed(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX_BYTES + length);
    framed.put_u8(0);
    framed.put_u32(length as u32);
    message.encode(&mut framed).expect("a vector grows");
    framed.into()
}

/// Starts calls on one connection.
pub(super) struct Caller {
    pub(super) calls: SendRequest<Bytes>,
    pub(super) master: String,
    /// None for plain text.
    pub(super) authorization: Option<String>,
}

impl Caller {
    /// `method` is `Service/Method`.
    pub(super) fn start(&mut self, method: &str) -> Result<(SendStream<Bytes>, Answer), ClientError> {
        let mut request = http::Request::post(format!("http://{}/allot.v1.{method}", self.master))
            .header("te", "trailers")
            .header("content-type", "application/grpc");
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let (response, up) = self.calls.send_request(request.body(()).map_err(broken)?, false).map_err(broken)?;
        Ok((up, Answer { response, body: None, unread: BytesMut::new() }))
    }

    pub(super) fn unary(&mut self, method: &str, request: &impl Message) -> Result<Answer, ClientError> {
        let (mut up, answer) = self.start(method)?;
        up.send_data(framed(request), true).map_err(broken)?;
        Ok(answer)
    }
}

/// The master's side of a call.
pub(super) struct Answer {
    response: ResponseFuture,
    body: Option<RecvStream>,
    unread: BytesMut,
}

impl Answer {
    fn take_message(&mut self) -> Option<Bytes> {
        let length = self.unread.get(1..PREFIX_BYTES)?.get_u32() as usize;
        let is_whole = self.unread.len() >= PREFIX_BYTES + length;
        is_whole.then(|| self.unread.split_to(PREFIX_BYTES + length).freeze().slice(PREFIX_BYTES..))
    }

    /// Safe to cancel.
    pub(super) async fn next<M: Message + Default>(&mut self) -> Result<M, ClientError> {
        loop {
            if let Some(message) = self.take_message() {
                return M::decode(message).map_err(broken);
            }
            if let Some(body) = &mut self.body {
                let data = body.data().await.ok_or_else(|| broken("the call has ended"))?.map_err(broken)?;
                body.flow_control().release_capacity(data.len()).map_err(broken)?;
                self.unread.extend_from_slice(&data);
            } else {
                let response = (&mut self.response).await.map_err(broken)?;
                if let Some(refusal) = tonic::Status::from_header_map(response.headers()) {
                    return Err(refusal.into());
                }
                self.body = Some(response.into_body());
            }
        }
    }
}

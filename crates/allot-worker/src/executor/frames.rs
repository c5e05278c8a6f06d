//! Messages on an executor's socket: each is four bytes of length and then protobuf.

use std::io::{self, Read};

use futures_util::{SinkExt, StreamExt};
use prost::Message;
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

pub(crate) const PROTOCOL_VERSION: u32 = 1;

pub(crate) struct Frames(Framed<UnixStream, LengthDelimitedCodec>);

/// For a sender that may block.
pub(crate) fn send_blocking(mut socket: impl io::Write, message: &impl Message) -> io::Result<()> {
    let mut frame = Vec::from((message.encoded_len() as u32).to_be_bytes());
    message.encode(&mut frame)?;
    socket.write_all(&frame)
}

/// For a receiver that may block. None if the peer has gone or sends something else.
pub(crate) fn receive_blocking<T: Message + Default>(mut socket: impl io::Read) -> Option<T> {
    let (mut length, mut frame) = ([0; 4], Vec::new());
    socket.read_exact(&mut length).ok()?;
    let length = u32::from_be_bytes(length);
    let count = socket.take(length.into()).read_to_end(&mut frame).ok()?;
    T::decode(&*frame).ok().filter(|_| count == length as usize)
}

impl Frames {
    pub(crate) fn new(stream: UnixStream) -> Self {
        Self(Framed::with_capacity(stream, LengthDelimitedCodec::new(), 256))
    }

    pub(crate) async fn send(&mut self, message: &impl Message) -> io::Result<()> {
        self.0.send(prost::bytes::Bytes::from(message.encode_to_vec())).await
    }

    /// The next message; none if the peer has gone or sends something else.
    pub(crate) async fn receive<T: Message + Default>(&mut self) -> Option<T> {
        T::decode(self.0.next().await?.ok()?).ok()
    }
}

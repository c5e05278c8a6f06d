//! Answers those who take this master for one of Spark's: the plug-in that asks which it is, and drivers without it.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use allot_spark::probe;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// A frame of Spark's begins with its length in eight bytes. Neither TLS nor HTTP can begin so.
pub(super) const FIRST_BYTE: u8 = 0;
/// After the length come the type and the id of the request.
const HEADER_BYTES: usize = 17;
const RPC_FAILURE: u8 = 5;
const MOST_DISCARDED_BYTES: u64 = 1 << 16;
/// Anyone can connect, and must not be able to fill the log.
const WARNING_INTERVAL: Duration = Duration::from_millis(100);
const ADVICE: &str =
    "This master is Allot's. Run `allot spark install` for this Spark, and start the application again.";

fn may_warn() -> bool {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    let is_due = last.is_none_or(|time| time.elapsed() >= WARNING_INTERVAL);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

/// The frame with which a Spark server fails a request. The driver prints its text.
fn failure(request_id: &[u8]) -> Vec<u8> {
    let body = [&[RPC_FAILURE], request_id, &(ADVICE.len() as u32).to_be_bytes(), ADVICE.as_bytes()].concat();
    [&(body.len() as u64 + 8).to_be_bytes(), &body[..]].concat()
}

/// `grpc_port` is set if the connection came to another port.
pub(super) async fn answer(mut tcp: TcpStream, grpc_port: Option<u16>) -> io::Result<()> {
    let mut header = [0; HEADER_BYTES];
    tcp.read_exact(&mut header).await?;
    if header == *probe::QUESTION {
        return tcp.write_all(probe::answer(grpc_port).as_bytes()).await;
    }
    let host = tcp.peer_addr()?.ip().to_canonical();
    if may_warn() {
        tracing::warn!(
            "a Spark process on {host} speaks Spark's own protocol; run `allot spark install` there if it is a driver, \
             or stop it if it is one of Spark's workers"
        );
    }
    tcp.write_all(&failure(&header[9..])).await?;
    // Closing with unread bytes would reset the connection, and the answer could be lost.
    tokio::io::copy(&mut tcp.take(MOST_DISCARDED_BYTES), &mut tokio::io::sink()).await.map(drop)
}

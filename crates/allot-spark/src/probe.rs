//! Tells Allot's masters from Spark's, since both have `spark://` addresses.

use std::time::Duration;

use allot_config::MasterAddress;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::SparkError;

/// The start of a frame in Spark's protocol. A master of Spark's waits for the rest, and closes without a complaint.
pub const QUESTION: &[u8; 17] = b"\0\0\0\0\0\0\x01\0allot?\0\0\0";
/// As long as Spark itself tries a master.
pub const PATIENCE: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(250);
const MOST_ANSWER_BYTES: u64 = 32;

/// What a master of Allot's says. If it was asked on another of its ports, it names the one for gRPC.
pub fn answer(grpc_port: Option<u16>) -> String {
    grpc_port.map_or("allot\n".into(), |port| format!("allot {port}\n"))
}

async fn ask(address: MasterAddress) -> Result<String, String> {
    let exchange = async {
        let (mut tcp, mut said) = (TcpStream::connect(address.to_string()).await?, Vec::new());
        tcp.write_all(QUESTION).await?;
        tcp.shutdown().await?;
        tcp.take(MOST_ANSWER_BYTES).read_to_end(&mut said).await?;
        Ok(String::from_utf8_lossy(&said).into_owned())
    };
    let said: std::io::Result<_> = timeout(TIMEOUT, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    said.map_err(|error| format!("{address}: {error}"))
}

/// The first answer that is Allot's, or else any. A proxy before a master that is away closes as Spark's master does.
async fn ask_all(addresses: &[MasterAddress]) -> Result<String, String> {
    let (mut asking, mut best) = (addresses.iter().cloned().map(ask).collect::<JoinSet<_>>(), Err(String::new()));
    while let Some(Ok(said)) = asking.join_next().await {
        if said.as_ref().is_ok_and(|said| said.starts_with("allot")) {
            return said;
        }
        best = best.or(said);
    }
    best
}

/// The gRPC addresses of the masters in this URL, if they are Allot's. Fails if none answers within `patience`, and tells
/// `notice` when it begins to wait.
pub async fn masters(
    url: &str,
    patience: Duration,
    notice: impl FnOnce(String),
) -> Result<Option<Vec<MasterAddress>>, SparkError> {
    let with_scheme = |scheme| MasterAddress::parse_list(url).filter(|_| url.trim().starts_with(scheme));
    let Some(addresses) = with_scheme("spark://") else { return Ok(with_scheme("spark+allot://")) };
    let (deadline, mut notice) = (Instant::now() + patience, Some(notice));
    let said = loop {
        match ask_all(&addresses).await {
            Ok(said) => break said,
            Err(problem) if Instant::now() < deadline => {
                if let Some(notice) = notice.take() {
                    notice(format!("no master answers at {problem}; trying for {patience:?}"));
                }
                sleep(PAUSE).await;
            }
            Err(problem) => {
                return Err(SparkError::Failed(format!(
                    "no master answers at {problem}; start it, or check the address"
                )));
            }
        }
    };
    Ok(said.strip_prefix("allot").map(|port| match port.trim().parse() {
        Ok(port) => addresses.into_iter().map(|address| address.with_port(port)).collect(),
        Err(_) => addresses,
    }))
}

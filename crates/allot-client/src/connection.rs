//! One connection to whichever of the masters answers.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use allot_config::MasterAddress;
use tokio::sync::Mutex;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::ClientError;
use crate::error::root_cause;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(20);
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// So large that streams whose reader is slow, one for each executor of a job, do not hold up a watch or a kill.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

/// A connection that is made when first needed. Clones share it.
#[derive(Debug, Clone)]
pub struct Connection {
    masters: Arc<[MasterAddress]>,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    channel: Option<Channel>,
    /// Which master is connected, or is to be tried first.
    index: usize,
}

async fn dial(master: &MasterAddress, must_answer: bool) -> Result<Channel, Box<dyn Error + Send + Sync>> {
    let endpoint = Endpoint::from_shared(format!("http://{master}"))?.connect_timeout(CONNECT_TIMEOUT);
    let channel = endpoint
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .connect()
        .await?;
    // The kernel takes connections even for a master that is frozen.
    if must_answer {
        let mut health = HealthClient::new(channel.clone());
        tokio::time::timeout(CONNECT_TIMEOUT, health.check(HealthCheckRequest::default()))
            .await
            .map_err(|_| "no answer")??;
    }
    Ok(channel)
}

impl Connection {
    /// A connection to one of these masters.
    pub fn new(masters: &[MasterAddress]) -> Self {
        Self { masters: masters.into(), state: Arc::default() }
    }

    /// A separate connection to the master that this one uses.
    pub async fn second(&self) -> Self {
        let index = self.state.lock().await.index;
        Self::new(self.masters.get(index..=index).unwrap_or_default())
    }

    /// The open channel, or a new one to the first master that answers.
    pub async fn channel(&self) -> Result<Channel, ClientError> {
        let mut state = self.state.lock().await;
        if let Some(channel) = &state.channel {
            return Ok(channel.clone());
        }
        let mut cause = String::from("no address was given");
        for index in (state.index..self.masters.len()).chain(0..state.index) {
            match dial(&self.masters[index], self.masters.len() > 1).await {
                Ok(channel) => {
                    *state = State { channel: Some(channel.clone()), index };
                    return Ok(channel);
                }
                Err(error) => cause = root_cause(&*error),
            }
        }
        Err(ClientError::Unreachable { masters: self.addresses(), cause })
    }

    pub(crate) fn addresses(&self) -> String {
        self.masters.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }

    /// Drops the channel, so that the next call dials again and may reach another master.
    pub async fn reset(&self) {
        self.state.lock().await.channel = None;
    }
}

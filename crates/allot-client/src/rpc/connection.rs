//! One connection to whichever of the masters leads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use allot_config::{Credentials, MasterAddress, Masters};
use allot_proto::v1::{GetLeaderRequest, GetLeaderResponse};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Mutex;
use tonic::Code;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Endpoint;

use super::client::Stub;
use super::error::{BROKE, root_cause};
use super::{Bearer, ClientError, trust};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Keepalive = Keepalive { silence: Duration::from_secs(20), patience: Duration::from_secs(20) };
/// With another master to go to, one that has frozen or lost power is left by the time that its lease has run out.
const KEEPALIVE_AMONG_SEVERAL: Keepalive =
    Keepalive { silence: Duration::from_secs(1), patience: Duration::from_secs(2) };
/// Each master gets this much of a start on the next.
const STAGGER: Duration = Duration::from_millis(100);
/// While one master hangs, the others are asked again this often.
const ASK_AGAIN: Duration = Duration::from_millis(250);
const MOST_CANDIDATES: usize = 64;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// So large that streams whose reader is slow, one for each executor of a job, do not hold up a watch or a kill.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

/// What generated clients are made from. Its calls carry the token.
pub type Channel = InterceptedService<tonic::transport::Channel, Bearer>;

/// A connection that is made when first needed. Clones share it.
#[derive(Debug, Clone)]
pub struct Connection {
    given: Arc<Masters>,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    channel: Option<Channel>,
    /// Those given and those that standbys have named. The first is connected, or is to be tried first.
    candidates: Vec<MasterAddress>,
    /// Whether a master must say that it leads before it is used.
    is_among_several: bool,
    /// While no leader is found, by their place among the candidates. Thousands of workers ask a standby several times a
    /// second, and a handshake for each question would take the time that it needs to take over.
    standbys: BTreeMap<usize, Channel>,
}

pub(crate) enum Miss {
    Away(String),
    Denied(String),
    /// With the channel on which it can be asked again.
    Standby(GetLeaderResponse, Option<Box<Channel>>),
}

#[derive(Clone, Copy)]
pub(crate) struct Keepalive {
    /// After this, a ping is sent.
    silence: Duration,
    /// The time for its answer.
    patience: Duration,
}

pub(super) fn endpoint(scheme: &str, master: &MasterAddress, keepalive: Keepalive) -> Result<Endpoint, Miss> {
    let endpoint = Endpoint::from_shared(format!("{scheme}://{master}")).map_err(|it| Miss::Away(root_cause(&it)))?;
    Ok((endpoint.http2_keep_alive_interval(keepalive.silence))
        .keep_alive_timeout(keepalive.patience)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES))
}

async fn dial(
    master: &MasterAddress,
    credentials: Option<&Credentials>,
    is_among_several: bool,
) -> Result<Channel, Miss> {
    let keepalive = if is_among_several { KEEPALIVE_AMONG_SEVERAL } else { KEEPALIVE };
    let limit = if is_among_several { CONNECT_TIMEOUT } else { HANDSHAKE_TIMEOUT };
    let (channel, bearer) = match credentials {
        // The kernel takes connections even for a master that is frozen.
        Some(credentials) => (tokio::time::timeout(limit, trust::connect(master, credentials, keepalive)).await)
            .unwrap_or_else(|_| Err(Miss::Away("no answer".into())))?,
        None => {
            let endpoint = endpoint("http", master, keepalive)?.connect_timeout(CONNECT_TIMEOUT);
            (endpoint.connect().await.map_err(|error| Miss::Away(root_cause(&error)))?, Bearer::default())
        }
    };
    let channel = Channel::new(channel, bearer);
    if is_among_several { if_leader(channel).await } else { Ok(channel) }
}

async fn if_leader(channel: Channel) -> Result<Channel, Miss> {
    match tokio::time::timeout(CONNECT_TIMEOUT, Stub::new(channel.clone()).get_leader(GetLeaderRequest {})).await {
        Ok(Ok(answer)) if answer.get_ref().is_leader => Ok(channel),
        Ok(Ok(answer)) => Err(Miss::Standby(answer.into_inner(), Some(channel.into()))),
        // Only a leader looks at tokens. The call that follows gets the same answer.
        Ok(Err(status))
            if matches!(status.code(), Code::Unimplemented | Code::Unauthenticated | Code::ResourceExhausted) =>
        {
            Ok(channel)
        }
        Ok(Err(status)) => Err(Miss::Away(ClientError::from(status).to_string())),
        Err(_) => Err(Miss::Away("no answer".into())),
    }
}

impl Connection {
    /// A connection to one of these masters.
    pub fn new(masters: &Masters) -> Self {
        let candidates = masters.addresses.clone();
        let is_among_several = candidates.len() > 1;
        let state = State { channel: None, candidates, is_among_several, standbys: BTreeMap::new() };
        Self { given: masters.clone().into(), state: Arc::new(Mutex::new(state)) }
    }

    /// A separate connection to the master that this one uses.
    pub async fn second(&self) -> Self {
        let mut masters = Masters::clone(&self.given);
        masters.addresses = self.state.lock().await.candidates.iter().take(1).cloned().collect();
        Self::new(&masters)
    }

    /// The open channel, or a new one to the first master that is found to lead.
    pub async fn channel(&self) -> Result<Channel, ClientError> {
        let mut state = self.state.lock().await;
        if let Some(channel) = &state.channel {
            return Ok(channel.clone());
        }
        let is_among_several = state.is_among_several;
        let attempt = |state: &State, index: usize, delay: Duration| {
            let (master, open) = (state.candidates[index].clone(), state.standbys.get(&index).cloned());
            async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                let result = match open {
                    Some(channel) => Box::pin(if_leader(channel)).await,
                    None => Box::pin(dial(&master, self.given.credentials.as_ref(), is_among_several)).await,
                };
                (index, result)
            }
        };
        let staggered = (0..state.candidates.len()).map(|index| attempt(&state, index, STAGGER * index as u32));
        let (mut attempts, mut missed) = (staggered.collect::<FuturesUnordered<_>>(), BTreeSet::new());
        let (mut cause, mut standby) = (String::from("no address was given"), None);
        let (mut followed, mut denials) = (BTreeSet::new(), BTreeMap::new());
        while missed.len() < state.candidates.len()
            && let Some((index, result)) = attempts.next().await
        {
            state.standbys.remove(&index);
            match result {
                Ok(channel) => {
                    state.standbys.clear();
                    state.candidates[..=index].rotate_right(1);
                    return Ok(state.channel.insert(channel).clone());
                }
                Err(Miss::Away(reason)) => cause = reason,
                Err(Miss::Denied(reason)) => drop(denials.insert(index, reason)),
                Err(Miss::Standby(GetLeaderResponse { leader, reason, .. }, channel)) => {
                    state.standbys.extend(channel.map(|channel| (index, *channel)));
                    standby = Some(if leader.is_empty() {
                        reason
                    } else {
                        format!("the leader, {leader}, cannot be reached")
                    });
                    if let Some(leader) = MasterAddress::parse(&leader).and_then(|it| state.learn(it))
                        && followed.insert(leader)
                    {
                        attempts.push(attempt(&state, leader, Duration::ZERO));
                    }
                }
            }
            missed.insert(index);
            attempts.push(attempt(&state, index, ASK_AGAIN));
        }
        if let Some((_, reason)) = denials.pop_first().filter(|_| standby.is_none()) {
            return Err(ClientError::Denied(reason));
        }
        Err(standby.map_or(ClientError::Unreachable { masters: self.addresses(), cause }, ClientError::NoLeader))
    }

    pub(crate) async fn is_among_several(&self) -> bool {
        self.state.lock().await.is_among_several
    }

    /// That of the master that is connected, or is to be tried first.
    pub async fn address(&self) -> MasterAddress {
        self.state.lock().await.candidates[0].clone()
    }

    pub(crate) fn addresses(&self) -> String {
        self.given.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }

    /// The error, with what else may have caused it: a master that expects TLS just hangs up on plain text.
    pub fn explain(&self, error: ClientError) -> ClientError {
        match error {
            ClientError::Interrupted(text) if self.given.credentials.is_none() && text.starts_with(BROKE) => {
                ClientError::Interrupted(format!("{text}; spark.allot.auth is off here, and must be there too"))
            }
            error => error,
        }
    }

    /// Drops the channel after a failure, so that the next call dials again and may reach another master. If the
    /// failure came from a standby, the leader is looked for from now on.
    pub async fn reset_after(&self, error: &ClientError) {
        let mut state = self.state.lock().await;
        state.channel = None;
        state.is_among_several |= matches!(error, ClientError::NoLeader(_));
    }
}

impl State {
    /// The master's place among the candidates.
    fn learn(&mut self, master: MasterAddress) -> Option<usize> {
        if !self.candidates.contains(&master) && self.candidates.len() < MOST_CANDIDATES {
            self.candidates.push(master.clone());
        }
        self.candidates.iter().position(|known| *known == master)
    }
}

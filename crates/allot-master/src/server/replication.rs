//! While this master stands by: keeps its archive and the leader's alike, and has the leader's snapshots copied.
//!
//! It copies both ways, because a former leader may have archived applications that no other master had copied yet.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use allot_client::Connection;
use allot_config::{Credentials, MasterAddress, Masters};
use allot_proto::store::v1::archive_service_client::ArchiveServiceClient;
use allot_proto::store::v1::{ExchangeRequest, ExchangeResponse};
use tokio::time::{sleep, timeout};

use crate::api::archive_service::MAX_EXCHANGE_BYTES;
use crate::archive::{Archive, ArchiveError, Archives, Marks};
use crate::auth::keyring::Keyring;
use crate::clock;
use crate::engine::Handle;
use crate::rejection::{Rejection, Standby};
use crate::snapshots::Snapshots;

const INTERVAL: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A leader that is starting or has just died is no news.
const FAILURES_BEFORE_WARNING: u32 = 20;

type Failure = Box<dyn Error + Send + Sync>;
type Stub = ArchiveServiceClient<allot_client::Channel>;

/// Brings `leaders` up to date, which are the leader's marks. Returns whether there may be more to copy.
async fn exchange(
    stub: &mut Stub,
    archive: &Arc<Archive>,
    cluster_id: &str,
    leaders: &mut Marks,
) -> Result<bool, Failure> {
    let theirs = std::mem::take(leaders);
    let (marks, batch) =
        archive.run(move |archive| Ok::<_, ArchiveError>((archive.marks()?, archive.export(&theirs)?))).await?;
    let has_sent = batch.is_some();
    let request = ExchangeRequest { cluster_id: cluster_id.into(), marks, batch };
    let response = timeout(CALL_TIMEOUT, stub.exchange(request)).await??.into_inner();
    if response.cluster_id != cluster_id {
        return Err("it has another cluster id now".into());
    }
    *leaders = response.marks;
    let has_received = response.batch.is_some();
    let import = move |archive: &Archive| {
        response.batch.map_or(Ok(()), |batch| archive.import(batch))?;
        archive.prune(clock::wall())
    };
    Ok(archive.run(import).await?.has_more || has_sent || has_received)
}

async fn follow(
    leader: &str,
    archives: &Archives,
    snapshots: &Snapshots,
    keyring: Option<&Keyring>,
    failures: &mut u32,
) -> Result<Infallible, Failure> {
    let token = keyring.map(|keyring| keyring.standby_token().ok_or("this master has yet to read the cluster's key"));
    let address = MasterAddress::parse(leader).ok_or("that is no address")?;
    let channel = Connection::new(&Masters::at(address, token.transpose()?.map(Credentials::new))).channel().await?;
    let mut stub = Stub::new(channel).max_decoding_message_size(MAX_EXCHANGE_BYTES);
    let hello = timeout(CALL_TIMEOUT, stub.exchange(ExchangeRequest::default())).await??.into_inner();
    let ExchangeResponse { cluster_id, mut marks, .. } = hello;
    let (archives, id) = (archives.clone(), cluster_id.clone());
    let archive = tokio::task::spawn_blocking(move || archives.open(&id)).await??;
    let copy_snapshots = snapshots.follow(stub.clone());
    let copy_archive = async {
        loop {
            let has_more = exchange(&mut stub, &archive, &cluster_id, &mut marks).await?;
            *failures = 0;
            if !has_more {
                sleep(INTERVAL).await;
            }
        }
    };
    tokio::select! {
        failure = copy_archive => failure,
        failure = copy_snapshots => failure,
    }
}

fn leader_of(engine: &Handle) -> Option<String> {
    if let Err(Rejection::Standby(Standby::Behind(leader))) = engine.check() { Some(leader) } else { None }
}

/// Completes once this master no longer stands behind that leader.
async fn change_from(engine: &mut Handle, leader: &Option<String>) {
    while leader_of(engine) == *leader {
        if !engine.changed().await {
            return std::future::pending().await;
        }
    }
}

pub(super) async fn run(
    mut engine: Handle,
    archives: Archives,
    snapshots: &Snapshots,
    keyring: Option<Keyring>,
) -> Infallible {
    loop {
        let leader = leader_of(&engine);
        let keep_following = async {
            let Some(leader) = &leader else { return std::future::pending().await };
            let mut failures = 0;
            loop {
                let Err(failure) = follow(leader, &archives, snapshots, keyring.as_ref(), &mut failures).await;
                failures += 1;
                if failures == FAILURES_BEFORE_WARNING {
                    tracing::warn!("cannot copy the history and the snapshots from the leader {leader}: {failure}");
                }
                sleep(INTERVAL).await;
            }
        };
        tokio::select! {
            () = change_from(&mut engine, &leader) => {}
            () = keep_following => {}
        }
    }
}

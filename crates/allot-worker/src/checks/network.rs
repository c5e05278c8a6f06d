//! The way to the master, the address that other workers would use, and the clock.

use std::net::IpAddr;
use std::time::{Duration, UNIX_EPOCH};

use allot_client::{ClientError, Connection};
use allot_config::{MasterAddress, Masters, WorkerSettings};
use allot_proto::v1::cluster_service_client::ClusterServiceClient;
use allot_proto::v1::{GetCallerRequest, GetLeaderRequest, GetLeaderResponse, Role, Token, WorkerAddresses};

use super::Diagnosis;
use crate::os::network;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_SKEW: Duration = Duration::from_secs(5);

/// The master's answer, and what it knows of the token that it was shown.
async fn greet(connection: &Connection) -> Result<(GetLeaderResponse, Token), ClientError> {
    let mut master = ClusterServiceClient::new(connection.channel().await?);
    let token = master.get_caller(GetCallerRequest {}).await?.into_inner().token.unwrap_or_default();
    Ok((master.get_leader(GetLeaderRequest {}).await?.into_inner(), token))
}

/// A standby names the leader, which a worker would then go to.
async fn greet_leader(connection: &Connection) -> Result<(GetLeaderResponse, Token), ClientError> {
    match greet(connection).await {
        Err(error @ ClientError::NoLeader(_)) => {
            connection.reset_after(&error).await;
            greet(connection).await
        }
        answer => answer,
    }
}

fn admission(master: &MasterAddress, token: &Token) -> Diagnosis {
    // The token has no name where the master takes none.
    if token.name.is_empty() || token.role() == Role::Worker {
        return Diagnosis::ok("master", format_args!("{master} answers"));
    }
    let text = format!(
        "{master} answers, but the token {} is not a worker's; give this machine a copy of the master's worker.token",
        token.name
    );
    Diagnosis::problem("master", text)
}

fn clock(masters_unix_ms: u64) -> Diagnosis {
    let (ours, theirs) = (UNIX_EPOCH.elapsed().unwrap_or_default(), Duration::from_millis(masters_unix_ms));
    match ours.abs_diff(theirs) {
        skew if skew <= MOST_SKEW => Diagnosis::ok("clock", "it agrees with the master's"),
        skew => Diagnosis::warning(
            "clock",
            format_args!(
                "it is {} s {} the master's, so logs and the times of shared files will not match; run NTP on both",
                skew.as_secs(),
                if ours < theirs { "behind" } else { "ahead of" }
            ),
        ),
    }
}

async fn own_address(WorkerAddresses { configured, source, .. }: WorkerAddresses) -> Diagnosis {
    const SUBJECT: &str = "address";
    if configured.is_empty() {
        return match source.as_str() {
            "" => Diagnosis::ok(
                SUBJECT,
                "the master is on loopback, so other workers would reach this one at the master's address",
            ),
            source => Diagnosis::ok(SUBJECT, format_args!("other workers would reach this one at {source}")),
        };
    }
    let resolved = tokio::net::lookup_host((configured.as_str(), 0)).await;
    let found: Vec<IpAddr> = resolved.into_iter().flatten().map(|it| it.ip()).collect();
    let problem = if found.is_empty() {
        "does not resolve"
    } else if found.iter().all(IpAddr::is_loopback) && !source.is_empty() {
        "is loopback here"
    } else {
        return Diagnosis::ok(SUBJECT, format_args!("other workers would reach this one at {configured}"));
    };
    let text = format!(
        "gangs and Spark would reach this worker at {configured}, which {problem}; give --host an address that other \
         machines can reach, or leave it out"
    );
    Diagnosis::warning(SUBJECT, text)
}

/// Calls the master as a worker would, without registering.
pub async fn examine_network(settings: &WorkerSettings, masters: &Masters) -> Vec<Diagnosis> {
    let connection = Connection::new(masters);
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, greet_leader(&connection)).await;
    let master = connection.address().await;
    let mut diagnoses = vec![own_address(network::addresses(settings.host.as_deref(), &master).await).await];
    match answer {
        Ok(Ok((answer, token))) => {
            diagnoses.push(admission(&master, &token));
            diagnoses.extend((answer.unix_ms > 0).then(|| clock(answer.unix_ms)));
        }
        Ok(Err(error)) => {
            let mut text = connection.explain(error).to_string();
            if !text.contains("; ") {
                text += "; check spark.master, that the master runs and listens beyond loopback, and any firewall";
            }
            diagnoses.push(Diagnosis::problem("master", text));
        }
        Err(_) => {
            let text = format!("{master} has not answered in {ANSWER_TIMEOUT:?}; check the master, and any firewall");
            diagnoses.push(Diagnosis::problem("master", text));
        }
    }
    diagnoses
}

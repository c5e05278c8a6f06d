//! What the members of a gang are told, and how they are counted.

use std::ops::Range;

use allot_core::{Application, Demand, Executor, ExecutorState, Exit};
use allot_proto::v1;

use crate::state::State;

/// Below the ports that Linux hands out by itself.
const PORTS: Range<u32> = 20_000..30_000;

fn has_failed(member: &Executor) -> bool {
    let is_failure = |exit: &Exit| !matches!(exit, Exit::Code(0) | Exit::Cancelled);
    member.dismissal.is_none() && matches!(&member.state, ExecutorState::Ended(exit) if is_failure(exit))
}

pub(crate) fn member(state: &State, app: &Application, index: u32) -> Option<v1::GangMember> {
    let Demand::Gang(_, size) = app.demand else { return None };
    let (attempt, rank) = ((index / size) as usize, index % size);
    let members = app.attempts().nth(attempt)?;
    let is_local = |member: &&Executor| member.worker == members[rank as usize].worker;
    let host = state.cluster.worker(&members[0].worker)?.host();
    // Gangs that start at about the same time get different ports, and so does each attempt.
    let cluster =
        crc32fast::hash(state.cluster_id_of(&allot_core::ExecutorId { app: app.id.clone(), index }).as_bytes());
    let offset = (u64::from(cluster) + app.id.number() + 997 * attempt as u64) % PORTS.len() as u64;
    Some(v1::GangMember {
        rank,
        size,
        attempt: app.attempts().take(attempt).filter(|members| members.iter().any(has_failed)).count() as u32,
        address: if members.iter().all(|it| is_local(&it)) { "127.0.0.1".into() } else { host.into() },
        port: PORTS.start + offset as u32,
        local_grants: members.iter().filter(is_local).map(|member| (&member.grant).into()).collect(),
        local_rank: members[..rank as usize].iter().filter(is_local).count() as u32,
    })
}

/// Of its latest attempt.
pub(crate) fn counts(app: &Application, size: u32) -> v1::TaskCounts {
    let members = app.attempts().next_back().filter(|_| app.state != allot_core::AppState::Waiting).unwrap_or_default();
    let count = |is_meant: fn(&Executor) -> bool| members.iter().filter(|it| is_meant(it)).count() as u64;
    let failed = count(has_failed);
    v1::TaskCounts {
        total: size.into(),
        finished: count(|it| it.dismissal.is_none() && it.state == ExecutorState::Ended(Exit::Code(0))),
        failed,
        running: count(Executor::is_wanted),
        retried: app.attempts().filter(|it| it.iter().any(has_failed)).count() as u64 - u64::from(failed > 0),
    }
}

//! What the members of a gang are told, and a command's or a gang's attempts as clients see them.

use allot_core::{AppState, Application, Cause, Executor, Gang, Used, WorkerId, deciding_rank};
use allot_proto::v1;

use crate::state::State;

fn known(address: &str) -> Option<&str> {
    Some(address).filter(|address| !address.is_empty())
}

/// A worker that reaches the master over loopback is on the master's machine, and so is where the others find that.
fn ip_address<'a>(state: &'a State, worker: &WorkerId, all: &[&WorkerId]) -> Option<&'a str> {
    let addresses = |worker: &WorkerId| state.origins.get(worker).map(|origin| &origin.addresses);
    let own = addresses(worker).filter(|own| !own.master.is_empty())?;
    let mut elsewhere = all.iter().filter_map(|other| addresses(other)).filter(|other| !other.source.is_empty());
    known(&own.source).or_else(|| known(&elsewhere.next()?.master))
}

/// A bare host name comes last, because other machines often cannot resolve it. Rank 0 may have finished and its worker
/// been forgotten, and the others must still be told of their gang.
pub(super) fn address_of_first<'a>(state: &'a State, all: &[&'a WorkerId]) -> &'a str {
    let configured = state.origins.get(all[0]).and_then(|origin| known(&origin.addresses.configured));
    let host = || state.cluster.worker(all[0]).map_or(all[0].as_str(), |worker| worker.host());
    configured.or_else(|| ip_address(state, all[0], all)).unwrap_or_else(host)
}

pub(crate) fn member(state: &State, app: &Application, index: u32) -> Option<v1::GangMember> {
    let (gang, size) = app.gang().map(|gang| (gang, gang.size))?;
    let (attempt, rank) = ((app.position(index)? / size) as usize, index % size);
    let members = gang.attempts(&app.executors).nth(attempt)?;
    let is_local = |member: &&Executor| member.worker == members[rank as usize].worker;
    let mut workers: Vec<_> = members.iter().map(|member| &member.worker).collect();
    workers.dedup();
    let own = &members[rank as usize].worker;
    let (address, own_address) = match workers[..] {
        [_] => ("127.0.0.1", None),
        _ => (address_of_first(state, &workers), ip_address(state, own, &workers)),
    };
    Some(v1::GangMember {
        rank,
        size,
        attempt: members[0].attempt.saturating_sub(1),
        address: address.into(),
        own_address: own_address.unwrap_or_default().into(),
        group_rank: workers.iter().position(|worker| *worker == own)? as u32,
        group_size: workers.len() as u32,
        retries: app.spec.retries,
        port: members[0].grant.ports.last().copied().unwrap_or(0).into(),
        local_grants: members.iter().filter(is_local).map(|member| (&member.grant).into()).collect(),
        local_rank: members[..rank as usize].iter().filter(is_local).count() as u32,
    })
}

/// The members of its latest attempt. A command that has ended counts as its one task has.
pub(super) fn counts(app: &Application, gang: &Gang) -> v1::TaskCounts {
    let (total, retried) = (gang.size.into(), gang.attempt.failures.into());
    if gang.size == 1 {
        let is = |state| u64::from(app.state == state);
        return v1::TaskCounts {
            total,
            finished: is(AppState::Finished),
            failed: is(AppState::Failed),
            running: u64::from(app.state == AppState::Running && app.preparing().is_none()),
            killed: 0,
            retried,
        };
    }
    let members = gang.attempts(&app.executors).next_back().filter(|_| gang.is_placed).unwrap_or_default();
    let count = |is_meant: fn(&Executor) -> bool| members.iter().filter(|it| is_meant(it)).count() as u64;
    let has_failed = |member: &Executor| {
        !member.has_succeeded()
            && matches!(
                member.cause,
                Some(Cause::Exited | Cause::TimeLimit | Cause::Unhealthy | Cause::FailedToStart | Cause::Lost)
            )
    };
    v1::TaskCounts {
        total,
        finished: count(Executor::has_succeeded),
        failed: count(has_failed),
        running: count(|member| member.is_wanted() && member.preparing().is_none()),
        killed: 0,
        retried,
    }
}

/// Those that begin at the position `first_shown` or later.
pub(super) fn attempts(app: &Application, gang: &Gang, first_shown: usize) -> Vec<v1::Attempt> {
    let all = (0..).step_by(gang.size as usize).zip(gang.attempts(&app.executors));
    let attempt = |(first, members): (usize, &[Executor])| {
        let has_ended = members.iter().all(|member| !member.is_live());
        let deciding = deciding_rank(members).or(has_ended.then_some(0)).map(|rank| &members[rank]);
        let ends: Option<Vec<_>> = members.iter().map(|member| member.ended_at).collect();
        v1::Attempt {
            number: members[0].attempt,
            first_executor: app.first_index() + first as u32,
            cause: v1::Cause::from(deciding.and_then(|member| member.cause)).into(),
            exit: deciding.and_then(Executor::exit).cloned().map(Into::into),
            started_unix_ms: members[0].placed_at.0,
            ended_unix_ms: ends.filter(|_| deciding.is_some()).into_iter().flatten().max().map(|time| time.0),
            used: members
                .iter()
                .filter_map(|member| member.used.as_deref().copied())
                .reduce(Used::plus)
                .map(Into::into),
            needed_kill: members.iter().any(|member| member.needed_kill),
        }
    };
    all.filter(|(first, _)| *first >= first_shown).map(attempt).collect()
}

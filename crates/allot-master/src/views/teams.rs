//! The teams as every user may see them.

use std::collections::BTreeMap;

use allot_core::{Amounts, ResourceKind};
use allot_proto::v1;

use crate::state::State;

fn by_name(amounts: BTreeMap<ResourceKind, f64>) -> BTreeMap<String, f64> {
    amounts.into_iter().map(|(kind, amount)| (kind.to_string(), amount)).collect()
}

fn as_set(amounts: &Amounts) -> BTreeMap<String, f64> {
    amounts.0.iter().map(|(kind, amount)| (kind.to_string(), *amount as f64)).collect()
}

pub(crate) fn list(state: &State) -> v1::ListTeamsResponse {
    let mut waiting = BTreeMap::<_, u64>::new();
    for (user, count) in state.cluster.waiting_by_user() {
        *waiting.entry(state.team_of(user)).or_default() += count as u64;
    }
    let teams = state.cluster.team_reports().into_iter().map(|report| v1::Team {
        name: report.name.to_string(),
        quota: as_set(&report.team.quota),
        effective_quota: by_name(report.effective_quota),
        limit: as_set(&report.team.limit),
        weight: report.team.weight,
        members: report.team.members.iter().map(ToString::to_string).collect(),
        used: by_name(report.used),
        borrowed: by_name(report.borrowed),
        past_use: report.past_use,
        waiting: waiting.get(&*report.name).copied().unwrap_or(0),
    });
    v1::ListTeamsResponse {
        teams: teams.collect(),
        open_capacity: by_name(state.cluster.open_capacity()),
        warnings: state.cluster.quota_warnings(),
    }
}

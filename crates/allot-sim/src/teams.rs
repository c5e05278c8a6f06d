//! Teams in the storm, and the promise that guaranteed work is never preempted.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{AppId, Application, Cause, Cluster, Presence, ResourceKind, ResourceName, Share};
use allot_proto::v1::SetTeamRequest;
use fastrand::Rng;

use crate::world::Verdict;

pub(crate) fn team(name: &str, quota: &str, members: &[&str]) -> SetTeamRequest {
    let add_members = members.iter().map(ToString::to_string).collect();
    SetTeamRequest {
        name: name.into(),
        quota: Some(quota.into()),
        limit: Some("none".into()),
        add_members,
        ..Default::default()
    }
}

pub(crate) fn any_team(rng: &mut Rng) -> SetTeamRequest {
    let (name, member) = (["red", "blue"][rng.usize(..2)], ["ana", "bo", "cy"][rng.usize(..3)]);
    let limit = Some(if rng.u32(..4) == 0 { "gpu=3" } else { "none" }.into());
    SetTeamRequest { limit, weight: Some(rng.u32(1..3)), ..team(name, &format!("gpu={}", rng.u32(..4)), &[member]) }
}

/// What puts every user back in no team, with no quota in anyone's way.
pub(crate) fn dissolving(cluster: &Cluster) -> Vec<SetTeamRequest> {
    let teams =
        cluster.team_reports().into_iter().filter(|it| !(it.team.members.is_empty() && it.team.quota.0.is_empty()));
    let dissolve = |it: allot_core::TeamReport| SetTeamRequest {
        remove_members: it.team.members.iter().map(ToString::to_string).collect(),
        ..team(&it.name, "none", &[])
    };
    teams.map(dissolve).collect()
}

/// An executor, or one of its tasks.
type Stopped = (AppId, u32, Option<u32>);

/// The victims that a leader has had on record.
#[derive(Default)]
pub(crate) struct Preemptions {
    /// Those that are still stopping.
    stopping: BTreeSet<Stopped>,
    /// How many executors and tasks there have been.
    pub(crate) count: u64,
}

fn stopping(app: &Application) -> impl Iterator<Item = Stopped> {
    let executors = (0..).zip(&app.executors).filter(|(_, it)| it.is_live() && it.cause == Some(Cause::Preempted));
    let assignments = app.job().into_iter().flat_map(|(_, progress)| &progress.assignments);
    let tasks = assignments.flat_map(|(index, it)| it.preempted.iter().map(|task| (*index, Some(task))));
    executors.map(|(index, _)| (index, None)).chain(tasks).map(|(index, task)| (app.id.clone(), index, task))
}

/// By team, in share units. Room that is being cleared counts for the team that is to get it.
fn gpus_held(cluster: &Cluster) -> BTreeMap<Option<&str>, u64> {
    let mut held = BTreeMap::new();
    for app in cluster.applications(0) {
        let counts = |it: &&allot_core::Executor| {
            it.is_live() && cluster.worker(&it.worker).is_some_and(|it| it.presence() != Presence::Lost)
        };
        let claimed = cluster.stored_claim(&app.id).into_iter().flat_map(|claim| &claim.grants).map(|(_, grant)| grant);
        let grants = app.executors.iter().filter(counts).map(|executor| &executor.grant).chain(claimed);
        let units: u64 = grants.flat_map(|grant| grant.devices()).map(|(.., share)| share.units()).sum();
        *held.entry(cluster.team_of(&app.spec.user).map(|team| &**team)).or_default() += units;
    }
    held
}

/// Work yields only if it has allowed that, and within its team's quota only to a higher priority of that team.
fn check_victim(cluster: &Cluster, victim: &Application) -> Verdict {
    let team = cluster.team_of(&victim.spec.user);
    let is_outranking_teammate = |app: &Application| {
        cluster.team_of(&app.spec.user) == team
            && app.spec.priority > victim.spec.priority
            && cluster.stored_claim(&app.id).is_some_and(|claim| claim.victims.contains(&victim.id))
    };
    let report = cluster.team_reports().into_iter().find(|report| Some(&report.name) == team);
    let quota =
        report.and_then(|report| report.effective_quota.get(&ResourceKind::Named(ResourceName::gpu())).copied());
    let is_above_quota =
        gpus_held(cluster)[&team.map(|team| &**team)] > quota.unwrap_or(0.0) as u64 * Share::WHOLE.units();
    match victim.spec.is_preemptible && (is_above_quota || cluster.applications(0).any(is_outranking_teammate)) {
        true => Ok(()),
        false => Err(format!("{} is preempted, although it is guaranteed", victim.id)),
    }
}

impl Preemptions {
    /// Returns the executors that have new victims.
    pub(crate) fn check(&mut self, cluster: &Cluster) -> Verdict<Vec<(AppId, u32)>> {
        let before = std::mem::replace(&mut self.stopping, cluster.applications(0).flat_map(stopping).collect());
        let mut new = Vec::new();
        for (id, index, _) in self.stopping.difference(&before) {
            check_victim(cluster, cluster.application(id.number()).expect("it was just listed"))?;
            new.push((id.clone(), *index));
        }
        self.count += new.len() as u64;
        Ok(new)
    }
}

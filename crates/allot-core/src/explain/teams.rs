//! What quotas, limits and preemption mean for one application.

use super::{Explainer, Explanation, rough_time};
use crate::accounts::{Dimension, ResourceVector, Restriction, TeamAccount};
use crate::text::{counted, first_few};
use crate::{AppState, Application};

const SHOWN: usize = 3;

pub(super) fn team_words(account: &TeamAccount) -> String {
    if account.name.is_empty() { "the users in no team".into() } else { format!("team {}", account.name) }
}

impl Explainer<'_> {
    /// Why it may not have this much more, even if there is room.
    pub(super) fn why_restricted(self, app: &Application, amount: &ResourceVector) -> Option<Explanation> {
        let (turns, entitlement) = (self.view.turns, self.view.turns.of(app));
        let kept_for = entitlement
            .quota_reservation(amount)
            .and_then(|it| turns.queue.buckets().get(&it.bucket))
            .map(|it| it.head());
        let team = turns.accounts.teams.of(&app.spec.user);
        let mut why = match (entitlement.restriction(amount), team) {
            (Some(Restriction::UserCap(cap)), _) => self.under_cap(app, cap),
            (Some(Restriction::TeamLimit(dimension)), Some(team)) => {
                let (limit, held) =
                    (dimension.words(team.limit[&dimension]), dimension.words(team.held.get(&dimension)));
                format!("waiting under the limit of {limit} of {}, which holds {held}", team_words(team)).into()
            }
            (Some(Restriction::Quota(dimension)), Some(team)) => self.under_quota(app, team, &dimension),
            _ => match turns.sharing.max_devices.filter(|_| team.is_none()) {
                Some(cap) => kept_for.map(|_| self.under_cap(app, cap))?,
                None => format!("waiting for {} to start, which waits under the same quota or limit", kept_for?).into(),
            },
        };
        why.details.extend(kept_for.map(|other| format!("what is given back is kept for {other}")));
        Some(why)
    }

    fn under_cap(self, app: &Application, cap: u32) -> Explanation {
        let held = self.view.turns.accounts.held(&app.spec.user).devices();
        let user = if app.spec.user.is_empty() { "its user" } else { &app.spec.user };
        format!("waiting under the cap of {} for each user; {user} holds {held}", counted(cap, "device")).into()
    }

    fn under_quota(self, app: &Application, team: &TeamAccount, dimension: &Dimension) -> Explanation {
        let (quota, firm) = (dimension.words(team.quota_of(dimension)), dimension.words(team.firm.get(dimension)));
        let open = self.view.turns.accounts.teams.open_capacity()[dimension];
        let summary = match &*team.name {
            "" => {
                format!("waiting for capacity that is in no team's quota; there is {} of that", dimension.words(open))
            }
            name => format!(
                "waiting under the quota of {quota} of team {name}, whose work that is not preemptible holds {firm}"
            ),
        };
        let mut details = Vec::new();
        if let Some(set) = team
            .team
            .quota
            .0
            .get(&dimension.kind())
            .filter(|set| **set as f64 > dimension.count(team.quota_of(dimension)))
        {
            details.push(format!(
                "that quota is scaled down from {}, because the quotas exceed the cluster",
                dimension.kind().words(*set as f64)
            ));
        }
        if open > 0 && !team.name.is_empty() {
            details.push(format!("too little is left of the {} in no team's quota", dimension.words(open)));
        }
        let option = if app.driving().is_some() { "spark.allot.preemptible=true" } else { "--preemptible" };
        details.push(format!("work that is submitted with {option} may also borrow what other teams leave idle"));
        Explanation { summary, details }
    }

    /// Whose room is being cleared for it, if anyone's is.
    pub(super) fn why_claiming(self, app: &Application) -> Option<Explanation> {
        let claim = self.view.turns.claims.get(&app.id)?;
        let workers = first_few(
            claim.grants.iter().map(|(worker, _)| worker).collect::<std::collections::BTreeSet<_>>(),
            SHOWN,
            ", ",
        );
        let victims = first_few(&claim.victims, SHOWN, ", ");
        let summary = match &claim.pending {
            _ if claim.victims.is_empty() => format!("waiting for room on {workers} that is being cleared"),
            None => format!("waiting for {victims} to stop, preempted to make room for it on {workers}"),
            Some(_) if claim.yielding.is_empty() => format!("waiting to preempt {victims} on {workers}"),
            Some(_) => format!("waiting for {victims} to make way on {workers}"),
        };
        let delay = claim.pending.as_ref().map(|pending| {
            let (left, least) = (pending.end.saturating_sub(self.view.now.awake), self.view.policy.preemption.min_run_time);
            format!("whatever is still in the way will be stopped in about {}, since work first runs for {} (spark.allot.scheduler.minRunTime)", rough_time(left), rough_time(least))
        });
        Some(Explanation { summary, details: delay.into_iter().collect() })
    }

    /// What its team's quota and its priority do for work that waits for room.
    pub(super) fn rights_to_room(self, app: &Application, amount: &ResourceVector) -> Vec<String> {
        let (teams, priority) = (&self.view.turns.accounts.teams, self.view.turns.queue.priority(app));
        let mut lines = Vec::new();
        if let Some(team) = teams.of(&app.spec.user) {
            let mut parts = teams.counted(team, amount);
            match parts.find(|(dimension, more)| team.held.get(dimension) + more > team.quota_of(dimension)) {
                Some((dimension, _)) if !team.name.is_empty() => {
                    let (held, quota) =
                        (dimension.words(team.held.get(dimension)), dimension.words(team.quota_of(dimension)));
                    lines.push(format!(
                        "team {} holds {held} with a quota of {quota}, so its quota does not make room for this",
                        team.name
                    ));
                }
                None if teams.has_quota_for(&app.spec.user, amount) => {
                    lines.push(format!(
                        "it is within the quota of team {}, but stopping borrowed work would not make it fit",
                        team.name
                    ));
                }
                _ => {}
            }
        }
        if priority.shared < priority.own {
            lines.push(format!(
                "its priority counts as {} against other users (spark.allot.scheduler.maxUserPriority)",
                priority.shared
            ));
        }
        lines
    }

    /// To what running work that is preemptible would yield, in a cluster with teams.
    pub(super) fn exposure_to_preemption(self, app: &Application) -> Option<String> {
        let teams = &self.view.turns.accounts.teams;
        let team = teams.of(&app.spec.user).filter(|_| app.spec.is_preemptible && app.state == AppState::Running)?;
        let held: ResourceVector = app.executors.iter().filter(|it| it.is_wanted()).map(|it| &it.grant).collect();
        let above =
            teams.counted(team, &held).find(|(dimension, _)| team.held.get(dimension) > team.quota_of(dimension));
        match above {
            Some(_) if team.name.is_empty() => Some("it is in no team's quota, so a team may preempt it".into()),
            Some((dimension, _)) => {
                let (held, quota) =
                    (dimension.words(team.held.get(dimension)), dimension.words(team.quota_of(dimension)));
                Some(format!("team {} holds {held} with a quota of {quota}, so another team may preempt it", team.name))
            }
            None => teams
                .guarantees(&app.spec.user, &held)
                .then(|| format!("it is within the quota of team {}, so no other team preempts it", team.name)),
        }
    }
}

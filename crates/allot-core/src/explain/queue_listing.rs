//! The queue as every user may see it. Its words say nothing of what anyone runs.

use std::collections::{BTreeMap, BTreeSet};

use super::{Explainer, never_fits, rough_time};
use crate::accounts::Restriction;
use crate::app::{AppState, Application};
use crate::attempt::ExecutorState;
use crate::scheduler::{Rank, order_each_users_own};
use crate::text::first_few;
use crate::time::Timestamp;
use crate::workers::{Availability, Presence};
use crate::workload::{Blocked, Entitlement, Need};
use crate::{AppId, Cause};

/// One application in a listing of the queue.
pub struct QueuePlace<'a> {
    pub app: &'a Application,
    pub estimated_start: Option<Timestamp>,
}

impl QueuePlace<'_> {
    /// Whether it waits only for room, and so has a turn.
    pub fn has_turn(&self) -> bool {
        is_queued(self.app)
    }
}

fn is_queued(app: &Application) -> bool {
    app.state == AppState::Waiting && app.need == Need::Executors
}

impl<'a> Explainer<'a> {
    /// What runs, then what waits for room in the order of its turns, then what waits for anything else.
    pub fn queue(self) -> impl Iterator<Item = QueuePlace<'a>> {
        let (turns, mut ranks) = (self.view.turns, BTreeMap::new());
        let mut apps: Vec<_> = self.view.apps.starting_at(0).filter(|app| !app.state.has_ended()).collect();
        apps.sort_by_cached_key(|app| {
            let (user, priority) = (&app.spec.user, turns.queue.priority(app).shared);
            let rank = || Rank::of(turns.accounts, turns.sharing, user, priority);
            let turn = is_queued(app).then(|| (!app.has_claim, *ranks.entry((user, priority)).or_insert_with(rank)));
            (app.state != AppState::Running, !is_queued(app), turn)
        });
        let running = apps.iter().take_while(|app| app.state == AppState::Running).count();
        let queued = apps[running..].iter().take_while(|app| is_queued(app)).count();
        order_each_users_own(&mut apps[running..][..queued], |app| (app.spec.user.clone(), turns.queue.priority(app)));
        let starts = self.estimated_starts(apps.iter().copied().filter(|app| is_queued(app)));
        apps.into_iter().map(move |app| QueuePlace { app, estimated_start: starts.get(&app.id.number()).copied() })
    }

    /// Where it runs or what it waits for, in a few words.
    pub fn brief_reason(self, app: &Application) -> String {
        match &app.need {
            _ if app.killed_by.is_some() => "being killed".into(),
            Need::Blocked(Blocked::AwaitingWorker) => "worker lost".into(),
            Need::Blocked(Blocked::DriverAway) => "driver away".into(),
            _ if app.state == AppState::Running => match self.idle_time(app) {
                Some(time) => format!("GPUs idle {}; {}", rough_time(time), self.brief_progress(app)),
                None => self.brief_progress(app),
            },
            _ if app.held_by.is_some() => "held".into(),
            Need::Blocked(Blocked::Held) => "held".into(),
            Need::Blocked(Blocked::BackingOff { .. }) => "pause before retry".into(),
            Need::Blocked(Blocked::Dependencies) => {
                format!("after {}", first_few(app.dependencies.iter().map(|it| it.app.number()), 3, ","))
            }
            Need::Executors => self.brief_shortage(app),
            Need::Nothing => match app.stage_gangs().next() {
                Some(gang) => format!("gang {} waits", gang.number()),
                None => "asks for nothing".into(),
            },
        }
    }

    fn brief_progress(self, app: &Application) -> String {
        let hold = if app.held_by.is_some() { "held; " } else { "" };
        let live = || app.executors.iter().filter(|executor| executor.is_live());
        if let Some((job, progress)) = app.job() {
            let is_lost = live().any(|it| it.is_wanted() && self.workers().presence(&it.worker) == Presence::Lost);
            let hold = if is_lost { "worker lost; " } else { hold };
            let counts = progress.counts(job, None);
            return match app.stage_gangs().next().filter(|_| counts.running == 0) {
                Some(gang) => format!("{hold}runs as gang {}", gang.number()),
                None => format!("{hold}{} run, {}/{} done", counts.running, counts.finished, counts.total),
            };
        }
        if live().next().is_some() && live().all(|executor| executor.state == ExecutorState::Stopping) {
            let is_preempted = live().any(|executor| executor.cause == Some(Cause::Preempted));
            return format!("{hold}{}", if is_preempted { "being preempted" } else { "stopping" });
        }
        let hosts: BTreeSet<_> = live().filter_map(|it| self.workers().get(&it.worker)).map(|it| it.host()).collect();
        match (hosts.first(), hosts.len()) {
            (None, _) => format!("{hold}no executors"),
            (Some(host), 1) => format!("{hold}on {host}"),
            (Some(host), count) => format!("{hold}on {host} +{}", count - 1),
        }
    }

    fn brief_shortage(self, app: &Application) -> String {
        let Some(want) = self.view.want(app) else { return "about to start".into() };
        let (entitlement, amount) = (self.view.turns.of(app), self.view.amount_of(&want));
        match (self.view.turns.claims.get(&app.id), entitlement.restriction(&amount)) {
            (Some(claim), _) if claim.victims.is_empty() => return "room is being cleared".into(),
            (Some(claim), _) => {
                return format!("preempting {}", first_few(claim.victims.iter().map(AppId::number), 3, ","));
            }
            (_, Some(Restriction::UserCap(_))) => return "user's device limit".into(),
            _ if never_fits(self.workers(), want.members()).is_some() => return "no worker can hold it".into(),
            (_, Some(Restriction::TeamLimit(_))) => return "team's limit".into(),
            (_, Some(Restriction::Quota(_))) => return "team's quota".into(),
            _ if entitlement.allows(&amount) => {}
            _ if self.view.turns.accounts.teams.is_empty() => return "user's device limit".into(),
            _ => return "quota is reserved".into(),
        }
        let is_able = |worker: &&Availability| worker.is_in_service() && worker.total.fits(&want.request);
        let nearest = (self.workers().groups(&want.request).map(|equals| equals.availability()).filter(is_able))
            .min_by_key(|worker| worker.free.misfits(&want.request).count());
        match nearest.map(|worker| (worker, worker.free.misfits(&want.request).next())) {
            None => "workers out of service".into(),
            Some((_, Some(misfit))) => format!("waiting for {}", misfit.subject()),
            Some((worker, None)) if worker.is_reserved => "room is reserved".into(),
            Some((_, None)) if want.least > 1 => "waiting for more room".into(),
            Some((_, None)) => "waiting for a worker".into(),
        }
    }
}

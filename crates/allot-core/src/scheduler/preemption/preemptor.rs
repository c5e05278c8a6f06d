//! One review: which waiting applications get a claim, to what, and whose victims are stopped now.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::Claim;
use super::choosing::{Choice, Chooser, Cost};
use super::effort::{Backlog, Effort};
use super::outlook::Outlook;
use super::rights::{Claimant, Grounds};
use super::victims::{Victim, Victims};
use crate::accounts::{ResourceVector, Restriction};
use crate::scheduler::{Bucket, BucketKey, Priority, View, order_each_users_own};
use crate::workload::{Entitlement, SHORT_TASK};
use crate::{AppId, Application, Avoid, Request, Uptime, User, WorkerId};

/// Every claim is tried again whenever room comes free, so a team has only so many at a time.
const MOST_CLAIMS: usize = 256;
/// The most executors in the claim of an array or a driver, beyond those that must start together.
const MOST_EXECUTORS: u64 = 256;
/// An array has at least this long to make way between tasks, however long they have run.
const TIME_TO_MAKE_WAY: Duration = Duration::from_secs(2);
/// So many of each other user's buckets are looked at to see whether it is that user's turn.
const RIVALS_PER_USER: usize = 4;
/// Trying a worker costs about as much as this many looks at a victim.
const LOOKS_PER_TRIAL: usize = 20;

pub(crate) struct Decision {
    pub(crate) app: AppId,
    pub(crate) claim: Claim,
    /// Empty while the claim is pending.
    pub(crate) stops: Vec<(Victim, Grounds)>,
}

/// A decision while it is being worked out.
struct Draft {
    claim: Claim,
    stops: Vec<(Victim, Grounds)>,
    /// Since when the application has had a pending claim.
    since: Uptime,
    /// When all the victims may be stopped.
    due: Uptime,
}

#[derive(Default)]
pub(crate) struct Review {
    /// The stored claims that can no longer be met.
    pub(crate) void: Vec<AppId>,
    /// They take the place of all pending claims.
    pub(crate) decisions: Vec<Decision>,
    /// What it has cost.
    pub(crate) looks: usize,
    pub(crate) backlog: Backlog,
}

/// The workers that may have room for one kind of claimant, each with a cost that it does not go below.
struct Prospects {
    workers: BTreeSet<(Cost, WorkerId)>,
    /// How many of the outlook's changes are among them.
    changes_seen: usize,
}

/// What claimants have in common if the same room suits them.
type Likeness = (User, Priority, [bool; 3], Request, u32, Avoid);

pub(crate) struct Preemptor<'a> {
    view: View<'a>,
    victims: Victims,
    outlook: Outlook<'a>,
    prospects: BTreeMap<Likeness, Prospects>,
    review: Review,
}

/// The buckets that have a pending claim, quota left, or a higher priority than some preemptible work.
fn entitled_buckets<'a>(view: View<'a>) -> Vec<(&'a BucketKey, &'a Bucket)> {
    let (turns, mut lowest_of_user) = (view.turns, BTreeMap::new());
    for app in view.apps.preemptible() {
        let priority = turns.queue.priority(app);
        lowest_of_user
            .entry(&app.spec.user)
            .and_modify(|lowest: &mut Priority| *lowest = priority.min(*lowest))
            .or_insert(priority);
    }
    let lowest = lowest_of_user.values().min().copied();
    let is_entitled = |(key, bucket): &(&BucketKey, &Bucket)| {
        let head = &view.apps[bucket.head()];
        if let Some(claim) = turns.claims.get(&head.id) {
            return claim.pending.is_some();
        }
        let has_quota = turns.accounts.teams.of(&key.user).is_some_and(|team| !team.quota.is_empty());
        let is_within_quota = || {
            let teams = &turns.accounts.teams;
            view.want(head).map(|want| view.amount_of(&want)).is_some_and(|amount| {
                if key.is_preemptible {
                    teams.has_quota_for(&key.user, &amount)
                } else {
                    teams.has_quota_for_firm(&key.user, &amount)
                }
            })
        };
        lowest.is_some_and(|lowest| key.priority.is_above(lowest, false))
            || lowest_of_user.get(&key.user).is_some_and(|lowest| key.priority.is_above(*lowest, true))
            || (has_quota && is_within_quota())
    };
    turns.queue.buckets().iter().filter(is_entitled).collect()
}

impl<'a> Preemptor<'a> {
    /// To be called when every bucket is blocked.
    pub(crate) fn review(view: View<'a>) -> Review {
        let buckets = entitled_buckets(view);
        let mut review =
            Review { looks: view.turns.queue.buckets().len() + view.apps.preemptible().len() / 8, ..Review::default() };
        if buckets.is_empty() && view.turns.claims.iter().len() == 0 {
            return review;
        }
        let victims = Victims::new(view);
        review.looks += victims.all.len();
        let outlook = Outlook::new(view, &victims);
        let mut preemptor = Self { view, victims, outlook, prospects: BTreeMap::new(), review };
        preemptor.check_stored_claims();
        preemptor.serve(buckets);
        preemptor.review
    }

    fn check_stored_claims(&mut self) {
        let view = self.view;
        for (id, claim) in view.turns.claims.iter().filter(|(_, claim)| claim.pending.is_none()) {
            let spec = &view.apps[id].spec;
            self.outlook.drop_claim(spec, &claim.grants);
            let restriction =
                self.outlook.accounts.restriction(view.turns.sharing, &spec.user, &claim.amount(), spec.is_preemptible);
            // A worker that is only disconnected, as all are after a failover, is waited for.
            let is_in_service = |(worker, _): &(WorkerId, _)| {
                let availability = view.workers().availability(worker);
                !availability.is_closed && !availability.is_troubled
            };
            if restriction.is_none()
                && claim.grants.iter().all(is_in_service)
                && claim.free_grants(|id| self.outlook.ledger(id)).all(|is_free| is_free)
            {
                for (worker, grant) in &claim.grants {
                    self.outlook.claim(spec, worker, grant.clone());
                }
            } else {
                self.review.void.push(id.clone());
            }
        }
    }

    /// The buckets take turns, one application at a time, so that a team's quota does not all go to its first.
    fn serve(&mut self, mut buckets: Vec<(&'a BucketKey, &'a Bucket)>) {
        let (view, backlog) = (self.view, &self.view.turns.claims.backlog);
        buckets.sort_by_cached_key(|(key, bucket)| {
            let head = &view.apps[bucket.head()];
            let is_within_quota = self.claimant(head).is_some_and(|claimant| claimant.is_within_quota);
            let was_served = backlog.has_served(&key.user) && !head.has_claim;
            (
                was_served,
                !is_within_quota,
                Reverse(key.priority.shared),
                !head.has_claim,
                view.turns.rank(key, &head.id),
            )
        });
        order_each_users_own(&mut buckets, |(key, _)| (key.user.clone(), key.priority));
        let mut turns: VecDeque<_> = buckets.into_iter().map(|(key, bucket)| (key, bucket.members())).collect();
        let (teams, mut claims_by_team) = (&view.turns.accounts.teams, BTreeMap::<_, usize>::new());
        for (id, _) in view.turns.claims.iter().filter(|(_, claim)| claim.pending.is_none()) {
            *claims_by_team.entry(teams.position(&view.apps[id].spec.user)).or_default() += 1;
        }
        let mut effort = Effort::new(backlog, self.review.looks);
        while let Some((key, mut members)) = turns.pop_front() {
            let claims = claims_by_team.entry(teams.position(&key.user)).or_default();
            let Some(id) = members.next().filter(|id| *claims < MOST_CLAIMS && !view.turns.claims.is_cooling_down(id))
            else {
                continue;
            };
            let app = &view.apps[id];
            if !app.has_claim && !effort.admits(&key.user, self.review.looks) {
                continue;
            }
            match self.decide(app) {
                Some(decision) => {
                    self.review.decisions.push(decision);
                    *claims += 1;
                    turns.push_back((key, members));
                }
                None => effort.note_failure(&key.user),
            }
        }
        self.review.backlog = effort.into_backlog();
    }

    fn claimant(&self, app: &'a Application) -> Option<Claimant<'a>> {
        let want = self.view.ask(app, |own| app.workload.want_for_claim(own))?;
        let (key, amount) = (self.view.turns.queue.key(app), self.view.amount_of(&want));
        let mut claimant = Claimant {
            app,
            priority: key.priority,
            key,
            want,
            is_within_quota: false,
            replaces_borrowing: false,
            awaits_short_tasks: true,
        };
        claimant.weigh(&self.outlook.accounts, &amount);
        Some(claimant)
    }

    /// Whether the room would go to another user if the claimant's own work ended by itself.
    fn would_overtake(&mut self, claimant: &Claimant<'a>, amount: &ResourceVector) -> bool {
        let (view, turns) = (self.view, self.view.turns);
        let ours = turns.rank(&claimant.key, &claimant.app.id);
        let rivals = turns.queue.users().filter(|user| **user != claimant.key.user);
        let mut ahead = rivals
            .flat_map(|user| turns.queue.buckets_of(user).take(RIVALS_PER_USER))
            .inspect(|_| self.review.looks += 1)
            .filter(|(key, bucket)| turns.rank(key, bucket.head()) < ours);
        let fits_instead = |theirs: ResourceVector| {
            if amount.has_devices() {
                (1..=amount.device_units()).contains(&theirs.device_units())
            } else {
                theirs.0.iter().all(|(dimension, size)| *size <= amount.get(dimension))
            }
        };
        ahead.any(|(_, bucket)| {
            view.reservable_want(bucket.head())
                .is_some_and(|want| fits_instead(view.amount_of(&want)) && view.could_ever_serve(&want))
        })
    }

    fn chooser<'s>(&'s self, claimant: &'s Claimant<'a>) -> Chooser<'s, 'a> {
        Chooser { view: self.view, victims: &self.victims, outlook: &self.outlook, claimant }
    }

    fn restriction(&self, claimant: &Claimant<'_>, amount: &ResourceVector) -> Option<Restriction> {
        self.outlook.accounts.restriction(
            self.view.turns.sharing,
            &claimant.key.user,
            amount,
            claimant.key.is_preemptible,
        )
    }

    fn decide(&mut self, app: &'a Application) -> Option<Decision> {
        let mut claimant = self.claimant(app)?;
        let (now, amount) = (self.view.now.awake, self.view.amount_of(&claimant.want));
        let restriction = self.restriction(&claimant, &amount);
        if matches!(restriction, Some(Restriction::Quota(_)))
            || self.view.turns.of(app).quota_reservation(&amount).is_some()
        {
            return None;
        }
        // A priority that orders only the user's own work must not let them keep the room for ever.
        if claimant.priority.own > claimant.priority.shared && self.would_overtake(&claimant, &amount) {
            claimant.priority.own = claimant.priority.shared;
        }
        let former = self.view.turns.claims.get(&app.id).and_then(|claim| claim.pending.as_ref());
        let since = former.map_or(now, |pending| pending.start);
        claimant.awaits_short_tasks = now - since < SHORT_TASK;
        let mut draft = Draft { claim: Claim::default(), stops: Vec::new(), since, due: now };

        // With one executor and no restriction, nothing is changed unless it works.
        let before = (claimant.want.least > 1 || restriction.is_some()).then(|| self.outlook.clone());
        self.review.looks += before.as_ref().map_or(0, |outlook| outlook.accounts.count() + outlook.changed.len());
        if self.find_least(&claimant, &amount, &mut draft).is_none() {
            if let Some(before) = before {
                self.outlook = before;
                self.prospects.clear();
            }
            return None;
        }
        self.find_more(&mut claimant, &mut draft);

        let Draft { mut claim, mut stops, due, .. } = draft;
        if now < due {
            claim.pending = Some(since..due);
            for (worker, _) in std::mem::take(&mut stops).iter().flat_map(|(victim, _)| &victim.grants) {
                self.outlook.cleared_at.entry(worker.clone()).and_modify(|time| *time = due.max(*time)).or_insert(due);
            }
        }
        Some(Decision { app: app.id.clone(), claim, stops })
    }

    /// Finds room for the executors that must start together.
    fn find_least(&mut self, claimant: &Claimant<'a>, amount: &ResourceVector, draft: &mut Draft) -> Option<()> {
        while let Some(restriction) = self.restriction(claimant, amount) {
            let position = self.victim_under_same_bound(claimant, &restriction)?;
            self.take(claimant, position, draft);
        }
        while let missing @ 1.. = u64::from(claimant.want.least) - draft.claim.grants.len() as u64 {
            let (worker, choice) = self.cheapest(claimant, missing)?;
            self.adopt(claimant, &worker, &choice, draft)?;
        }
        Some(())
    }

    /// Adds the further executors that it could use, as long as they do not delay the first.
    fn find_more(&mut self, claimant: &mut Claimant<'a>, draft: &mut Draft) {
        claimant.want.least = 1;
        let amount = self.view.amount_of(&claimant.want);
        while (draft.claim.grants.len() as u64) < claimant.want.most.min(MOST_EXECUTORS)
            && self.restriction(claimant, &amount).is_none()
        {
            claimant.weigh(&self.outlook.accounts, &amount);
            let Some((worker, choice)) =
                self.cheapest(claimant, 1).filter(|(_, choice)| choice.cost.available_at <= draft.due)
            else {
                return;
            };
            if self.adopt(claimant, &worker, &choice, draft).is_none() {
                return;
            }
        }
    }

    /// Work that holds a part of the user's cap or the team's limit.
    fn victim_under_same_bound(&mut self, claimant: &Claimant<'a>, restriction: &Restriction) -> Option<usize> {
        self.review.looks += self.victims.all.len();
        let (chooser, user) = (self.chooser(claimant), &claimant.key.user);
        let is_under_it = |victim: &Victim| match restriction {
            Restriction::UserCap(_) => victim.user == *user && victim.amount.has_devices(),
            Restriction::TeamLimit(dimension) => {
                victim.amount.get(dimension) > 0 && self.outlook.accounts.teams.are_teammates(user, &victim.user)
            }
            Restriction::Quota(_) => false,
        };
        let candidates = (0..self.victims.all.len())
            .filter(|position| is_under_it(&self.victims.all[*position]) && chooser.is_eligible(*position));
        candidates.min_by_key(|position| chooser.cost_of(&[*position]))
    }

    fn first_prospects(&mut self, claimant: &Claimant<'a>) -> Prospects {
        self.review.looks += self.victims.all.len();
        let (chooser, want) = (self.chooser(claimant), &claimant.want);
        let with_victims =
            self.victims.by_worker.keys().filter_map(|id| Some((chooser.least_cost_on(id)?, id.clone())));
        let groups = self
            .view
            .workers()
            .groups(&want.request)
            .filter(|_| want.least > 1 || !self.view.turns.of(claimant.app).allows(&self.view.amount_of(want)));
        let with_room = groups
            .filter(|equals| equals.availability().takes(&want.request))
            .flat_map(|equals| equals.iter().take(want.least as usize));
        let costless = with_room.map(|(_, id)| id).chain(self.view.turns.reservations.workers());
        Prospects {
            workers: with_victims.chain(costless.map(|id| (Cost::NONE, id.clone()))).collect(),
            changes_seen: 0,
        }
    }

    /// The best worker for the next executors. Only workers that could beat it are tried.
    fn cheapest(&mut self, claimant: &Claimant<'a>, most: u64) -> Option<(WorkerId, Choice)> {
        let Claimant { key, want, priority, .. } = claimant;
        let flags = [claimant.is_within_quota, claimant.replaces_borrowing, claimant.awaits_short_tasks];
        let likeness = (key.user.clone(), *priority, flags, want.request.clone(), want.least, want.closed.clone());
        let mut prospects = self.prospects.remove(&likeness).unwrap_or_else(|| self.first_prospects(claimant));
        let own =
            self.view.turns.claims.get(&claimant.app.id).into_iter().flat_map(|claim| &claim.grants).map(|(id, _)| id);
        prospects.workers.extend(
            self.outlook.changed[prospects.changes_seen..].iter().chain(own).map(|id| (Cost::NONE, id.clone())),
        );
        prospects.changes_seen = self.outlook.changed.len();
        let mut found = None;
        while let Some((bound, worker)) = prospects.workers.pop_first() {
            self.review.looks += LOOKS_PER_TRIAL;
            let Some(choice) = self.chooser(claimant).cheapest_on(&worker, most) else { continue };
            prospects.workers.insert((choice.cost, worker.clone()));
            if choice.cost <= bound {
                found = Some((worker, choice));
                break;
            }
        }
        self.prospects.insert(likeness, prospects);
        found
    }

    fn take(&mut self, claimant: &Claimant<'a>, position: usize, draft: &mut Draft) {
        let victim = &self.victims.all[position];
        let made_way_at = victim.yielding.as_ref().map_or(Uptime::ZERO, |_| draft.since + TIME_TO_MAKE_WAY);
        draft.due = draft.due.max(victim.stoppable_at).max(made_way_at);
        draft.claim.victims.insert(victim.app.clone());
        draft.claim.yielding.extend(victim.yielding.clone());
        let is_teammate = self.outlook.accounts.teams.are_teammates(&claimant.key.user, &victim.user);
        let is_for_quota = if is_teammate {
            !claimant.priority.is_above(victim.priority, claimant.key.user == victim.user)
        } else {
            claimant.is_within_quota
        };
        let team = self.outlook.accounts.teams.of(&claimant.key.user).filter(|_| is_for_quota);
        draft.stops.push((victim.clone(), team.map_or(Grounds::Priority, |team| Grounds::Quota(team.name.clone()))));
        self.outlook.remove(position, victim);
    }

    fn adopt(&mut self, claimant: &Claimant<'a>, worker: &WorkerId, choice: &Choice, draft: &mut Draft) -> Option<()> {
        for position in &choice.victims {
            self.take(claimant, *position, draft);
        }
        draft.due = draft.due.max(choice.cost.available_at);
        for _ in 0..choice.executors {
            let grant = self.chooser(claimant).ledger(worker)?.allocate(&claimant.want.request).ok()?;
            self.outlook.claim(&claimant.app.spec, worker, grant.clone());
            draft.claim.grants.push((worker.clone(), grant));
        }
        Some(())
    }
}

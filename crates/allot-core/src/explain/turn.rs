//! Why it is not an application's turn: the cap, who comes first, and what is reserved for it.

use std::collections::BTreeMap;

use super::{Explainer, Explanation};
use crate::accounts::FULL_STANDING;
use crate::app::Application;
use crate::explain::never_fits;
use crate::placement::Members;
use crate::resources::{Amount, Criteria, Mib, Request};
use crate::scheduler::BucketKey;
use crate::text::{counted, first_few};
use crate::workload::{Entitlement, Want};

const AHEAD_COUNTED: usize = 1000;
const BUCKETS_COMPARED: usize = 100;
const SHOWN: usize = 3;

impl<'a> Explainer<'a> {
    /// Why these executors do not start at once.
    pub(super) fn why_not_now(self, app: &Application, members: Members<'_>) -> Explanation {
        let (turns, entitlement) = (self.view.turns, self.view.turns.of(app));
        if let Some(cap) = turns.sharing.max_devices
            && !entitlement.allows(&turns.accounts.vector_of(members.request).times(members.size))
        {
            let held = turns.accounts.held(&app.spec.user).devices();
            let (cap, user) =
                (counted(cap, "device"), if app.spec.user.is_empty() { "its user" } else { &app.spec.user });
            let other = entitlement.quota_reservation().and_then(|it| turns.queue.buckets().get(&it.bucket));
            let details = other.map(|bucket| format!("what {user} gives back is kept for {}", bucket.head()));
            let summary = format!("waiting under the cap of {cap} for each user; {user} holds {held}");
            return Explanation { summary, details: details.into_iter().collect() };
        }
        let mut why = self.why_no_room(app, members);
        if never_fits(self.workers(), members).is_none() {
            why.details.extend(self.reserved_for_it(app).into_iter().chain(self.behind_whom(app, members.request)));
        }
        why
    }

    fn reserved_for_it(self, app: &Application) -> Option<String> {
        let (turns, key) = (self.view.turns, self.view.turns.queue.key(app));
        let (reservation, head) = (turns.reservations.of_bucket(&key)?, turns.queue.buckets().get(&key)?.head());
        let (workers, whom) =
            (first_few(&reservation.workers, SHOWN, ", "), if *head == app.id { "it" } else { head.as_str() });
        Some(match reservation.is_exclusive {
            true => format!("what comes free is reserved for {whom} on {workers}"),
            false => format!("arrays make way for {whom} on {workers}, as their tasks end"),
        })
    }

    /// The first few in the order of their turns.
    fn first_buckets(self) -> &'a [BucketKey] {
        self.cache.first_buckets.get_or_init(|| {
            let turns = self.view.turns;
            let buckets = turns.queue.users().flat_map(|user| turns.queue.buckets_of(user).take(BUCKETS_COMPARED));
            let mut ranked: Vec<_> = buckets.map(|(key, bucket)| (turns.rank(key, bucket.head()), key)).collect();
            ranked.sort_unstable_by_key(|(rank, _)| *rank);
            ranked.into_iter().take(BUCKETS_COMPARED).map(|(_, key)| key.clone()).collect()
        })
    }

    /// Whether some worker has something that both would take.
    pub(super) fn compete(self, ours: &Request, theirs: &Request) -> bool {
        let criteria =
            Criteria { constraints: &ours.criteria.constraints | &theirs.criteria.constraints, ..Criteria::default() };
        let any_place = |resources| {
            self.workers().could_fit(&Request { cores: 1, memory: Mib(0), resources, criteria: criteria.clone() })
        };
        if ours.amounts().next().is_none() {
            return any_place(BTreeMap::new());
        }
        let mut shared = ours.amounts().filter(|(name, _)| theirs.amounts().any(|(other, _)| other == *name));
        shared.any(|(name, _)| any_place([(name.clone(), Amount::Whole(1))].into()))
    }

    fn behind_whom(self, app: &Application, request: &Request) -> Vec<String> {
        let ours = self.view.turns.queue.key(app);
        let Some(our_bucket) = self.view.turns.queue.buckets().get(&ours) else { return Vec::new() };
        let rank = self.view.turns.rank(&ours, our_bucket.head());
        let buckets = self.view.turns.queue.buckets();
        let ahead = self.first_buckets().iter().map(|key| (key, &buckets[key]));
        let could_start = |want: Want| self.view.could_ever_serve(&want) && self.compete(request, &want.request);
        let first = ahead
            .take_while(|(key, bucket)| self.view.turns.rank(key, bucket.head()) < rank)
            .find(|(_, bucket)| self.view.reservable_want(bucket.head()).is_some_and(could_start));
        let first = first.map(|(key, bucket)| {
            let percent = |user| {
                (self.view.turns.accounts.dominant(&self.view.turns.accounts.held(user)) * 100 + FULL_STANDING / 2)
                    / FULL_STANDING
            };
            let weight = |user| match self.view.policy.sharing.weight(user) {
                1 => String::new(),
                weight => format!(" at weight {weight}"),
            };
            let (theirs, us) = (&*key.user, &*app.spec.user);
            let cause = match () {
                () if key.priority > ours.priority => format!("which has priority {}", key.priority),
                () if self.view.turns.standing(theirs) < self.view.turns.standing(us) => format!(
                    "because {theirs} holds {}% of the cluster{} and {us} {}%{}",
                    percent(theirs),
                    weight(theirs),
                    percent(us),
                    weight(us)
                ),
                () => "which came first".into(),
            };
            format!("behind {}, {cause}", bucket.head())
        });
        let in_bucket =
            Some(self.view.turns.queue.ahead_of(app, AHEAD_COUNTED)).filter(|ahead| *ahead > 0).map(|ahead| {
                let bound = if ahead == AHEAD_COUNTED { "at least " } else { "" };
                format!("behind {bound}{} with the same request", counted(ahead as u64, "earlier application"))
            });
        first.into_iter().chain(in_bucket).collect()
    }
}

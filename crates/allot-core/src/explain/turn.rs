//! Why it is not an application's turn: a bound on its user or team, who comes first, and what is reserved for it.

use std::collections::BTreeMap;

use super::teams::team_words;
use super::{Explainer, Explanation};
use crate::accounts::FULL_STANDING;
use crate::app::Application;
use crate::explain::never_fits;
use crate::placement::Members;
use crate::resources::{Amount, Criteria, Mib, Request};
use crate::scheduler::{BucketKey, Turns};
use crate::text::{counted, first_few};
use crate::workload::Want;

const AHEAD_COUNTED: usize = 1000;
const BUCKETS_COMPARED: usize = 100;
const SHOWN: usize = 3;

/// With two significant digits if it is small, since an hour is a small part of a week.
fn fine_percent(share: u128) -> String {
    let percent = share as f64 * 100.0 / FULL_STANDING as f64;
    let decimals = if percent > 0.0 { (1.0 - percent.log10().floor()).max(0.0) as usize } else { 0 };
    format!("{percent:.decimals$}%")
}

impl<'a> Explainer<'a> {
    /// Why these executors do not start at once.
    pub(super) fn why_not_now(self, app: &Application, members: Members<'_>) -> Explanation {
        let amount = self.view.turns.accounts.vector_of(members.request).times(members.size);
        let could_fit = never_fits(self.workers(), members).is_none();
        let is_capped =
            self.view.turns.accounts.exceeded_cap(self.view.turns.sharing, &app.spec.user, &amount).is_some();
        if let Some(why) =
            self.why_claiming(app).or_else(|| self.why_restricted(app, &amount).filter(|_| could_fit || is_capped))
        {
            return why;
        }
        let mut why = self.why_no_room(app, members);
        if could_fit {
            why.details.extend(self.reserved_for_it(app).into_iter().chain(self.behind_whom(app, members.request)));
            why.details.extend(self.rights_to_room(app, &amount));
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

    fn why_ahead(self, theirs: &BucketKey, ours: &BucketKey) -> String {
        let Turns { accounts, sharing, .. } = self.view.turns;
        let name = |user: &str| match accounts
            .teams
            .of(user)
            .filter(|_| !accounts.teams.are_teammates(&theirs.user, &ours.user))
        {
            Some(team) => team_words(team),
            None => user.into(),
        };
        let (them, us) =
            (accounts.party(sharing, &theirs.user, &ours.user), accounts.party(sharing, &ours.user, &theirs.user));
        let percent = |share: u128| (share * 100 + FULL_STANDING / 2) / FULL_STANDING;
        let weight = |weight: u32| if weight == 1 { String::new() } else { format!(" at weight {weight}") };
        if accounts.is_below_quota(&theirs.user) && !accounts.is_below_quota(&ours.user) {
            format!("because {} is below its quota", name(&theirs.user))
        } else if theirs.outranks(ours) {
            format!("which has priority {}", theirs.priority.own)
        } else if them.standing() < us.standing() {
            let [their_share, our_share] = [&them, &us].map(|party| percent(accounts.dominant(&party.held)));
            let mut cause = format!(
                "because {} holds {their_share}% of the cluster{} and {} {our_share}%{}",
                name(&theirs.user),
                weight(them.weight),
                name(&ours.user),
                weight(us.weight)
            );
            if percent(them.past_use.max(us.past_use)) > 0 || (their_share >= our_share && them.past_use < us.past_use)
            {
                cause += &format!(
                    ", and their past use is {} and {}",
                    fine_percent(them.past_use),
                    fine_percent(us.past_use)
                );
            }
            if them.quota > 0 || us.quota > 0 {
                cause += "; only use above a team's quota counts";
            }
            cause
        } else {
            "which came first".into()
        }
    }

    /// Why one application has its turn after another, such as `behind 7, which came first`.
    pub fn why_behind(self, app: &Application, earlier: &Application) -> String {
        let (queue, number) = (self.view.turns.queue, earlier.id.number());
        match earlier.has_claim && !app.has_claim {
            true => format!("behind {number}, for which room is being cleared"),
            false => format!("behind {number}, {}", self.why_ahead(&queue.key(earlier), &queue.key(app))),
        }
    }

    fn behind_whom(self, app: &Application, request: &Request) -> Vec<String> {
        let ours = self.view.turns.queue.key(app);
        let Some(our_bucket) = self.view.turns.queue.buckets().get(&ours) else { return Vec::new() };
        let rank = self.view.turns.rank(&ours, our_bucket.head());
        let buckets = self.view.turns.queue.buckets();
        let ahead = self.first_buckets().iter().map(|key| (key, &buckets[key]));
        let could_start = |want: Want| self.view.could_ever_serve(&want) && self.compete(request, &want.request);
        let is_ahead = |key: &BucketKey, head| match key.user == ours.user && key.priority != ours.priority {
            true => key.outranks(&ours),
            false => self.view.turns.rank(key, head) < rank,
        };
        let first = ahead
            .filter(|(key, bucket)| is_ahead(key, bucket.head()))
            .find(|(_, bucket)| self.view.reservable_want(bucket.head()).is_some_and(could_start));
        let first = first.map(|(key, bucket)| format!("behind {}, {}", bucket.head(), self.why_ahead(key, &ours)));
        let in_bucket =
            Some(self.view.turns.queue.ahead_of(app, AHEAD_COUNTED)).filter(|ahead| *ahead > 0).map(|ahead| {
                let bound = if ahead == AHEAD_COUNTED { "at least " } else { "" };
                format!("behind {bound}{} with the same request", counted(ahead as u64, "earlier application"))
            });
        first.into_iter().chain(in_bucket).collect()
    }
}

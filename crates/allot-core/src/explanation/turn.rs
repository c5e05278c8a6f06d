//! Why it is not an application's turn: the cap, who comes first, and what is held for it.

use super::Explanation;
use crate::application::Application;
use crate::cluster::{Cluster, Want};
use crate::resources::Request;
use crate::sharing::FULL_STANDING;
use crate::text::{counted, first_few};

const AHEAD_COUNTED: usize = 1000;
const LINES_COMPARED: usize = 100;
const SHOWN: usize = 3;

impl Cluster {
    /// Why `least` executors of this size do not start at once.
    pub(super) fn why_not_now(&self, app: &Application, request: &Request, least: u32) -> Explanation {
        let want = Want { request: request.clone(), least, most: 1 };
        if let Some(cap) = self.policy.sharing.max_devices
            && !self.is_under_cap(app, &self.load_of(&want))
        {
            let held = self.shares.held(&app.user).devices();
            let (cap, user) = (counted(cap, "device"), if app.user.is_empty() { "its user" } else { &app.user });
            let claimant = self.claim_against(app).and_then(|claim| self.queue.lines().get(&claim.line));
            let details = claimant.map(|line| format!("what {user} gives back is kept for {}", line.head()));
            let summary = format!("waiting under the cap of {cap} for each user; {user} holds {held}");
            return Explanation { summary, details: details.into_iter().collect() };
        }
        let mut why = self.why_no_room(app, request, least);
        if self.never_fits(request, least).is_none() {
            why.details.extend(self.held_for_it(app).into_iter().chain(self.behind_whom(app, request)));
        }
        why
    }

    fn held_for_it(&self, app: &Application) -> Option<String> {
        let key = self.queue.key(app);
        let (hold, head) = (self.holds.by_line.get(&key)?, self.queue.lines().get(&key)?.head());
        let (workers, whom) =
            (first_few(&hold.workers, SHOWN, ", "), if *head == app.id { "it" } else { head.as_str() });
        Some(match hold.reserved_at {
            Some(_) => format!("what comes free is reserved for {whom} on {workers}"),
            None => format!("arrays make way for {whom} on {workers}, as their tasks end"),
        })
    }

    fn behind_whom(&self, app: &Application, request: &Request) -> Vec<String> {
        let ours = self.queue.key(app);
        let Some(our_line) = self.queue.lines().get(&ours) else { return Vec::new() };
        let competes = |theirs: Request| {
            request.amounts().next().is_none() || request.amounts().any(|(name, _)| theirs.resources.contains_key(name))
        };
        let rank = self.rank(&ours, our_line.head());
        let lines = self.queue.users().flat_map(|user| self.queue.lines_of(user).take(LINES_COMPARED));
        let mut ahead: Vec<_> =
            lines.map(|(key, line)| (self.rank(key, line.head()), key, line)).filter(|it| it.0 < rank).collect();
        ahead.sort_unstable_by_key(|it| it.0);
        let could_start = |want: Want| self.could_ever_serve(&want) && competes(want.request);
        let first = ahead
            .into_iter()
            .take(LINES_COMPARED)
            .find(|(.., line)| self.holdable_want(line.head()).is_some_and(could_start));
        let first = first.map(|(_, key, line)| {
            let percent =
                |user| (self.shares.dominant(&self.shares.held(user)) * 100 + FULL_STANDING / 2) / FULL_STANDING;
            let weight = |user| match self.policy.sharing.weight(user) {
                1 => String::new(),
                weight => format!(" at weight {weight}"),
            };
            let (theirs, us) = (&*key.user, &*app.user);
            let cause = match () {
                () if key.priority > ours.priority => format!("which has priority {}", key.priority),
                () if self.standing(theirs) < self.standing(us) => format!(
                    "because {theirs} holds {}% of the cluster{} and {us} {}%{}",
                    percent(theirs),
                    weight(theirs),
                    percent(us),
                    weight(us)
                ),
                () => "which came first".into(),
            };
            format!("behind {}, {cause}", line.head())
        });
        let in_line = Some(self.queue.ahead_of(app, AHEAD_COUNTED)).filter(|ahead| *ahead > 0).map(|ahead| {
            let bound = if ahead == AHEAD_COUNTED { "at least " } else { "" };
            format!("behind {bound}{} with the same request", counted(ahead as u64, "earlier application"))
        });
        first.into_iter().chain(in_line).collect()
    }
}

//! Why it is not an application's turn: the cap, who comes first, and what is held for it.

use super::Explanation;
use super::shortage::first_few;
use crate::cluster::Want;
use crate::request::counted;
use crate::sharing::ALL;
use crate::{Application, Cluster, Request};

const AHEAD_COUNTED: usize = 1000;
const SHOWN: usize = 3;

impl Cluster {
    /// Why `least` executors of this size do not start at once.
    pub(super) fn why_not_now(&self, app: &Application, request: &Request, least: u32) -> Explanation {
        let want = Want { request: request.clone(), least, most: 1 };
        let has_room = || self.fleet.groups(request).any(|peers| peers.shape().takes(request));
        // What some memory comes to is known only once there is a card for it.
        let is_by_memory = request.amounts().any(|(_, amount)| matches!(amount, crate::Amount::Memory(_)));
        let held = self.shares.held(&app.user).devices();
        if let Some(cap) = self.policy.sharing.max_devices
            && (!self.is_under_cap(&app.user, &self.least_load(&want))
                || (is_by_memory && held + f64::from(least) > cap.into() && has_room()))
        {
            let cap = counted(cap, "device");
            let user = if app.user.is_empty() { "its user" } else { &app.user };
            return format!("waiting under the cap of {cap} for each user; {user} holds {held}").into();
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
        let ahead = self.queue.lines().iter().take(AHEAD_COUNTED).filter(|(key, line)| {
            self.rank(key, line.head()) < rank
                && self
                    .application(line.head().number())
                    .and_then(|it| self.want(it))
                    .is_some_and(|it| competes(it.request))
        });
        let first = ahead.min_by_key(|(key, line)| self.rank(key, line.head())).map(|(key, line)| {
            let percent = |user| (self.shares.dominant(&self.shares.held(user)) * 100 + ALL / 2) / ALL;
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

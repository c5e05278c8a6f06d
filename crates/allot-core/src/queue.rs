//! The applications that want an executor, and what has changed since they were last tried.
//!
//! One user's commands with equal terms form a line: if its head does not fit, nobody behind it does. A line that did
//! not fit is *blocked*, and only a worker that has gained room since can change that. So a pass over a long queue in a
//! full cluster costs nothing.
//!
//! Lines that differ only in memory or time limit form a *chain*. New room makes just the first of each chain due, and
//! each that has had its turn passes it on for as long as there is room for the rest of what they ask. So one freed
//! device costs a check or two for each chain, even if every application has a memory size of its own.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use crate::application::{Application, Demand, Timestamp};
use crate::ids::{AppId, WorkerId};
use crate::resources::{Mib, Request};
use crate::sharing::User;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// With the size of a gang, and the time limit.
    Commands(Request, u32, Option<Duration>),
    /// An application that takes executors one by one.
    Own(AppId),
}

/// What the members of a line have in common.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BucketKey {
    pub(crate) user: User,
    pub(crate) priority: i32,
    kind: Kind,
}

impl BucketKey {
    fn chain(mut self) -> Self {
        if let Kind::Commands(request, _, time_limit) = &mut self.kind {
            (request.memory, *time_limit) = (Mib(0), None);
        }
        self
    }
}

#[derive(Debug)]
pub(crate) struct Bucket {
    members: BTreeSet<AppId>,
    /// Since when it has not moved.
    pub(crate) since: Timestamp,
    /// It has passed up room that was held for it, and gets none held before this.
    pub(crate) snubbed_until: Timestamp,
}

impl Bucket {
    pub(crate) fn head(&self) -> &AppId {
        self.members.first().expect("no line is empty")
    }

    pub(crate) fn len(&self) -> usize {
        self.members.len()
    }
}

/// Which workers are worth trying for the head of a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    Everywhere,
    /// It fitted nowhere before, so only those that have gained room.
    Grown,
}

/// A place in one user's queue; lower is earlier.
type Place = (Reverse<i32>, AppId);

#[derive(Debug, Default)]
struct Waiting {
    count: usize,
    /// The heads of the user's lines that are not blocked.
    due: BTreeMap<Place, Search>,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    ignores_priorities: bool,
    lines: BTreeMap<BucketKey, Bucket>,
    /// The heads of the lines in each.
    chains: BTreeMap<BucketKey, BTreeSet<AppId>>,
    len: usize,
    users: BTreeMap<User, Waiting>,
    /// Workers that have gained room since every line was last blocked.
    grown: BTreeSet<WorkerId>,
    /// Whether the blocked lines have yet to be made due for the latest gain.
    wake_all: bool,
    /// Whether a line has come or gone since this was last cleared.
    pub(crate) has_other_lines: bool,
}

impl Queue {
    pub(crate) fn new(ignores_priorities: bool) -> Self {
        Self { ignores_priorities, ..Self::default() }
    }

    pub(crate) fn priority(&self, app: &Application) -> i32 {
        if self.ignores_priorities { 0 } else { app.priority }
    }

    pub(crate) fn key(&self, app: &Application) -> BucketKey {
        let kind = match &app.demand {
            Demand::Command(request) => Kind::Commands(request.clone(), 0, app.time_limit),
            Demand::Gang(request, size) => Kind::Commands(request.clone(), *size, app.time_limit),
            Demand::Driven(_) | Demand::Staged(_) => Kind::Own(app.id.clone()),
        };
        BucketKey { user: app.user.clone(), priority: self.priority(app), kind }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn len_of(&self, user: &str) -> usize {
        self.users.get(user).map_or(0, |waiting| waiting.count)
    }

    pub(crate) fn has_several_users(&self) -> bool {
        self.users.len() > 1
    }

    pub(crate) fn lines(&self) -> &BTreeMap<BucketKey, Bucket> {
        &self.lines
    }

    pub(crate) fn users(&self) -> impl Iterator<Item = &User> {
        self.users.keys()
    }

    /// Highest priority first.
    pub(crate) fn lines_of(&self, user: &User) -> impl Iterator<Item = (&BucketKey, &Bucket)> + use<'_> {
        let first = |user| BucketKey { user, priority: i32::MIN, kind: Kind::Commands(Request::default(), 0, None) };
        self.lines.range(first(user.clone())..first(format!("{user}\0").into())).rev()
    }

    pub(crate) fn line_mut(&mut self, key: &BucketKey) -> Option<&mut Bucket> {
        self.lines.get_mut(key)
    }

    pub(crate) fn grown(&self) -> &BTreeSet<WorkerId> {
        &self.grown
    }

    pub(crate) fn note_room(&mut self, worker: &WorkerId) {
        self.grown.insert(worker.clone());
        self.wake_all = true;
    }

    pub(crate) fn forget_worker(&mut self, worker: &WorkerId) {
        self.grown.remove(worker);
    }

    pub(crate) fn insert(&mut self, now: Timestamp, app: &Application) {
        let (key, rank) = (self.key(app), Reverse(self.priority(app)));
        let new = || Bucket { members: BTreeSet::new(), since: now, snubbed_until: Timestamp::default() };
        let (line, waiting) =
            (self.lines.entry(key.clone()).or_insert_with(new), self.users.entry(app.user.clone()).or_default());
        let head = line.members.first().cloned();
        let is_new = usize::from(line.members.insert(app.id.clone()));
        (self.len, waiting.count) = (self.len + is_new, waiting.count + is_new);
        match head {
            None => {
                waiting.due.insert((rank, app.id.clone()), Search::Everywhere);
                self.chains.entry(key.chain()).or_default().insert(app.id.clone());
                self.has_other_lines = true;
            }
            Some(head) if app.id < head => {
                let chain = self.chains.entry(key.chain()).or_default();
                chain.remove(&head);
                chain.insert(app.id.clone());
                // The turn may have been on its way to where the line stood.
                let search = waiting.due.remove(&(rank, head)).or((!self.grown.is_empty()).then_some(Search::Grown));
                waiting.due.extend(search.map(|search| ((rank, app.id.clone()), search)));
            }
            Some(_) => {}
        }
    }

    /// Makes the application's line due again, because what it wants may have changed.
    pub(crate) fn wake(&mut self, app: &Application) {
        let key = self.key(app);
        if let Some((line, waiting)) = self.lines.get(&key).zip(self.users.get_mut(&app.user)) {
            waiting.due.insert((Reverse(key.priority), line.head().clone()), Search::Everywhere);
        }
    }

    /// Makes all the user's lines due again, because they may have waited under the cap.
    pub(crate) fn wake_user(&mut self, user: &User) {
        let due =
            |(key, line): (&BucketKey, &Bucket)| ((Reverse(key.priority), line.head().clone()), Search::Everywhere);
        let heads: Vec<_> = self.lines_of(user).map(due).collect();
        if let Some(waiting) = self.users.get_mut(user) {
            waiting.due.extend(heads);
        }
    }

    pub(crate) fn remove(&mut self, app: &Application) {
        let key = self.key(app);
        let Some((line, waiting)) = self.lines.get_mut(&key).zip(self.users.get_mut(&app.user)) else { return };
        let was_there = usize::from(line.members.remove(&app.id));
        (self.len, waiting.count) = (self.len - was_there, waiting.count - was_there);
        let (rank, head, chain_key) = (Reverse(key.priority), line.members.first(), key.clone().chain());
        let chain = self.chains.get_mut(&chain_key).expect("every line is in a chain");
        if chain.remove(&app.id) {
            if let Some(search) = waiting.due.remove(&(rank, app.id.clone())) {
                waiting.pass_on(chain, (rank, app.id.clone()), || true);
                waiting.due.extend(head.map(|head| ((rank, head.clone()), search)));
            }
            chain.extend(head.cloned());
        }
        if chain.is_empty() {
            self.chains.remove(&chain_key);
        }
        if line.members.is_empty() {
            self.lines.remove(&key);
            self.has_other_lines = true;
        }
        if waiting.count == 0 {
            self.users.remove(&app.user);
        }
    }

    /// The users who have a line that may fit, each with the priority of their first.
    pub(crate) fn contenders(&self) -> impl Iterator<Item = (&User, i32)> {
        self.users.iter().filter_map(|(user, waiting)| Some((user, waiting.due.first_key_value()?.0.0.0)))
    }

    /// The first application that may fit: by priority, then by its user's `standing`, then by age. The caller then
    /// removes it or blocks it.
    pub(crate) fn next(&mut self, standing: impl Fn(&str) -> u128) -> Option<(AppId, Search)> {
        if std::mem::take(&mut self.wake_all) {
            for (key, head) in self.chains.iter().filter_map(|(key, heads)| Some((key, heads.first()?))) {
                let due = &mut self.users.get_mut(&key.user).expect("the user of a line is waiting").due;
                due.entry((Reverse(key.priority), head.clone())).or_insert(Search::Grown);
            }
        }
        let firsts = self.users.iter().filter_map(|(user, waiting)| Some((user, waiting.due.first_key_value()?)));
        let first = firsts.min_by_key(|(user, ((rank, id), _))| (*rank, standing(user), id));
        let next = first.map(|(_, ((_, id), search))| (id.clone(), *search));
        if next.is_none() {
            self.grown.clear();
        }
        next
    }

    /// `others_may_fit` says whether one of the workers that have gained room may have all that the line asks for but
    /// memory. It is asked only if the answer matters.
    pub(crate) fn block(&mut self, head: &Application, others_may_fit: impl FnOnce(&BTreeSet<WorkerId>) -> bool) {
        let place = (Reverse(self.priority(head)), head.id.clone());
        let chain = (!self.grown.is_empty()).then(|| self.key(head).chain()).and_then(|key| self.chains.get(&key));
        if let Some(waiting) = self.users.get_mut(&head.user) {
            waiting.due.remove(&place);
            chain.inspect(|chain| waiting.pass_on(chain, place, || others_may_fit(&self.grown)));
        }
    }

    /// How many of its user's older applications wait for the very same thing, counted up to `limit`.
    pub(crate) fn ahead_of(&self, app: &Application, limit: usize) -> usize {
        let Some(Bucket { members, .. }) = self.lines.get(&self.key(app)) else { return 0 };
        // One that has just been submitted is near the end.
        let (mut ahead, mut rest) = (members.range::<AppId, _>(..&app.id), members.range::<AppId, _>(&app.id..));
        let end = (0..limit).find_map(|count| match (ahead.next(), rest.next()) {
            (None, _) => Some(count),
            (_, None) => Some(members.len() - count),
            _ => None,
        });
        end.unwrap_or(limit).min(limit)
    }
}

impl Waiting {
    /// Makes the next line of the chain due.
    fn pass_on(&mut self, chain: &BTreeSet<AppId>, (rank, from): Place, may_fit: impl FnOnce() -> bool) {
        if let Some(next) = chain.range((Excluded(from), Unbounded)).next()
            && let Entry::Vacant(turn) = self.due.entry((rank, next.clone()))
            && may_fit()
        {
            turn.insert(Search::Grown);
        }
    }
}

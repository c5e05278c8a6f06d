//! The applications that want an executor, and what has changed since they were last tried.
//!
//! One user's commands with equal terms form a bucket: if its head does not fit, nobody behind it does. A bucket that did
//! not fit is *blocked*, and only a worker that has gained room since can change that. So a pass over a long queue in a
//! full cluster costs nothing.
//!
//! Buckets that ask for the same cores and devices form a *group*. New room makes just the first of each group due, and
//! each that has had its turn passes it on for as long as there is room for the rest of what they ask. So one freed
//! device costs a check or two for each group, even if every application has a memory size of its own.

use std::cmp::Reverse;
use std::ops::Range;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use crate::Sharing;
use crate::app::Application;
use crate::ids::{AppId, User, WorkerId};
use crate::pauses::Signature;
use crate::resources::{Mib, Request};
use crate::time::Uptime;
use crate::workload::{Need, Workload};

/// A bucket that has passed up room which was reserved for it gets none reserved for this long.
const COOLDOWN: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Commands {
        request: Arc<Request>,
        size: u32,
        time_limit: Option<Duration>,
        /// Pauses apply to some commands and not to others.
        signature: Signature,
        /// Set for one that keeps away from where it has failed, and so may not fit where the others do.
        only: Option<AppId>,
    },
    /// An application that takes executors one by one, or has a claim.
    Own(AppId),
}

impl Kind {
    /// With nothing that sets the buckets of a group apart.
    fn plain(request: Request, size: u32) -> Self {
        Self::Commands { request: request.into(), size, time_limit: None, signature: Signature::default(), only: None }
    }
}

/// Higher goes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Priority {
    /// What counts against other users.
    pub(crate) shared: i32,
    /// What was asked for. It orders one user's own work.
    pub(crate) own: i32,
}

impl Priority {
    const LOWEST: Self = Self { shared: i32::MIN, own: i32::MIN };

    /// Whether work of this priority comes before other work, which is the same user's or not.
    pub(crate) fn is_above(self, other: Self, is_same_user: bool) -> bool {
        if is_same_user { self > other } else { self.shared > other.shared }
    }
}

/// What the members of a bucket have in common.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BucketKey {
    pub(crate) user: User,
    pub(crate) priority: Priority,
    pub(crate) is_preemptible: bool,
    kind: Kind,
}

impl BucketKey {
    fn all_of(user: &User) -> Range<Self> {
        let first = |user| Self {
            user,
            priority: Priority::LOWEST,
            is_preemptible: false,
            kind: Kind::plain(Request::default(), 0),
        };
        first(user.clone())..first(format!("{user}\0").into())
    }

    fn group(&self) -> Self {
        let kind = match &self.kind {
            Kind::Commands { request, size, .. } => {
                Kind::plain(Request { memory: Mib(0), ..Request::clone(request) }, *size)
            }
            Kind::Own(id) => Kind::Own(id.clone()),
        };
        Self { user: self.user.clone(), kind, ..*self }
    }

    /// Whether a reservation for the other bucket applies to this one at all.
    pub(crate) fn is_bound_by(&self, holder: &Self) -> bool {
        !self.outranks(holder) && self != holder
    }

    pub(crate) fn outranks(&self, other: &Self) -> bool {
        self.priority.is_above(other.priority, self.user == other.user)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Bucket {
    /// Each with when it was queued.
    members: BTreeMap<AppId, Uptime>,
    moved_at: Uptime,
    cooldown_until: Uptime,
}

impl Bucket {
    pub(crate) fn head(&self) -> &AppId {
        self.members.keys().next().expect("no bucket is empty")
    }

    pub(crate) fn len(&self) -> usize {
        self.members.len()
    }

    /// Oldest first.
    pub(crate) fn members(&self) -> impl Iterator<Item = &AppId> {
        self.members.keys()
    }

    /// Since when its head has waited without the bucket moving.
    pub(crate) fn waiting_since(&self) -> Uptime {
        self.moved_at.max(self.members[self.head()])
    }

    pub(crate) fn cooldown_until(&self) -> Uptime {
        self.cooldown_until
    }
}

/// Which workers are worth trying for the head of a bucket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Search {
    /// It fitted nowhere before, so only those that have gained room.
    Grown,
    Everywhere,
    /// Everywhere, and so for the later buckets of its group, because their user may be allowed more than before.
    EverywhereForGroup,
}

/// A place in one user's queue; lower is earlier.
type Place = (Reverse<Priority>, AppId);

#[derive(Debug, Default)]
struct Waiting {
    count: usize,
    /// The heads of the user's buckets that are not blocked.
    due: BTreeMap<Place, Search>,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    ignores_priorities: bool,
    max_user_priority: i32,
    buckets: BTreeMap<BucketKey, Bucket>,
    /// The heads of the buckets in each.
    groups: BTreeMap<BucketKey, BTreeSet<AppId>>,
    len: usize,
    users: BTreeMap<User, Waiting>,
    /// Workers that have gained room since every bucket was last blocked.
    grown: BTreeSet<WorkerId>,
    /// Whether the blocked buckets have yet to be made due for the latest gain.
    wake_all: bool,
    /// Whether a worker has left service, so that a retry which waited for it may have to settle for less.
    wake_retries: bool,
    /// The users who have a bucket that a cap, a limit or a quota has blocked.
    restricted: BTreeSet<User>,
    /// Whether a bucket has come or gone since this was last cleared.
    has_other_buckets: bool,
}

impl Queue {
    pub(crate) fn new(sharing: &Sharing) -> Self {
        Self { ignores_priorities: sharing.is_fifo, max_user_priority: sharing.max_user_priority, ..Self::default() }
    }

    /// Sorts the applications that want executors into buckets anew, since their priorities may count differently now.
    pub(crate) fn renew<'a>(&mut self, now: Uptime, sharing: &Sharing, apps: impl Iterator<Item = &'a Application>) {
        *self = Self { has_other_buckets: true, ..Self::new(sharing) };
        for app in apps {
            self.update(now, app, None);
        }
    }

    pub(crate) fn priority(&self, app: &Application) -> Priority {
        match app.spec.priority {
            _ if self.ignores_priorities => Priority::default(),
            own if app.spec.is_priority_granted => Priority { shared: own, own },
            own => Priority { shared: own.min(self.max_user_priority), own },
        }
    }

    pub(crate) fn key(&self, app: &Application) -> BucketKey {
        let kind = match &app.workload {
            Workload::Gang(gang) if !app.has_claim => Kind::Commands {
                request: gang.request.clone(),
                size: gang.size,
                time_limit: app.spec.time_limit,
                signature: app.spec.signature,
                only: gang.is_particular().then(|| app.id.clone()),
            },
            Workload::Gang(_) | Workload::Job(_) | Workload::Driven(_) => Kind::Own(app.id.clone()),
        };
        BucketKey {
            user: app.spec.user.clone(),
            priority: self.priority(app),
            is_preemptible: app.spec.is_preemptible,
            kind,
        }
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

    pub(crate) fn buckets(&self) -> &BTreeMap<BucketKey, Bucket> {
        &self.buckets
    }

    pub(crate) fn users(&self) -> impl Iterator<Item = &User> {
        self.users.keys()
    }

    /// Highest priority first.
    pub(crate) fn buckets_of(&self, user: &User) -> impl Iterator<Item = (&BucketKey, &Bucket)> + use<'_> {
        self.buckets.range(BucketKey::all_of(user)).rev()
    }

    pub(crate) fn take_has_other_buckets(&mut self) -> bool {
        std::mem::take(&mut self.has_other_buckets)
    }

    pub(crate) fn note_move(&mut self, now: Uptime, key: &BucketKey) {
        if let Some(bucket) = self.buckets.get_mut(key) {
            bucket.moved_at = now;
        }
    }

    pub(crate) fn begin_cooldown(&mut self, now: Uptime, key: &BucketKey) {
        if let Some(bucket) = self.buckets.get_mut(key) {
            bucket.cooldown_until = now + COOLDOWN;
        }
    }

    pub(crate) fn grown(&self) -> &BTreeSet<WorkerId> {
        &self.grown
    }

    pub(crate) fn note_room(&mut self, worker: &WorkerId) {
        self.grown.insert(worker.clone());
        self.wake_all = true;
    }

    pub(crate) fn note_fewer_workers(&mut self) {
        self.wake_retries = true;
    }

    pub(crate) fn forget_worker(&mut self, worker: &WorkerId) {
        self.grown.remove(worker);
    }

    /// Enters or removes the application as its need says. `queued_under` is where it has been until now.
    pub(crate) fn update(&mut self, now: Uptime, app: &Application, queued_under: Option<&BucketKey>) {
        let key = (app.need == Need::Executors).then(|| self.key(app));
        if key.as_ref() != queued_under {
            if let Some(former) = queued_under {
                self.remove(former, &app.id);
            }
            if let Some(key) = key {
                self.insert(now, key, &app.id);
            }
        } else if let Some(key) = key.filter(|key| !matches!(key.kind, Kind::Commands { only: None, .. })) {
            // It has the bucket to itself, and what it wants may have changed.
            let waiting = self.users.get_mut(&key.user).expect("the user of a bucket is waiting");
            waiting.make_due((Reverse(key.priority), app.id.clone()), Search::Everywhere);
        }
    }

    fn insert(&mut self, now: Uptime, key: BucketKey, id: &AppId) {
        let (bucket, waiting) =
            (self.buckets.entry(key.clone()).or_default(), self.users.entry(key.user.clone()).or_default());
        let (head, rank) = (bucket.members.keys().next().cloned(), Reverse(key.priority));
        bucket.members.insert(id.clone(), now);
        self.len += 1;
        waiting.count += 1;
        match head {
            None => {
                waiting.due.insert((rank, id.clone()), Search::Everywhere);
                self.groups.entry(key.group()).or_default().insert(id.clone());
                self.has_other_buckets = true;
            }
            Some(head) if *id < head => {
                let group = self.groups.entry(key.group()).or_default();
                group.remove(&head);
                group.insert(id.clone());
                // The turn may have been on its way to where the bucket stood.
                let is_turn_under_way = !self.grown.is_empty() || !waiting.due.is_empty();
                let search = waiting.due.remove(&(rank, head)).or(is_turn_under_way.then_some(Search::Everywhere));
                waiting.due.extend(search.map(|search| ((rank, id.clone()), search)));
            }
            Some(_) => {}
        }
    }

    /// Gives all the user's buckets another turn, because they may have waited under the cap.
    pub(crate) fn wake_user(&mut self, user: &User) {
        let Some(waiting) = self.users.get_mut(user) else { return };
        for (key, head) in
            self.groups.range(BucketKey::all_of(user)).filter_map(|(key, heads)| Some((key, heads.first()?)))
        {
            waiting.make_due((Reverse(key.priority), head.clone()), Search::EverywhereForGroup);
        }
    }

    pub(crate) fn note_restricted(&mut self, user: &User) {
        self.restricted.insert(user.clone());
    }

    /// Makes the buckets of those restricted users due again who may be allowed more now.
    pub(crate) fn wake_restricted(&mut self, may_have_more: impl Fn(&User) -> bool) {
        for user in self.restricted.iter().filter(|user| may_have_more(user)).cloned().collect::<Vec<_>>() {
            self.restricted.remove(&user);
            self.wake_user(&user);
        }
    }

    fn remove(&mut self, key: &BucketKey, id: &AppId) {
        let (bucket, waiting) =
            self.buckets.get_mut(key).zip(self.users.get_mut(&key.user)).expect("it is in the queue");
        bucket.members.remove(id);
        self.len -= 1;
        waiting.count -= 1;
        let (rank, head, group_key) = (Reverse(key.priority), bucket.members.keys().next(), key.group());
        let group = self.groups.get_mut(&group_key).expect("every bucket is in a group");
        if group.remove(id) {
            if let Some(search) = waiting.due.remove(&(rank, id.clone())) {
                waiting.pass_on(group, (rank, id.clone()), search, |_| true);
                waiting.due.extend(head.map(|head| ((rank, head.clone()), search)));
            }
            group.extend(head.cloned());
        }
        if group.is_empty() {
            self.groups.remove(&group_key);
        }
        if bucket.members.is_empty() {
            self.buckets.remove(key);
            self.has_other_buckets = true;
        }
        if waiting.count == 0 {
            self.users.remove(&key.user);
        }
    }

    /// The users who have a bucket that may fit, each with the shared priority of their first.
    pub(crate) fn contenders(&self) -> impl Iterator<Item = (&User, i32)> {
        self.users.iter().filter_map(|(user, waiting)| Some((user, waiting.due.first_key_value()?.0.0.0.shared)))
    }

    /// The first application that may fit. Each user's first is ranked by `rank`, from the user and its shared priority,
    /// and then by age. The caller then removes it or blocks it.
    pub(crate) fn next<R: Ord>(&mut self, rank: impl Fn(&str, i32) -> R) -> Option<(AppId, Search)> {
        if std::mem::take(&mut self.wake_retries) {
            let may_be_retry = |key: &BucketKey| !matches!(key.kind, Kind::Commands { only: None, .. });
            for (key, bucket) in self.buckets.iter().filter(|(key, _)| may_be_retry(key)) {
                let waiting = self.users.get_mut(&key.user).expect("the user of a bucket is waiting");
                waiting.make_due((Reverse(key.priority), bucket.head().clone()), Search::Everywhere);
            }
        }
        if std::mem::take(&mut self.wake_all) {
            for (key, head) in self.groups.iter().filter_map(|(key, heads)| Some((key, heads.first()?))) {
                let due = &mut self.users.get_mut(&key.user).expect("the user of a bucket is waiting").due;
                due.entry((Reverse(key.priority), head.clone())).or_insert(Search::Grown);
            }
        }
        let firsts = self.users.iter().filter_map(|(user, waiting)| Some((user, waiting.due.first_key_value()?)));
        let first = firsts.min_by_key(|(user, ((Reverse(priority), id), _))| (rank(user, priority.shared), id));
        let next = first.map(|(_, ((_, id), search))| (id.clone(), *search));
        if next.is_none() {
            self.grown.clear();
        }
        next
    }

    /// `others_may_fit` says whether the user may have all that the bucket asks for but memory, and a worker has it. It is given
    /// the workers that have gained room if only those count, and is asked only if the answer matters.
    pub(crate) fn block(
        &mut self,
        head: &Application,
        others_may_fit: impl FnOnce(Option<&BTreeSet<WorkerId>>) -> bool,
    ) {
        let place = (Reverse(self.priority(head)), head.id.clone());
        let Some(search) = self.users.get_mut(&head.spec.user).map(|waiting| waiting.due.remove(&place)) else {
            return;
        };
        let search = search.unwrap_or(Search::Grown);
        if (search == Search::EverywhereForGroup || !self.grown.is_empty())
            && let Some(group) = self.groups.get(&self.key(head).group())
            && let Some(waiting) = self.users.get_mut(&head.spec.user)
        {
            waiting
                .pass_on(group, place, search, |next| others_may_fit((next == Search::Grown).then_some(&self.grown)));
        }
    }

    /// How many of its user's older applications wait for the very same thing, counted up to `limit`.
    pub(crate) fn ahead_of(&self, app: &Application, limit: usize) -> usize {
        let Some(Bucket { members, .. }) = self.buckets.get(&self.key(app)) else { return 0 };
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
    fn make_due(&mut self, place: Place, search: Search) {
        self.due.entry(place).and_modify(|due| *due = search.max(*due)).or_insert(search);
    }

    /// Makes the next bucket of the group due, after one that has had its turn with `search`.
    fn pass_on(
        &mut self,
        group: &BTreeSet<AppId>,
        (rank, from): Place,
        search: Search,
        may_fit: impl FnOnce(Search) -> bool,
    ) {
        let search = if search == Search::EverywhereForGroup { search } else { Search::Grown };
        if let Some(next) = group.range((Excluded(from), Unbounded)).next().map(|next| (rank, next.clone()))
            && self.due.get(&next).is_none_or(|due| *due < search)
            && may_fit(search)
        {
            self.due.insert(next, search);
        }
    }
}

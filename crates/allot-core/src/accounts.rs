//! What each user and each team holds and has held, as a part of the whole cluster, and the bounds on that.

mod past_use;
mod quotas;
mod report;
mod standing;
mod teams;
mod vector;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use self::past_use::PastUse;
use self::quotas::TeamAccounts;
pub(crate) use self::quotas::{Restriction, TeamAccount};
pub use self::report::{TeamReport, UserShare};
pub(crate) use self::standing::Standing;
pub use self::teams::{Amounts, ResourceKind, Team, TeamName, Teams};
use self::vector::WHOLE;
pub(crate) use self::vector::{Dimension, ResourceVector};
use crate::ids::{ResourceName, User};
use crate::policy::Sharing;
use crate::resources::{Amount, Inventory, Mib, Request};
use crate::{AppSpec, Timestamp};

/// The share of a user who has all of something, at weight 1.
pub(crate) const FULL_STANDING: u128 = 1 << 40;

/// The past use of all users is brought up to date this often. That of one is also when what they hold changes.
const DECAY_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
struct Account {
    held: ResourceVector,
    /// The part of that which is held by preemptible work.
    preemptible: ResourceVector,
    past_use: PastUse,
}

/// What there is on the workers that are not lost, and who holds it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Accounts {
    capacity: ResourceVector,
    /// The capacity that the quotas were last scaled for.
    fitted_to: ResourceVector,
    users: BTreeMap<User, Account>,
    pub(crate) teams: TeamAccounts,
    now: Timestamp,
    decayed_at: Timestamp,
    pub(crate) half_life: Duration,
    /// The users whose past use is to be stored.
    unstored: BTreeSet<User>,
    /// Of each resource, the memory sizes that its devices have been seen to have.
    sizes: BTreeMap<ResourceName, BTreeSet<Mib>>,
}

impl Accounts {
    pub(crate) fn new(half_life: Duration) -> Self {
        Self { half_life, ..Self::default() }
    }

    pub(crate) fn remove_capacity(&mut self, inventory: &Inventory) {
        self.capacity.subtract(&inventory.into());
    }

    pub(crate) fn add_capacity(&mut self, inventory: &Inventory) {
        self.capacity.add(&inventory.into());
    }

    /// To be called after capacity has been added or removed.
    pub(crate) fn fit_quotas(&mut self) {
        if self.capacity != self.fitted_to {
            self.teams.fit_to(&self.capacity);
            self.fitted_to = self.capacity.clone();
        }
    }

    /// Of users and teams together.
    pub(crate) fn count(&self) -> usize {
        self.users.len() + self.teams.iter().count()
    }

    pub(crate) fn note_cards(&mut self, inventory: &Inventory) {
        for (name, memory) in inventory.devices().filter_map(|(name, device)| Some((name, device.memory()?))) {
            self.sizes.entry(name.clone()).or_default().insert(memory);
        }
    }

    pub(crate) fn set_teams(&mut self, teams: &Teams) {
        self.teams = TeamAccounts::new(teams);
        self.teams.fit_to(&self.capacity);
        for (user, account) in &self.users {
            if let Some(team) = self.teams.of_mut(user) {
                team.held.add(&account.held);
                team.firm.add(&account.held);
                team.firm.subtract(&account.preemptible);
            }
        }
        self.sum_past_use();
    }

    /// Lets past use decay, and forgets the users of whom nothing is left.
    pub(crate) fn set_time(&mut self, now: Timestamp) {
        self.now = now;
        if self.decayed_at <= now && now.since(self.decayed_at) < DECAY_EVERY {
            return;
        }
        self.decayed_at = now;
        self.users.retain(|user, account| {
            account.past_use.advance(now, account.held.share_of(&self.capacity), self.half_life);
            let is_forgotten = account.held.0.is_empty() && account.past_use.is_negligible();
            self.unstored.extend(is_forgotten.then(|| user.clone()));
            !is_forgotten
        });
        self.sum_past_use();
    }

    fn sum_past_use(&mut self) {
        for team in self.teams.iter_mut() {
            team.past_use = 0;
        }
        for (user, account) in &self.users {
            if let Some(team) = self.teams.of_mut(user) {
                team.past_use += account.past_use.share();
            }
        }
    }

    pub(crate) fn past_use(&self, user: &str) -> Option<PastUse> {
        self.users.get(user).map(|account| account.past_use)
    }

    /// What the user holds by now is taken to have been held since then.
    pub(crate) fn restore_past_use(&mut self, user: User, past_use: PastUse) {
        self.users.entry(user).or_default().past_use = past_use;
    }

    /// The users whose past use has to be stored anew. In between, it follows from what they hold.
    pub(crate) fn take_unstored(&mut self) -> BTreeSet<User> {
        std::mem::take(&mut self.unstored)
    }

    pub(crate) fn charge(&mut self, spec: &AppSpec, amount: &ResourceVector) {
        self.book(spec, |sum| sum.add(amount));
    }

    pub(crate) fn refund(&mut self, spec: &AppSpec, amount: &ResourceVector) {
        self.book(spec, |sum| sum.subtract(amount));
    }

    fn book(&mut self, spec: &AppSpec, change: impl Fn(&mut ResourceVector)) {
        let account = self.users.entry(spec.user.clone()).or_default();
        if account.past_use.at != self.now {
            account.past_use.advance(self.now, account.held.share_of(&self.capacity), self.half_life);
        }
        self.unstored.insert(spec.user.clone());
        change(&mut account.held);
        if spec.is_preemptible {
            change(&mut account.preemptible);
        }
        if let Some(team) = self.teams.of_mut(&spec.user) {
            change(&mut team.held);
            if !spec.is_preemptible {
                change(&mut team.firm);
            }
        }
    }

    pub(crate) fn held(&self, user: &str) -> ResourceVector {
        self.users.get(user).map(|account| account.held.clone()).unwrap_or_default()
    }

    /// What the request comes to. Some memory counts as its part of the smallest card that has enough, so that whether
    /// it is under the cap does not depend on what is free.
    pub(crate) fn vector_of(&self, request: &Request) -> ResourceVector {
        let resources = request.amounts().map(|(name, amount)| match (amount, Dimension::Quantity(name.clone())) {
            (Amount::Whole(count), quantity) if self.capacity.0.contains_key(&quantity) => (quantity, count.into()),
            (Amount::Whole(count), _) => (Dimension::Devices(name.clone()), u128::from(count) * WHOLE),
            (Amount::Share(share), _) => (Dimension::Devices(name.clone()), share.units().into()),
            (Amount::Memory(_), _) => {
                let share = self.sizes.get(name).into_iter().flatten().find_map(|size| amount.share_of(Some(*size)));
                (Dimension::Devices(name.clone()), share.map_or(1, |share| share.units().into()))
            }
        });
        ResourceVector::new(request.cores, request.memory.0, resources)
    }

    /// The largest part that the vector is of any one thing in the cluster.
    pub(crate) fn dominant(&self, vector: &ResourceVector) -> u128 {
        vector.share_of(&self.capacity)
    }

    pub(crate) fn has_capacity_for(&self, amount: &ResourceVector) -> bool {
        amount.0.iter().all(|(dimension, amount)| *amount <= self.capacity.get(dimension))
    }

    /// What keeps the user from having this as well, for work that is preemptible or not.
    pub(crate) fn restriction(
        &self,
        sharing: &Sharing,
        user: &str,
        more: &ResourceVector,
        is_preemptible: bool,
    ) -> Option<Restriction> {
        let cap = self.exceeded_cap(sharing, user, more).map(Restriction::UserCap);
        cap.or_else(|| self.teams.restriction(user, more, is_preemptible))
    }

    /// The cap on each user's devices, if this would take the user above it.
    pub(crate) fn exceeded_cap(&self, sharing: &Sharing, user: &str, more: &ResourceVector) -> Option<u32> {
        let held = || self.users.get(user).map_or(0, |account| account.held.device_units());
        sharing.max_devices.filter(|_| !is_within_cap(sharing, held(), more))
    }

    /// What would keep the user from having this even if nobody held anything, and the most that they could have.
    ///
    /// While workers are lost, a quota counts as it was set, since it may be scaled down only for lack of them.
    pub(crate) fn lasting_team_restriction(
        &self,
        user: &str,
        wanted: &ResourceVector,
        is_preemptible: bool,
        are_workers_lost: bool,
    ) -> Option<(Restriction, u128)> {
        let team = self.teams.of(user)?;
        if let Some((dimension, limit)) = team.limit.iter().find(|(dimension, limit)| wanted.get(dimension) > **limit) {
            return Some((Restriction::TeamLimit(dimension.clone()), *limit));
        }
        let quota =
            if are_workers_lost { quotas::bounds(&team.team.quota, &self.capacity) } else { team.quota.clone() };
        let mut open = self.teams.open_capacity().iter().filter(|_| !is_preemptible);
        open.find_map(|(dimension, open)| {
            let most = open + quota.get(dimension).unwrap_or(&0);
            (wanted.get(dimension) > most).then(|| (Restriction::Quota(dimension.clone()), most))
        })
    }

    /// Whether the cap lets a user have this who holds nothing else.
    pub(crate) fn could_ever_allow(sharing: &Sharing, wanted: &ResourceVector) -> bool {
        is_within_cap(sharing, 0, wanted)
    }
}

/// Whether someone who holds this many device units may have more.
fn is_within_cap(sharing: &Sharing, held_units: u128, more: &ResourceVector) -> bool {
    let more = more.device_units();
    more == 0 || sharing.max_devices.is_none_or(|cap| held_units.saturating_add(more) <= u128::from(cap) * WHOLE)
}

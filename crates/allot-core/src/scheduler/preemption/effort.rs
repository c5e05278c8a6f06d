//! How much one review tries, and where the next goes on if that was not all.
//!
//! A search that finds no room is the dear kind, and a queue can hold any number of them. So a review gives each user only
//! a few, and none once it has used up its budget. Further reviews then follow until everything has been tried.

use std::collections::{BTreeMap, BTreeSet};

use crate::User;

/// A review tries this many of a user's first buckets that find no room, and as many of the later ones.
const MOST_FAILURES: usize = 8;
/// In looks at a bucket or a victim.
const BUDGET: usize = 100_000;

/// What a review has left to the next.
#[derive(Debug, Clone, Default)]
pub(crate) struct Backlog {
    /// For a user with buckets left, how many after the first ones have been tried.
    tried: BTreeMap<User, usize>,
    /// The users who have failed in their turn while others have yet to get one.
    served: BTreeSet<User>,
    is_anyone_left_out: bool,
}

impl Backlog {
    pub(crate) fn is_empty(&self) -> bool {
        self.tried.is_empty() && !self.is_anyone_left_out
    }

    pub(super) fn has_served(&self, user: &User) -> bool {
        self.served.contains(user)
    }
}

pub(super) struct Effort<'a> {
    before: &'a Backlog,
    /// What preparing the review has cost, which does not count against the budget.
    first_looks: usize,
    /// How many of each user's buckets have found no room, or have been passed over because they did before.
    fruitless: BTreeMap<User, usize>,
    after: Backlog,
}

impl<'a> Effort<'a> {
    pub(super) fn new(before: &'a Backlog, first_looks: usize) -> Self {
        let after = Backlog { served: before.served.clone(), ..Backlog::default() };
        Self { before, first_looks, fruitless: BTreeMap::new(), after }
    }

    /// Whether the user's next bucket is tried, when the review has cost `looks` so far.
    pub(super) fn admits(&mut self, user: &User, looks: usize) -> bool {
        let tried = self.before.tried.get(user).copied().unwrap_or(0);
        let has_begun = self.fruitless.contains_key(user);
        if looks - self.first_looks > BUDGET && !has_begun {
            self.after.is_anyone_left_out |= !self.before.has_served(user);
            self.after.tried.extend((tried > 0).then(|| (user.clone(), tried)));
            return false;
        }

        match self.fruitless.get(user).and_then(|count| count.checked_sub(MOST_FAILURES)) {
            Some(later) if later < tried => self.note_failure(user),
            Some(later) if later >= tried + MOST_FAILURES => _ = self.after.tried.insert(user.clone(), later),
            _ => return true,
        }
        false
    }

    pub(super) fn note_failure(&mut self, user: &User) {
        *self.fruitless.entry(user.clone()).or_default() += 1;
        self.after.served.insert(user.clone());
    }

    pub(super) fn into_backlog(mut self) -> Backlog {
        if !self.after.is_anyone_left_out {
            self.after.served.clear();
        }
        self.after
    }
}

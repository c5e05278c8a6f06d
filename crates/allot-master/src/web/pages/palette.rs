//! The colours of owners. Each keeps theirs from page to page, and a newcomer gets one that is rare where they appear.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

/// As many as the style sheet has.
const COLOURS: usize = 8;
/// Beyond this many, all are given out anew.
const OWNERS_KEPT: usize = 4096;

#[derive(Default)]
pub(crate) struct Colours(Mutex<BTreeMap<String, usize>>);

/// Those on one page.
pub(super) struct Palette(BTreeMap<String, usize>);

impl Colours {
    pub(super) fn palette(&self, owners: BTreeSet<&str>) -> Palette {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() > OWNERS_KEPT {
            all.clear();
        }
        // How often each colour is on this page, and on any.
        let mut uses = [(0, 0); COLOURS];
        for (owner, colour) in all.iter() {
            uses[*colour] = (uses[*colour].0 + usize::from(owners.contains(owner.as_str())), uses[*colour].1 + 1);
        }
        let mut rarest = || {
            let colour = (0..COLOURS).min_by_key(|colour| uses[*colour]).unwrap_or(0);
            uses[colour] = (uses[colour].0 + 1, uses[colour].1 + 1);
            colour
        };
        let colour = |owner: &str| (owner.into(), *all.entry(owner.into()).or_insert_with(&mut rarest));
        Palette(owners.into_iter().map(colour).collect())
    }
}

impl Palette {
    pub(super) fn class(&self, owner: &str) -> String {
        format!("owner{}", self.0.get(owner).unwrap_or(&0))
    }
}

//! The ended applications that the engine still has, on their way to the archive. None of this is stored.
//!
//! Each waits until it is complete, then until the archive has it on disk, and then until it may leave the store.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allot_core::{AppState, Application};

/// Beyond this many, those that are archived leave ahead of their time.
const MOST_LEAVING: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Incomplete,
    Unarchived,
    Archived,
}

/// How much an archive has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ArchiveTotals {
    pub(crate) applications: BTreeMap<AppState, u64>,
    pub(crate) bytes: u64,
}

#[derive(Default)]
pub(crate) struct Ended {
    stages: BTreeMap<u64, Stage>,
    unarchived: BTreeSet<u64>,
    /// When each that is archived may leave.
    leaving: BTreeSet<(Duration, u64, AppState)>,
    /// How many those are.
    leaving_by_state: BTreeMap<AppState, u64>,
    /// As last heard.
    pub(crate) archive: ArchiveTotals,
}

impl Ended {
    pub(crate) fn numbers(&self) -> impl Iterator<Item = u64> {
        self.stages.keys().copied()
    }

    pub(crate) fn unarchived(&self) -> impl Iterator<Item = u64> {
        self.unarchived.iter().copied()
    }

    pub(crate) fn note_change(&mut self, app: &Application) {
        if !app.state.has_ended() {
            return;
        }
        let stage = self.stages.entry(app.id.number()).or_insert(Stage::Incomplete);
        if *stage == Stage::Incomplete && app.is_complete() {
            *stage = Stage::Unarchived;
            self.unarchived.insert(app.id.number());
        }
    }

    pub(crate) fn note_archived(&mut self, app: &Application, leaves_at: Duration) {
        let number = app.id.number();
        if self.unarchived.remove(&number) {
            self.stages.insert(number, Stage::Archived);
            self.leaving.insert((leaves_at, number, app.state));
            *self.leaving_by_state.entry(app.state).or_default() += 1;
        }
    }

    pub(crate) fn next_departure(&self) -> Option<Duration> {
        let (time, ..) = self.leaving.first()?;
        Some(if self.leaving.len() > MOST_LEAVING { Duration::ZERO } else { *time })
    }

    /// The next whose time has come. One that is `needed` for now is put off until `later`.
    pub(crate) fn take_leaving(
        &mut self,
        now: Duration,
        later: Duration,
        is_needed: impl Fn(u64) -> bool,
    ) -> Option<u64> {
        while self.next_departure()? <= now {
            let (time, number, state) = self.leaving.pop_first()?;
            if time <= now && is_needed(number) {
                self.leaving.insert((later, number, state));
                continue;
            }
            self.stages.remove(&number);
            *self.leaving_by_state.entry(state).or_default() -= 1;
            return Some(number);
        }
        None
    }

    /// How many the archive has in this state that the engine does not have too.
    pub(crate) fn only_in_archive(&self, state: AppState) -> u64 {
        let count = |counts: &BTreeMap<_, u64>| counts.get(&state).copied().unwrap_or(0);
        count(&self.archive.applications).saturating_sub(count(&self.leaving_by_state))
    }
}

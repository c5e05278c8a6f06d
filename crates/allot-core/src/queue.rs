//! The applications that want an executor, and what has changed since they were last tried.
//!
//! Commands with equal requests form a line: if its head does not fit, nobody behind it does. A line that did not fit
//! is *blocked*, and only a worker that has gained room since can change that. So a pass over a long queue in a full
//! cluster costs nothing, and one freed device costs one check for each distinct request.

use std::collections::{BTreeMap, BTreeSet};

use crate::{AppId, Application, Demand, Request, WorkerId};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Line {
    Commands(Request),
    /// An application that takes many executors.
    Own(AppId),
}

impl Line {
    fn of(app: &Application) -> Self {
        match &app.demand {
            Demand::Command(request) => Self::Commands(request.clone()),
            Demand::Driven(_) | Demand::Staged(_) => Self::Own(app.id.clone()),
        }
    }
}

/// Which workers are worth trying for the head of a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    Everywhere,
    /// It fitted nowhere before, so only those that have gained room.
    Grown,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    lines: BTreeMap<Line, BTreeSet<AppId>>,
    len: usize,
    /// The heads of the lines that are not blocked, oldest first.
    due: BTreeMap<AppId, Search>,
    /// Workers that have gained room since every line was last blocked.
    grown: BTreeSet<WorkerId>,
    /// Whether the blocked lines have yet to be made due for the latest gain.
    wake_all: bool,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.len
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

    pub(crate) fn insert(&mut self, app: &Application) {
        let line = self.lines.entry(Line::of(app)).or_default();
        let head = line.first().cloned();
        self.len += usize::from(line.insert(app.id.clone()));
        match head {
            None => drop(self.due.insert(app.id.clone(), Search::Everywhere)),
            Some(head) if app.id < head => Self::pass_turn(&mut self.due, &head, Some(&app.id)),
            Some(_) => {}
        }
    }

    /// Makes a queued job due again, because what it wants may have changed.
    pub(crate) fn wake(&mut self, app: &Application) {
        if self.lines.contains_key(&Line::of(app)) {
            self.due.insert(app.id.clone(), Search::Everywhere);
        }
    }

    pub(crate) fn remove(&mut self, app: &Application) {
        let key = Line::of(app);
        let Some(line) = self.lines.get_mut(&key) else { return };
        self.len -= usize::from(line.remove(&app.id));
        Self::pass_turn(&mut self.due, &app.id, line.first());
        if line.is_empty() {
            self.lines.remove(&key);
        }
    }

    fn pass_turn(due: &mut BTreeMap<AppId, Search>, from: &AppId, to: Option<&AppId>) {
        if let (Some(search), Some(to)) = (due.remove(from), to) {
            due.insert(to.clone(), search);
        }
    }

    /// The oldest application that may fit. The caller then removes it or blocks it.
    pub(crate) fn next(&mut self) -> Option<(AppId, Search)> {
        if std::mem::take(&mut self.wake_all) {
            for head in self.lines.values().filter_map(BTreeSet::first) {
                self.due.entry(head.clone()).or_insert(Search::Grown);
            }
        }
        let next = self.due.first_key_value().map(|(app, search)| (app.clone(), *search));
        if next.is_none() {
            self.grown.clear();
        }
        next
    }

    pub(crate) fn block(&mut self, head: &AppId) {
        self.due.remove(head);
    }

    /// How many older applications wait for the very same thing, counted up to `limit`.
    pub(crate) fn ahead_of(&self, app: &Application, limit: usize) -> usize {
        self.lines.get(&Line::of(app)).map_or(0, |line| line.range::<AppId, _>(..&app.id).take(limit).count())
    }
}

//! Questions about applications, which are answered by the engine and the archive together.
//!
//! An application is archived before it leaves the engine, so a reader that asks in that order misses none.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use allot_core::{AppId, AppState};
use allot_proto::{USUALLY_LISTED, v1};

use super::walk::{for_a_slice, in_slices};
use super::{Engine, Handle};
use crate::archive::{Archive, ArchiveError, ENDED_STATES, Listed, Selection};
use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::State;
use crate::state::entry::{Archived, Entry, is_id, is_named};
use crate::store::StoreHealth;
use crate::views;

/// The most ended applications that a list can have.
pub(crate) const MOST_LISTED: usize = 100_000;
/// How many applications the engine is asked for at a time.
const READ_AT_ONCE: usize = 1024;

/// The engine's answer, or the question back.
enum Asked<T, Read> {
    Answered(T),
    NotThere(Read),
}

pub(super) fn find_archived(archive: &Archive, id: &str) -> Result<Archived, Rejection> {
    let id = &*allot_spark::driver_id::application_id(id);
    let found = id.parse::<AppId>().ok().map(|id| archive.application(id.number())).transpose()?.flatten();
    found.filter(|found| is_named(&found.app.id, id)).ok_or_else(|| Rejection::NoSuchApplication(id.into()))
}

/// Reads for a slice of time those that have no result yet. Returns how many have been seen to.
fn read_archived<T>(
    archive: &Archive,
    numbers: &[u64],
    results: &mut BTreeMap<usize, Option<T>>,
    read: impl Fn(Entry<'_>) -> Option<T>,
) -> Result<usize, ArchiveError> {
    let mut failure = None;
    let next = for_a_slice(0..numbers.len(), |index| {
        results.entry(index).or_insert_with(|| match archive.application(numbers[index]) {
            Ok(found) => read(Entry::Archived(&found?)),
            // One damaged record must not spoil every list.
            Err(error @ ArchiveError::Damaged(_)) => {
                tracing::warn!("application {} is left out of a list: {error}", numbers[index]);
                None
            }
            Err(error) => failure.replace(error).and(None),
        });
    });
    failure.map_or(Ok(next.unwrap_or(numbers.len())), Err)
}

impl Handle {
    /// An id stays as it is. A name becomes the number of the caller's latest application of that name.
    pub(crate) async fn resolve(&self, caller: &Caller, text: String) -> Result<String, Rejection> {
        if is_id(&text) {
            return Ok(text);
        }
        let wanted =
            Selection { user: Some(caller.token.user.clone()), name: Some(text.clone()), ..Selection::default() };
        let slice = |(wanted, found): &mut (Selection, Option<u64>), state: &State, end: Option<u64>| {
            let mut has_found = false;
            let apps = state
                .cluster
                .applications_before(end.unwrap_or(u64::MAX))
                .map(|app| (app, wanted.matches(Entry::Live(state, app))));
            let until_found = apps.take_while(|(_, matches)| !std::mem::replace(&mut has_found, *matches));
            let next = for_a_slice(until_found, |(app, matches)| *found = matches.then(|| app.id.number()));
            next.filter(|_| found.is_none()).map(|(app, _)| Some(app.id.number() + 1))
        };
        let (_, live) = in_slices(self, (wanted, None), slice).await?;
        let (user, name) = (caller.token.user.clone(), text.clone());
        let archived = self.archive()?.run(move |archive| archive.latest_named(&user, &name)).await?;
        live.max(archived).map(|number| number.to_string()).ok_or(Rejection::NoSuchApplication(text))
    }

    /// What `read` makes of the application with this id, or with this number.
    pub(crate) async fn look_up<T: Send + 'static>(
        &self,
        id: &str,
        read: impl FnOnce(Entry<'_>) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        self.check_retained(id).await?;
        self.look_up_for_follower(id, read).await
    }

    /// The same for a client that has been waiting for it, from which `spark.deploy.retainedApplications` hides nothing.
    pub(crate) async fn look_up_for_follower<T: Send + 'static>(
        &self,
        id: &str,
        read: impl FnOnce(Entry<'_>) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        let wanted = id.to_owned();
        let ask = move |state: &State| match state.find(&wanted) {
            Ok(app) => read(Entry::Live(state, app)).map(Asked::Answered),
            Err(_) => Ok(Asked::NotThere(read)),
        };
        match self.query(ask).await? {
            Asked::Answered(answer) => Ok(answer),
            Asked::NotThere(read) => {
                let id = id.to_owned();
                self.archive()?.run(move |archive| read(Entry::Archived(&find_archived(archive, &id)?))).await
            }
        }
    }

    /// Fails if the application is not among as many of the latest as the site retains.
    pub(super) async fn check_retained(&self, id: &str) -> Result<(), Rejection> {
        if self.retained()?.is_none() {
            return Ok(());
        }
        let ended =
            self.look_up_for_follower(id, |it| Ok(it.app().state.has_ended().then(|| Listed::of(it.app())))).await?;
        match ended {
            Some(app) if self.oldest_retained().await?.is_some_and(|oldest| app < oldest) => {
                Err(Rejection::NoSuchApplication(id.into()))
            }
            _ => Ok(()),
        }
    }

    /// A larger number is left to the pruning of the archive, which keeps a day's applications beyond it.
    fn retained(&self) -> Result<Option<usize>, Rejection> {
        Ok(self.archive()?.settings().retained.filter(|retained| *retained <= MOST_LISTED))
    }

    pub(super) async fn oldest_retained(&self) -> Result<Option<Listed>, Rejection> {
        let Some(retained) = self.retained()? else { return Ok(None) };
        Ok(self.latest_ended(Selection::default(), retained).await?.get(retained - 1).copied())
    }

    pub(super) async fn latest_ended(&self, selection: Selection, limit: usize) -> Result<Vec<Listed>, Rejection> {
        let select = move |state: &State| {
            let apps = state.ended.numbers().filter_map(|number| state.cluster.application(number));
            let found: Vec<_> = apps.filter(|app| selection.matches(Entry::Live(state, app))).map(Listed::of).collect();
            Ok((found, selection))
        };
        let (mut found, selection) = self.query(select).await?;
        let add_archived = move |archive: &Archive| {
            found.extend(archive.select(&selection, limit)?);
            Listed::keep_latest(&mut found, limit);
            Ok(found)
        };
        self.archive()?.run(add_archived).await
    }

    /// The ended applications that match and ended last, the latest first.
    pub(crate) async fn select_ended(
        &self,
        selection: Selection,
        limit: Option<usize>,
    ) -> Result<Vec<Listed>, Rejection> {
        if !ENDED_STATES.into_iter().any(|state| selection.has_state(state)) {
            return Ok(Vec::new());
        }
        let limit = limit.or(self.archive()?.settings().retained).unwrap_or(USUALLY_LISTED).min(MOST_LISTED);
        let (mut found, oldest) = (self.latest_ended(selection, limit).await?, self.oldest_retained().await?);
        found.retain(|app| oldest.is_none_or(|oldest| *app >= oldest));
        Ok(found)
    }

    /// The numbers from `first` on of the applications that match and have not ended: `most` of them, or a few more.
    pub(super) async fn select_unended(
        &self,
        selection: Selection,
        first: u64,
        most: usize,
    ) -> Result<Vec<u64>, Rejection> {
        if ![AppState::Waiting, AppState::Running].into_iter().any(|state| selection.has_state(state)) {
            return Ok(Vec::new());
        }
        let slice = move |(selection, found): &mut (Selection, Vec<u64>), state: &State, next: u64| {
            let next = for_a_slice(state.cluster.applications(next.max(first)), |app| {
                if !app.state.has_ended() && selection.matches(Entry::Live(state, app)) {
                    found.push(app.id.number());
                }
            });
            next.filter(|_| found.len() < most).map(|app| app.id.number())
        };
        Ok(in_slices(self, (selection, Vec::new()), slice).await?.1)
    }

    /// The lowest `most` numbers from `first` on of those that match, with as many ended ones as `ended_limit` allows.
    pub(crate) async fn select(
        &self,
        selection: Selection,
        ended_limit: Option<usize>,
        first: u64,
        most: usize,
    ) -> Result<Vec<u64>, Rejection> {
        let mut numbers = self.select_unended(selection.clone(), first, most).await?;
        let ended = self.select_ended(selection, ended_limit).await?;
        numbers.extend(ended.iter().map(|app| app.number).filter(|number| *number >= first));
        numbers.sort_unstable();
        numbers.dedup();
        numbers.truncate(most);
        Ok(numbers)
    }

    /// Passes `take` what `read` makes of each of these that is still there, in this order and until it has had enough.
    pub(crate) async fn read_each<T: Send + 'static>(
        &self,
        mut numbers: &[u64],
        read: impl Fn(Entry<'_>) -> Option<T> + Clone + Send + 'static,
        mut take: impl FnMut(u64, T) -> ControlFlow<()>,
    ) -> Result<(), Rejection> {
        while !numbers.is_empty() {
            let (mut asked, read_live) = (numbers[..numbers.len().min(READ_AT_ONCE)].to_vec(), read.clone());
            let ask = move |state: &State| {
                let mut results = BTreeMap::new();
                let next = for_a_slice(0..asked.len(), |index| {
                    let app = state.cluster.application(asked[index]);
                    results.extend(app.map(|app| (index, read_live(Entry::Live(state, app)))));
                });
                asked.truncate(next.unwrap_or(usize::MAX));
                Ok((asked, results))
            };
            let (asked, mut results) = self.query(ask).await?;
            let mut count = asked.len();
            if results.len() < count {
                let read = read.clone();
                let fill =
                    move |archive: &Archive| read_archived(archive, &asked, &mut results, read).map(|it| (it, results));
                (count, results) = self.archive()?.run(fill).await?;
            }
            for (index, result) in results.into_iter().take(count) {
                if result.is_some_and(|result| take(numbers[index], result).is_break()) {
                    return Ok(());
                }
            }
            numbers = &numbers[count..];
        }
        Ok(())
    }

    /// What `read` makes of each of these that is still there.
    pub(crate) async fn read_all<T: Send + 'static>(
        &self,
        numbers: &[u64],
        read: impl Fn(Entry<'_>) -> Option<T> + Clone + Send + 'static,
    ) -> Result<Vec<T>, Rejection> {
        let mut all = Vec::new();
        let take = |_, item| {
            all.push(item);
            ControlFlow::Continue(())
        };
        self.read_each(numbers, read, take).await?;
        Ok(all)
    }

    pub(crate) async fn store_health(&self) -> Result<StoreHealth, Rejection> {
        self.between_commits(|engine| Ok(engine.store.health())).await
    }

    pub(crate) async fn status(&self) -> Result<v1::GetStatusResponse, Rejection> {
        let read = |engine: &mut Engine| Ok((views::status(&engine.state), engine.store.health()));
        let (mut status, health) = self.between_commits(read).await?;
        status.warnings.extend(health.warnings());
        if self.retained()?.is_some() {
            let retained = self.select_ended(Selection::default(), None).await?;
            for state in ENDED_STATES {
                let count = retained.iter().filter(|app| app.state == state).count();
                status.applications.insert(v1::ApplicationState::from(state).word(), count as u64);
            }
        }
        Ok(status)
    }
}

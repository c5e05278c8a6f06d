//! Finding applications among all that the engine and the archive have, with a count of them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use allot_core::{AppId, AppState};

use super::{Handle, walk};
use crate::archive::{Archive, Listed, Selection};
use crate::rejection::Rejection;
use crate::state::State;
use crate::state::entry::{Entry, is_id};
use crate::text_search::{Match, TextSearch};

#[derive(Default)]
pub(crate) struct Found {
    /// The first of them. Those that match whole words come first. Among equals, those that have not ended come first,
    /// the newest in front, and then the others, those that ended last in front.
    pub(crate) numbers: Vec<u64>,
    pub(crate) count: usize,
    /// How many of them match only in part.
    pub(crate) count_in_part: usize,
}

/// Lower is earlier. The time is that of its end, or `u64::MAX`.
type Place = (Match, Reverse<u64>, Reverse<u64>);

struct Searching {
    selection: Selection,
    search: TextSearch,
    /// The application that each word is the id or the number of.
    named: Vec<Option<u64>>,
    oldest_retained: Option<Listed>,
    /// The ended ones that the engine has, which the archive may have too.
    ended_in_engine: BTreeSet<u64>,
    places: Vec<Place>,
}

impl Searching {
    fn consider(&mut self, app: (u64, &str, &str), ended: Option<Listed>) {
        let is_retained = ended.zip(self.oldest_retained).is_none_or(|(ended, oldest)| ended >= oldest);
        if let Some(kind) = self.search.rank_application(&self.named, app).filter(|_| is_retained) {
            self.places.push((kind, Reverse(ended.map_or(u64::MAX, |it| it.ended.0)), Reverse(app.0)));
        }
    }

    fn consider_live(&mut self, state: &State, app: &allot_core::Application) {
        let (number, ended) = (app.id.number(), app.state.has_ended().then(|| Listed::of(app)));
        self.ended_in_engine.extend(ended.map(|_| number));
        if self.selection.matches(Entry::Live(state, app)) {
            self.consider((number, &app.spec.user, &state.submission(app).display_name()), ended);
        }
    }
}

impl Handle {
    async fn find_by_text(&self, selection: Selection, search: TextSearch, most: usize) -> Result<Found, Rejection> {
        let searching = Searching {
            named: search
                .words()
                .iter()
                .map(|word| word.parse().ok().filter(|_| is_id(word)).map(|id: AppId| id.number()))
                .collect(),
            oldest_retained: self.oldest_retained().await?,
            ended_in_engine: BTreeSet::new(),
            places: Vec::new(),
            selection,
            search,
        };
        let mut searching = walk::applications(self, searching, Searching::consider_live).await?;
        let add_archived = move |archive: &Archive| {
            let mut seen = std::mem::take(&mut searching.ended_in_engine);
            seen.extend(searching.places.iter().map(|(.., Reverse(number))| *number));
            archive.visit_selected(&searching.selection.clone(), |listed, user, name| {
                if !seen.contains(&listed.number) {
                    searching.consider((listed.number, user, name), Some(listed));
                }
            })?;
            let mut places = searching.places;
            let (count, count_in_part) = (places.len(), places.iter().filter(|place| place.0 == Match::InPart).count());
            if most < count {
                places.select_nth_unstable(most);
                places.truncate(most);
            }
            places.sort_unstable();
            Ok(Found {
                numbers: places.into_iter().map(|(.., Reverse(number))| number).collect(),
                count,
                count_in_part,
            })
        };
        self.archive()?.run(add_archived).await
    }

    async fn count_ended(&self, selection: Selection) -> Result<usize, Rejection> {
        let read = move |state: &State| {
            let apps = state.ended.numbers().filter_map(|number| state.cluster.application(number));
            let found = apps.filter(|app| selection.matches(Entry::Live(state, app)));
            Ok((found.map(|app| app.id.number()).collect::<Vec<_>>(), selection))
        };
        let (in_engine, selection) = self.query(read).await?;
        let count = move |archive: &Archive| {
            let mut count = archive.count_selected(&selection)? as usize;
            for number in in_engine {
                count += usize::from(!archive.has(number)?);
            }
            Ok(count)
        };
        self.archive()?.run(count).await
    }

    /// Lists at least the first `most`. The selection has no name.
    pub(crate) async fn find(&self, selection: Selection, search: TextSearch, most: usize) -> Result<Found, Rejection> {
        if !search.is_empty() {
            return self.find_by_text(selection, search, most).await;
        }
        let mut numbers = self.select_unended(selection.clone(), 0, usize::MAX).await?;
        let unended = numbers.len();
        let (ended, ended_count) = match self.oldest_retained().await? {
            _ if selection.states.iter().any(|states| !states.iter().copied().any(AppState::has_ended)) => {
                (Vec::new(), 0)
            }
            Some(_) => self.select_ended(selection, None).await.map(|all| (all.clone(), all.len()))?,
            None => {
                let count = self.count_ended(selection.clone()).await?;
                (self.latest_ended(selection, most.saturating_sub(unended).min(count)).await?, count)
            }
        };
        // One may have ended between the two questions.
        let ended: Vec<_> =
            ended.iter().map(|app| app.number).filter(|it| numbers.binary_search(it).is_err()).collect();
        numbers.reverse();
        numbers.extend(ended);
        Ok(Found { numbers, count: unended + ended_count, count_in_part: 0 })
    }
}

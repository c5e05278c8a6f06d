//! Finding applications by user, state, name and time.

use allot_core::{AppState, Application, Timestamp};
use allot_proto::{USUALLY_LISTED, v1};
use rusqlite::named_params;

use super::read::count;
use super::{Archive, ArchiveError, ENDED_STATES, signed, state_code};
use crate::state::entry::Entry;

#[derive(Debug, Clone, Default)]
pub(crate) struct Selection {
    pub(crate) user: Option<String>,
    pub(crate) name: Option<String>,
    /// None for all.
    pub(crate) states: Option<Vec<AppState>>,
    /// Leaves out those that ended earlier.
    pub(crate) since: Timestamp,
    /// Leaves out those that were submitted then or later.
    pub(crate) until: Option<Timestamp>,
}

/// An ended application. They are ordered by their end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Listed {
    pub(crate) ended: Timestamp,
    pub(crate) number: u64,
    pub(crate) state: AppState,
}

impl Listed {
    pub(crate) fn of(app: &Application) -> Self {
        Self { ended: app.ended_at.unwrap_or(app.submitted_at), number: app.id.number(), state: app.state }
    }

    /// Keeps this many that ended last, each once and the latest first.
    pub(crate) fn keep_latest(list: &mut Vec<Self>, limit: usize) {
        list.sort_by(|a, b| b.cmp(a));
        list.dedup();
        list.truncate(limit);
    }
}

/// Without the ids and names that it may have.
impl From<&v1::Selection> for Selection {
    fn from(wire: &v1::Selection) -> Self {
        let all = [AppState::Waiting, AppState::Running].into_iter().chain(ENDED_STATES);
        let wanted = all.filter(|state| wire.states.contains(&state_code(*state)));
        Self {
            user: wire.user.clone(),
            name: wire.name.clone(),
            states: (!wire.states.is_empty()).then(|| wanted.collect()),
            since: Timestamp(wire.since_unix_ms),
            until: None,
        }
    }
}

impl Selection {
    pub(crate) fn has_state(&self, state: AppState) -> bool {
        self.states.as_ref().is_none_or(|states| states.contains(&state))
    }

    pub(crate) fn matches(&self, entry: Entry<'_>) -> bool {
        let app = entry.app();
        self.has_state(app.state)
            && self.user.as_ref().is_none_or(|user| **user == *app.spec.user)
            && app.ended_at.is_none_or(|end| end >= self.since)
            && self.until.is_none_or(|until| app.submitted_at < until)
            && self.name.as_ref().is_none_or(|name| *name == entry.submission().display_name())
    }
}

impl Archive {
    /// Up to `limit` that match and ended last, the latest first.
    pub(crate) fn select(&self, selection: &Selection, limit: usize) -> Result<Vec<Listed>, ArchiveError> {
        let (index, condition) = match (&selection.name, &selection.user) {
            (Some(_), _) => ("by_name", "name = :name AND (:user IS NULL OR user = :user)"),
            (None, Some(_)) => ("by_user", ":name IS NULL AND user = :user"),
            (None, None) => ("by_state", ":name IS NULL AND :user IS NULL"),
        };
        let reader = if limit > USUALLY_LISTED { &self.searches } else { &self.reader }.lock();
        let mut query = reader.prepare_cached(&format!(
            "SELECT ended, number FROM applications INDEXED BY {index}
             WHERE {condition} AND state = :state AND ended BETWEEN :since AND :last_end AND submitted < :until
             ORDER BY ended DESC, number DESC LIMIT :limit"
        ))?;
        let until = selection.until.map_or(u64::MAX, |until| until.0);
        // So that a selection of long ago does not go through all that has ended since.
        let last_end = until.saturating_add(count(&reader, "SELECT longest FROM summary")?);
        let mut found = Vec::new();
        for state in ENDED_STATES.into_iter().filter(|state| selection.has_state(*state)) {
            let values = named_params! {
                ":name": selection.name,
                ":user": selection.user,
                ":state": state_code(state),
                ":since": signed(selection.since.0),
                ":last_end": signed(last_end),
                ":until": signed(until),
                ":limit": signed(limit as u64),
            };
            let mut rows = query.query(values)?;
            while let Some(row) = rows.next()? {
                let (ended, number): (i64, i64) = (row.get(0)?, row.get(1)?);
                found.push(Listed { ended: Timestamp(ended.unsigned_abs()), number: number.unsigned_abs(), state });
            }
        }
        Listed::keep_latest(&mut found, limit);
        Ok(found)
    }
}

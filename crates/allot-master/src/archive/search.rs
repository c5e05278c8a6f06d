//! Counting and searching all the applications of a selection. Each query reads one index, and no record.

use allot_core::Timestamp;
use rusqlite::named_params;

use super::{Archive, ArchiveError, ENDED_STATES, Listed, Selection, signed, state_code};

impl Archive {
    /// How many match, whatever their names.
    pub(crate) fn count_selected(&self, selection: &Selection) -> Result<u64, ArchiveError> {
        let states = ENDED_STATES.into_iter().filter(|state| selection.has_state(*state));
        let (index, condition) = match (&selection.user, selection.since.0, selection.until) {
            (None, 0, None) => {
                let totals = self.totals()?;
                return Ok(states.map(|state| totals.applications[&state]).sum());
            }
            (None, ..) => ("by_state", ":user IS NULL"),
            (Some(_), ..) => ("by_user", "user = :user"),
        };
        let (searches, mut count) = (self.searches.lock(), 0);
        let mut query = searches.prepare_cached(&format!(
            "SELECT count(*) FROM applications INDEXED BY {index}
             WHERE {condition} AND state = :state AND ended >= :since AND submitted < :until"
        ))?;
        for state in states {
            let values = named_params! {
                ":user": selection.user,
                ":state": state_code(state),
                ":since": signed(selection.since.0),
                ":until": signed(selection.until.map_or(u64::MAX, |until| until.0)),
            };
            count += query.query_row(values, |row| row.get::<_, i64>(0))?.unsigned_abs();
        }
        Ok(count)
    }

    /// Passes each that matches, whatever its name, to `visit`, with its user and its name.
    pub(crate) fn visit_selected(
        &self,
        selection: &Selection,
        mut visit: impl FnMut(Listed, &str, &str),
    ) -> Result<(), ArchiveError> {
        let searches = self.searches.lock();
        let mut query = searches.prepare_cached(
            "SELECT state, ended, number, user, name FROM applications INDEXED BY by_name
             WHERE (:user IS NULL OR user = :user) AND ended >= :since AND submitted < :until",
        )?;
        let mut rows = query.query(named_params! {
            ":user": selection.user,
            ":since": signed(selection.since.0),
            ":until": signed(selection.until.map_or(u64::MAX, |until| until.0)),
        })?;
        while let Some(row) = rows.next()? {
            let (code, ended, number): (i32, i64, i64) = (row.get(0)?, row.get(1)?, row.get(2)?);
            let state = ENDED_STATES.into_iter().find(|state| state_code(*state) == code);
            if let Some(state) = state.filter(|state| selection.has_state(*state)) {
                let text = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_str()?);
                let listed = Listed { ended: Timestamp(ended.unsigned_abs()), number: number.unsigned_abs(), state };
                visit(listed, text(3)?, text(4)?);
            }
        }
        Ok(())
    }
}

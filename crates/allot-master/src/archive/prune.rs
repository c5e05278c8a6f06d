//! Keeps the archive within its limits on age, size and number.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use allot_config::HistorySettings;
use allot_core::Timestamp;
use rusqlite::{Connection, OptionalExtension};

use super::read::{count, used_bytes};
use super::{Archive, ArchiveError, ENDED_STATES, signed, state_code};
use crate::clock;
use crate::store::sqlite::{release_free_pages, truncate_log};

const DEFAULT_MAX_BYTES: u64 = 10 << 30;
const MAX_BYTES_IN_MEMORY: u64 = 64 << 20;
/// What `spark.deploy.retainedApplications` has pushed out is kept this long, for a client that has yet to hear its end.
const KEPT_FOR_WAITING_CLIENTS: Duration = DAY;
/// In one transaction, so that nothing waits long to be added.
const MOST_DELETIONS: usize = 500;

/// A clock that is far ahead must not empty the archive. So ages count from a time that begins a day after the latest
/// application, and may run this many times as fast as the master's own until it has caught up.
const FASTEST_AGEING: u32 = 24;
const DAY: Duration = Duration::from_secs(86_400);

/// What one pruning leaves to the next.
pub(super) struct Pruning {
    opened_at: Instant,
    /// When the latest application had ended by then, or else the time by the clock.
    latest_end: Timestamp,
    /// Whether the write-ahead log may have what was deleted.
    must_truncate: bool,
}

impl Pruning {
    pub(super) fn new(connection: &Connection) -> rusqlite::Result<Self> {
        let latest = |state| {
            count(connection, &format!("SELECT coalesce(max(ended), 0) FROM applications WHERE state = {state}"))
        };
        let ends = ENDED_STATES.map(state_code).into_iter().map(latest).collect::<Result<Vec<_>, _>>()?;
        let latest_end = ends.into_iter().max().filter(|end| *end > 0).map_or(clock::wall(), Timestamp);
        Ok(Self { opened_at: Instant::now(), latest_end, must_truncate: true })
    }

    fn believable(&self, now: Timestamp) -> Timestamp {
        let most = DAY + self.opened_at.elapsed() * FASTEST_AGEING;
        now.min(Timestamp(self.latest_end.0.saturating_add(most.as_millis() as u64)))
    }
}

#[derive(Default)]
pub(crate) struct Pruned {
    pub(crate) app_ids: Vec<String>,
    pub(crate) has_more: bool,
}

/// Something that can be deleted.
enum Item {
    Application(i64),
    Output(i64),
    /// Those of the application with this number.
    Blobs(i64),
}

/// The first of a kind, with the time that its age counts from.
type Oldest = Option<(i64, Item)>;

fn first(connection: &Connection, query: &str, item: fn(i64) -> Item) -> rusqlite::Result<Oldest> {
    connection.prepare_cached(query)?.query_row([], |row| Ok((row.get(0)?, item(row.get(1)?)))).optional()
}

fn older(one: Oldest, other: Oldest) -> Oldest {
    one.into_iter().chain(other).min_by_key(|(time, _)| *time)
}

fn oldest_application(connection: &Connection) -> rusqlite::Result<Oldest> {
    let mut oldest = None;
    for state in ENDED_STATES.map(state_code) {
        let query =
            format!("SELECT ended, number FROM applications WHERE state = {state} ORDER BY ended, number LIMIT 1");
        oldest = older(oldest, first(connection, &query, Item::Application)?);
    }
    Ok(oldest)
}

/// The next to go, if the archive is beyond a limit.
fn next_excess(
    connection: &Connection,
    settings: &HistorySettings,
    max_bytes: u64,
    now: Timestamp,
) -> rusqlite::Result<Option<Item>> {
    let is_older = |oldest: &Oldest, age: Duration| {
        oldest.as_ref().is_some_and(|(time, _)| *time < signed(now.0.saturating_sub(age.as_millis() as u64)))
    };
    let application = oldest_application(connection)?;
    let output = first(connection, "SELECT stored, rowid FROM outputs ORDER BY stored, rowid LIMIT 1", Item::Output)?;
    let applications = count(connection, "SELECT coalesce(sum(count), 0) FROM counts")?;
    let is_one_too_many = settings.retained.is_some_and(|retained| applications > retained as u64);
    let excess = if is_older(&application, settings.max_age)
        || (is_one_too_many && is_older(&application, KEPT_FOR_WAITING_CLIENTS))
    {
        application
    } else if is_older(&output, settings.max_age) {
        output
    } else if used_bytes(connection)? <= max_bytes {
        None
    } else if application.is_some() && count(connection, "SELECT bulk_bytes FROM summary")? <= max_bytes / 2 {
        application
    } else {
        // So that a few talkative jobs do not push out the record of all the others.
        older(output, first(connection, "SELECT ended, number FROM blob_uses ORDER BY ended LIMIT 1", Item::Blobs)?)
    };
    Ok(excess.map(|(_, item)| item))
}

impl Archive {
    /// How many bytes its file system has, and how many of them are free.
    pub(super) fn disk(&self) -> Option<(u64, u64)> {
        let disk = rustix::fs::statvfs(self.path.as_ref()?).ok().filter(|disk| disk.f_blocks > 0)?;
        Some((disk.f_blocks.saturating_mul(disk.f_frsize), disk.f_bavail.saturating_mul(disk.f_frsize)))
    }

    fn default_max_bytes(&self) -> u64 {
        match self.path {
            Some(_) => self.disk().map_or(DEFAULT_MAX_BYTES, |(size, _)| DEFAULT_MAX_BYTES.min(size / 4)),
            None => MAX_BYTES_IN_MEMORY,
        }
    }

    /// Deletes some of what is beyond the limits.
    pub(crate) fn prune(&self, now: Timestamp) -> Result<Pruned, ArchiveError> {
        let settings = self.settings();
        let max_bytes = settings.max_bytes.unwrap_or_else(|| self.default_max_bytes());
        let mut writer = self.writer.lock();
        let mut pruning = self.pruning.lock().unwrap_or_else(PoisonError::into_inner);
        let now = pruning.believable(now);
        let (transaction, mut app_ids, mut deletions) = (writer.transaction()?, Vec::new(), 0);
        while deletions < MOST_DELETIONS
            && let Some(item) = next_excess(&transaction, &settings, max_bytes, now)?
        {
            match item {
                Item::Application(number) => {
                    let mut delete =
                        transaction.prepare_cached("DELETE FROM applications WHERE number = ? RETURNING id")?;
                    app_ids.push(delete.query_row([number], |row| row.get(0))?);
                }
                Item::Output(row) => _ = transaction.execute("DELETE FROM outputs WHERE rowid = ?", [row])?,
                Item::Blobs(number) => _ = transaction.execute("DELETE FROM blob_uses WHERE number = ?", [number])?,
            }
            deletions += 1;
        }
        transaction.commit()?;
        let has_more = deletions == MOST_DELETIONS;
        pruning.must_truncate |= deletions > 0;
        if pruning.must_truncate && !has_more && self.path.is_some() {
            if count(&writer, "PRAGMA page_count")? * count(&writer, "PRAGMA page_size")? > max_bytes + max_bytes / 16 {
                release_free_pages(&writer)?;
            }
            pruning.must_truncate = !truncate_log(&writer)?;
        }
        Ok(Pruned { app_ids, has_more })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_years_ahead_ages_the_archive_by_little_more_than_a_day() {
        let pruning = Pruning { opened_at: Instant::now(), latest_end: Timestamp(1000), must_truncate: false };
        let years_ahead = Timestamp(10 * 365 * DAY.as_millis() as u64);
        assert!(pruning.believable(years_ahead).since(pruning.latest_end) < 2 * DAY);
        assert_eq!(pruning.believable(Timestamp(5000)), Timestamp(5000));
    }
}

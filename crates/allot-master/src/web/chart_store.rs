//! The figures behind the charts of the cluster and the teams, in a SQLite file beside the archive.
//!
//! Each sample is added to one row for each period that a chart can cover, so a chart reads a few hundred rows at most.
//! The file is not synced: a power cut may cost the last minutes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use allot_core::Timestamp;
use rusqlite::{Connection, OptionalExtension};

use crate::archive::Archive;

const FORMAT_VERSION: u32 = 1;
const SCHEMA: &str = "
    -- `step` is in milliseconds, and `bin` counts steps since 1970. `sums` is JSON: by name, a sum and its count.
    CREATE TABLE IF NOT EXISTS samples (
        subject TEXT NOT NULL, step INTEGER NOT NULL, bin INTEGER NOT NULL, sums TEXT NOT NULL,
        PRIMARY KEY (subject, step, bin)
    )";

/// How far back a chart goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Period {
    pub(super) name: &'static str,
    pub(super) step_ms: u64,
    bins: u64,
}

impl Period {
    pub(super) const ALL: [Self; 4] = [
        Self { name: "hour", step_ms: 15_000, bins: 240 },
        Self { name: "day", step_ms: 300_000, bins: 288 },
        Self { name: "week", step_ms: 1_800_000, bins: 336 },
        Self { name: "month", step_ms: 7_200_000, bins: 372 },
    ];

    /// A day, unless the name is that of another.
    pub(super) fn named(name: &str) -> Self {
        Self::ALL.into_iter().find(|period| period.name == name).unwrap_or(Self::ALL[1])
    }
}

pub(super) type Figures = BTreeMap<String, f64>;
type Sums = BTreeMap<String, (f64, u32)>;

/// Means over equal steps, from the first that has any up to the present one.
#[derive(Default)]
pub(super) struct Series {
    pub(super) step_ms: u64,
    pub(super) bins: Vec<Figures>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ChartError {
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error("a row is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("it has format {0}, which is later than this release")]
    TooNew(u32),
}

struct Opened {
    /// None if it is in memory.
    path: Option<PathBuf>,
    connection: Connection,
}

/// Clones share the file. Every call blocks.
#[derive(Clone, Default)]
pub(super) struct ChartStore(Arc<Mutex<Option<Opened>>>);

fn open(path: Option<PathBuf>) -> Result<Opened, ChartError> {
    let connection = path.as_ref().map_or_else(Connection::open_in_memory, Connection::open)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 | FORMAT_VERSION => {}
        later => return Err(ChartError::TooNew(later)),
    }
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 256; PRAGMA cache_size = -128;
         {SCHEMA}; PRAGMA user_version = {FORMAT_VERSION};"
    ))?;
    Ok(Opened { path, connection })
}

fn add(connection: &mut Connection, subject: &str, now: Timestamp, figures: &Figures) -> Result<(), ChartError> {
    let transaction = connection.transaction()?;
    for period in Period::ALL {
        let (step, bin) = (period.step_ms as i64, (now.0 / period.step_ms) as i64);
        let query = "SELECT sums FROM samples WHERE subject = ? AND step = ? AND bin = ?";
        let earlier: Option<String> =
            transaction.query_row(query, (subject, step, bin), |row| row.get(0)).optional()?;
        let mut sums: Sums = earlier.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
        for (name, value) in figures {
            let (sum, count) = sums.entry(name.clone()).or_default();
            (*sum, *count) = (*sum + value, *count + 1);
        }
        transaction
            .execute("REPLACE INTO samples VALUES (?, ?, ?, ?)", (subject, step, bin, serde_json::to_string(&sums)?))?;
        // By their number and not by their age, so that a clock which is far ahead deletes little.
        transaction.execute(
            "DELETE FROM samples WHERE subject = ?1 AND step = ?2 AND bin <=
             (SELECT bin FROM samples WHERE subject = ?1 AND step = ?2 ORDER BY bin DESC LIMIT 1 OFFSET ?3)",
            (subject, step, period.bins as i64),
        )?;
    }
    Ok(transaction.commit()?)
}

fn read_period(connection: &Connection, subject: &str, now: Timestamp, period: Period) -> Result<Series, ChartError> {
    let last = (now.0 / period.step_ms) as i64;
    let mut query = connection.prepare_cached(
        "SELECT bin, sums FROM samples WHERE subject = ? AND step = ? AND bin BETWEEN ? AND ? ORDER BY bin",
    )?;
    let mut rows = query.query((subject, period.step_ms as i64, last - period.bins as i64 + 1, last))?;
    let (mut first, mut bins) = (None, Vec::new());
    while let Some(row) = rows.next()? {
        let (bin, sums): (i64, String) = row.try_into()?;
        bins.resize((bin - *first.get_or_insert(bin)) as usize, Figures::new());
        let sums: Sums = serde_json::from_str(&sums)?;
        bins.push(sums.into_iter().map(|(name, (sum, count))| (name, sum / f64::from(count))).collect());
    }
    bins.resize((last + 1 - first.unwrap_or(last + 1)) as usize, Figures::new());
    Ok(Series { step_ms: period.step_ms, bins })
}

/// A young cluster's figures all fit a shorter period, which shows them in finer steps.
fn read(connection: &Connection, subject: &str, now: Timestamp, period: Period) -> Result<Series, ChartError> {
    let series = read_period(connection, subject, now, period)?;
    let covered_ms = series.bins.len() as u64 * period.step_ms;
    match Period::ALL
        .into_iter()
        .find(|shorter| shorter.step_ms < period.step_ms && covered_ms <= shorter.step_ms * shorter.bins)
    {
        Some(shorter) => read(connection, subject, now, shorter),
        None => Ok(series),
    }
}

impl ChartStore {
    pub(super) const EXTENSION: &str = "charts";

    fn with<T>(
        &self,
        archive: &Archive,
        work: impl FnOnce(&mut Connection) -> Result<T, ChartError>,
    ) -> Result<T, ChartError> {
        let (mut opened, path) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), archive.file_beside(Self::EXTENSION));
        let mut file = opened.take().filter(|file| file.path == path).map_or_else(|| open(path), Ok)?;
        // After a failure the file is opened anew, since someone may have deleted it.
        let result = work(&mut file.connection)?;
        *opened = Some(file);
        Ok(result)
    }

    pub(super) fn add(
        &self,
        archive: &Archive,
        subject: &str,
        now: Timestamp,
        figures: &Figures,
    ) -> Result<(), ChartError> {
        self.with(archive, |connection| add(connection, subject, now, figures))
    }

    pub(super) fn read(
        &self,
        archive: &Archive,
        subject: &str,
        now: Timestamp,
        period: Period,
    ) -> Result<Series, ChartError> {
        self.with(archive, |connection| read(connection, subject, now, period))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MS: u64 = 3_600_000;

    /// Each sample is a time and a value.
    fn read_after(samples: impl IntoIterator<Item = (u64, f64)>, now_ms: u64, period: &str) -> (u64, Vec<Option<f64>>) {
        let mut connection = open(None).unwrap().connection;
        for (ms, value) in samples {
            add(&mut connection, "cluster", Timestamp(ms), &[("gpu".into(), value)].into()).unwrap();
        }
        let series = read(&connection, "cluster", Timestamp(now_ms), Period::named(period)).unwrap();
        (series.step_ms, series.bins.iter().map(|bin| bin.get("gpu").copied()).collect())
    }

    #[test]
    fn a_step_has_the_mean_of_its_samples_and_time_without_a_master_is_a_gap() {
        let (step_ms, values) = read_after([(0, 1.), (15_000, 2.), (2 * HOUR_MS, 8.)], 2 * HOUR_MS, "day");
        assert_eq!((step_ms, values), (300_000, [vec![Some(1.5)], vec![None; 23], vec![Some(8.)]].concat()));
    }

    #[test]
    fn a_young_cluster_is_shown_in_the_finest_steps() {
        assert_eq!(read_after([(0, 1.), (15_000, 2.)], 16_000, "month"), (15_000, vec![Some(1.), Some(2.)]));
    }

    #[test]
    fn a_period_keeps_no_more_rows_than_it_shows() {
        let mut connection = open(None).unwrap().connection;
        for step in 0..500 {
            add(&mut connection, "cluster", Timestamp(step * 2 * HOUR_MS), &Figures::new()).unwrap();
        }
        let rows: i64 = connection.query_row("SELECT count(*) FROM samples", [], |row| row.get(0)).unwrap();
        assert_eq!(rows as u64, Period::ALL.map(|period| period.bins).iter().sum::<u64>());
    }

    #[test]
    fn a_file_of_a_later_format_is_left_as_it_is() {
        let file = tempfile::NamedTempFile::new().unwrap();
        Connection::open(file.path()).unwrap().pragma_update(None, "user_version", 2).unwrap();
        let before = std::fs::read(file.path()).unwrap();
        assert!(matches!(open(Some(file.path().into())), Err(ChartError::TooNew(2))));
        assert_eq!(std::fs::read(file.path()).unwrap(), before);
    }
}

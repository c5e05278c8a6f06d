//! The engine's side of moving ended applications to the archive. The writing is done on another thread.

use std::collections::BTreeSet;
use std::time::Duration;

use allot_core::Application;
use allot_proto::store::v1::archive_item::Kind;

use super::{Engine, EngineSettings, Handle};
use crate::archive::{Additions, Archive, ArchiveError};
use crate::rejection::Rejection;
use crate::state::State;
use crate::state::ended::ArchiveTotals;
use crate::store::StoreError;
use crate::store::records::archived;
use crate::submissions::{BlobError, BlobSource, Digest};
use crate::views;

/// These keep the engine's part of a batch to a few milliseconds.
const BATCH_APPLICATIONS: usize = 500;
const BATCH_BYTES: usize = 2 << 20;
/// Each rewrites a few pages of the store, and queries wait for that commit.
const LEAVING_AT_ONCE: usize = 128;
/// On etcd an archived application stays in the store this long, for a standby that has not copied it yet.
const STAY_FOR_STANDBYS: Duration = Duration::from_secs(60);
/// The same for a large one, which would fill etcd.
const SHORT_STAY: Duration = Duration::from_secs(3);
const LARGE_BYTES: usize = 32 << 10;
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// An application in a batch.
pub(crate) struct Sent {
    number: u64,
    bytes: usize,
}

/// The applications that are to be archived next.
pub(crate) struct Due {
    pub(crate) additions: Additions,
    pub(crate) sent: Vec<Sent>,
    /// Whether others did not fit in the batch.
    pub(crate) has_more: bool,
}

/// What has come of a batch.
#[derive(Default)]
pub(crate) struct ArchiveNews {
    pub(crate) archived: Vec<Sent>,
    pub(crate) dropped_ids: Vec<String>,
    pub(crate) totals: Option<ArchiveTotals>,
    pub(crate) trouble: Option<String>,
}

fn stay(settings: &EngineSettings, is_large: bool) -> Duration {
    match settings.elected_as {
        None => Duration::ZERO,
        Some(_) if is_large => SHORT_STAY,
        Some(_) => STAY_FOR_STANDBYS,
    }
}

#[derive(Default)]
struct Batch {
    additions: Additions,
    digests: BTreeSet<Digest>,
}

impl Batch {
    /// Returns how many bytes that has added.
    fn add(&mut self, state: &State, app: &Application, source: &mut dyn BlobSource) -> Result<usize, BlobError> {
        let record = archived::encode(state, app, views::explain(state, app));
        let mut bytes = record.len();
        self.additions.items.push(Kind::Application(record));
        if state.is_spent(app) {
            return Ok(bytes);
        }
        for digest in state.submission(app).digests().filter(|digest| self.digests.insert(**digest)) {
            match source.read(digest) {
                Ok(blob) => {
                    bytes += blob.len();
                    self.additions.blobs.push(blob.to_vec());
                }
                Err(error @ BlobError::Missing(_)) => tracing::warn!("{} cannot be run again: {error}", app.id),
                Err(error) => return Err(error),
            }
        }
        Ok(bytes)
    }
}

/// Moves ended jobs with lines from a store of an earlier release straight to the archive. They may be most of that
/// store, and etcd may have no room to hold them twice while it is converted.
pub(super) fn archive_before_migration(state: &mut State, archive: &Archive) -> Result<(), StoreError> {
    let mut blobs = state.submissions.unstored_blobs();
    let has_lines = |app: &Application| state.submission(app).job().is_some_and(|work| work.has_lines());
    let large = state.cluster.applications(0).filter(|app| app.is_complete() && !state.is_spent(app) && has_lines(app));
    let mut numbers = Vec::new();
    for app in large {
        let mut batch = Batch::default();
        batch.add(state, app, &mut blobs)?;
        archive.add(batch.additions).map_err(|error| error.at(archive.path()))?;
        numbers.push(app.id.number());
    }
    for number in numbers {
        state.cluster.forget_application(number);
    }
    Ok(())
}

/// Brings a state that has just been loaded in line with the archive.
pub(super) fn catch_up(
    state: &mut State,
    archive: &Archive,
    settings: &EngineSettings,
    now: Duration,
) -> Result<(), ArchiveError> {
    state.ended.archive = archive.totals()?;
    for app in state.cluster.applications(0).filter(|app| app.state.has_ended()) {
        state.ended.note_change(app);
        if archive.has(app.id.number())? {
            let is_large = app.job().is_some() && !state.is_spent(app);
            state.ended.note_archived(app, now + stay(settings, is_large));
        }
    }
    let next_number = archive.next_number()?;
    let stored = state.cluster.applications(next_number).count() as u64;
    let missing = state.header.next_app_number.saturating_sub(next_number + stored);
    if let missing @ 1.. = missing.min(state.moved_to_history()) {
        tracing::warn!(
            "the history here lacks {missing} of the latest applications; unless they were deleted, start the master that \
             led before, which then sends them"
        );
    }
    // The store may be an old copy.
    state.header.next_app_number = state.header.next_app_number.max(next_number);
    Ok(())
}

impl Engine {
    /// Only for committed state.
    pub(super) fn next_for_archive(&mut self) -> Result<Due, BlobError> {
        let (state, mut blobs) = (&self.state, self.blobs.over(&mut *self.store));
        let (mut batch, mut sent, mut total) = (Batch::default(), Vec::new(), 0);
        for number in state.ended.unarchived().take(BATCH_APPLICATIONS) {
            let app = state.cluster.application(number).expect("it stays until it is archived");
            let bytes = batch.add(state, app, &mut blobs)?;
            sent.push(Sent { number, bytes });
            total += bytes;
            if total >= BATCH_BYTES {
                break;
            }
        }
        let has_more = state.ended.unarchived().nth(sent.len()).is_some();
        Ok(Due { additions: batch.additions, sent, has_more })
    }

    pub(super) fn take_archive_news(&mut self, news: ArchiveNews) {
        for Sent { number, bytes } in news.archived {
            let stay = stay(&self.settings, bytes >= LARGE_BYTES);
            if let Some(app) = self.state.cluster.application(number) {
                self.state.ended.note_archived(app, self.now.awake + stay);
            }
        }
        if let Some(totals) = news.totals {
            self.state.ended.archive = totals;
        }
        self.state.transient.archive_trouble = news.trouble;
        self.watchers.forget(news.dropped_ids);
    }

    /// Drops those that are archived and have stayed long enough.
    pub(super) fn forget_archived(&mut self) {
        let State { ended, cluster, submissions, .. } = &mut self.state;
        let now = self.now.awake;
        let mut leaving = Vec::new();
        // What a driver on the cluster says of itself includes its executors.
        let has_driver_at_work = |number| {
            let driver = submissions.driver_of(number).filter(|id| submissions.driven_by(id) == Some(number));
            let driver = driver.and_then(|id| cluster.application(id.parse::<allot_core::AppId>().ok()?.number()));
            driver.is_some_and(|driver| !driver.is_complete())
        };
        while leaving.len() < LEAVING_AT_ONCE
            && let Some(number) = ended.take_leaving(now, now + LOOK_AGAIN, has_driver_at_work)
        {
            leaving.push(number);
        }
        for number in leaving {
            cluster.forget_application(number);
        }
    }
}

impl Handle {
    /// The next applications that are to be archived. They come again until the engine has had news of them.
    pub(crate) async fn next_for_archive(&self) -> Result<Due, Rejection> {
        self.between_commits(|engine| engine.next_for_archive().map_err(|it| Rejection::Unreadable(it.to_string())))
            .await
    }

    pub(crate) async fn take_archive_news(&self, news: ArchiveNews) -> Result<(), Rejection> {
        self.between_commits(|engine| {
            engine.take_archive_news(news);
            Ok(())
        })
        .await
    }
}

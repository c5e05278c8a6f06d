//! The engine's side of moving ended applications to the archive. The writing is done on another thread.

use std::collections::BTreeSet;
use std::time::Duration;

use allot_proto::store::v1::ArchiveBatch;

use super::{Engine, Handle};
use crate::archive::{Archive, ArchiveError};
use crate::rejection::Rejection;
use crate::state::State;
use crate::state::ended::ArchiveTotals;
use crate::store::records::{archived, is_spent};
use crate::submissions::{BlobError, BlobSource};
use crate::views;

/// These keep the engine's part of a batch to a few milliseconds.
const BATCH_APPLICATIONS: usize = 500;
const BATCH_BYTES: usize = 2 << 20;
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

/// What has come of a batch.
#[derive(Default)]
pub(crate) struct ArchiveNews {
    pub(crate) archived: Vec<Sent>,
    pub(crate) dropped_ids: Vec<String>,
    pub(crate) totals: Option<ArchiveTotals>,
    pub(crate) trouble: Option<String>,
}

/// Brings a state that has just been loaded in line with the archive.
pub(super) fn catch_up(state: &mut State, archive: &Archive, now: Duration) -> Result<(), ArchiveError> {
    state.ended.archive = archive.totals()?;
    for app in state.cluster.applications(0).filter(|app| app.state.has_ended()) {
        state.ended.note_change(app);
        if archive.has(app.id.number())? {
            state.ended.note_archived(app, now + SHORT_STAY);
        }
    }
    // The store may be an old copy.
    state.header.next_app_number = state.header.next_app_number.max(archive.next_number()?);
    Ok(())
}

impl Engine {
    /// Only for committed state.
    pub(super) fn next_for_archive(&mut self) -> Result<(ArchiveBatch, Vec<Sent>), BlobError> {
        let (state, mut blobs) = (&self.state, self.blobs.over(&mut *self.store));
        let (mut batch, mut sent, mut digests, mut total) = (ArchiveBatch::default(), Vec::new(), BTreeSet::new(), 0);
        for number in state.ended.unarchived().take(BATCH_APPLICATIONS) {
            let app = state.cluster.application(number).expect("it stays until it is archived");
            let record = archived::encode(state, app, views::explain(state, app));
            let mut bytes = record.len();
            batch.applications.push(record);
            if !is_spent(app) {
                for digest in state.submission(app).digests().filter(|digest| digests.insert(**digest)) {
                    let blob = blobs.read(digest)?;
                    bytes += blob.len();
                    batch.blobs.push(blob.to_vec());
                }
            }
            sent.push(Sent { number, bytes });
            total += bytes;
            if total >= BATCH_BYTES {
                break;
            }
        }
        Ok((batch, sent))
    }

    pub(super) fn take_archive_news(&mut self, news: ArchiveNews) {
        for Sent { number, bytes } in news.archived {
            let stay = match self.settings.elected_as {
                None => Duration::ZERO,
                Some(_) if bytes >= LARGE_BYTES => SHORT_STAY,
                Some(_) => STAY_FOR_STANDBYS,
            };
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
        while let Some(number) = ended.take_leaving(now, now + LOOK_AGAIN, has_driver_at_work) {
            leaving.push(number);
        }
        for number in leaving {
            cluster.forget_application(number);
        }
    }
}

impl Handle {
    /// The next applications that are to be archived. They come again until the engine has had news of them.
    pub(crate) async fn next_for_archive(&self) -> Result<(ArchiveBatch, Vec<Sent>), Rejection> {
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

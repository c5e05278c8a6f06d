//! Keeps etcd within its quota: watches how full it is, has it drop old revisions, and frees it when it has filled up.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::log::leader_key;
use super::wire::{Alarm, AskStatus, Compact, DISARM, Defragment, LIST, NO_SPACE, Range};
use super::{Etcd, EtcdError, metrics};
use crate::store::{Space, StoreHealth};

const DEFAULT_QUOTA_BYTES: u64 = 2 << 30;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const MEASURING_INTERVAL: Duration = Duration::from_secs(10);
/// How often it is measured while it is over half full, so that room which comes free is soon known.
const CLOSE_MEASURING_INTERVAL: Duration = Duration::from_secs(1);
/// What was deleted stays in old revisions no longer than this.
const COMPACTION_INTERVAL: Duration = Duration::from_secs(60);
const MEASURING_TIMEOUT: Duration = Duration::from_secs(2);
const WORK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub(super) struct Size {
    pub(super) in_use_bytes: u64,
    /// 0 for none.
    pub(super) quota_bytes: u64,
}

/// What the log's thread and the maintenance tell each other.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    size: Option<Size>,
    /// Since that was measured.
    pub(super) written_bytes: u64,
    /// The revision of the latest deletion that has not been compacted.
    pub(super) deleted_at: Option<i64>,
    is_compaction_refused: bool,
}

impl Usage {
    pub(super) fn health(&self) -> StoreHealth {
        let space = self
            .size
            .filter(|size| size.quota_bytes > 0)
            .map(|size| Space { quota_bytes: size.quota_bytes, needed_bytes: size.in_use_bytes + self.written_bytes });
        StoreHealth { space, is_compaction_refused: self.is_compaction_refused }
    }

    /// Whether more than one part in so many of the quota is in use.
    fn is_fuller_than(&self, parts: u64) -> bool {
        self.health().space.is_some_and(|space| space.needed_bytes > space.quota_bytes / parts)
    }

    fn is_out_of_date(&self, age: Duration) -> bool {
        let quota = self.health().space.map_or(DEFAULT_QUOTA_BYTES, |space| space.quota_bytes);
        let interval = if self.is_fuller_than(2) { CLOSE_MEASURING_INTERVAL } else { MEASURING_INTERVAL };
        age >= interval || (self.size.is_some() && self.written_bytes > quota / 32)
    }
}

impl Etcd {
    async fn size(&self) -> Option<Size> {
        if let Ok(Ok(size)) = timeout(MEASURING_TIMEOUT, metrics::read(self.current_member(), &self.settings)).await {
            return Some(size);
        }
        // Its HTTP routes may be on a port of their own.
        let status = self.call(AskStatus {}, MEASURING_TIMEOUT).await.ok()?;
        let quota_bytes =
            if status.quota_bytes == 0 { DEFAULT_QUOTA_BYTES } else { status.quota_bytes.try_into().unwrap_or(0) };
        Some(Size { in_use_bytes: status.in_use_bytes.unsigned_abs(), quota_bytes })
    }

    pub(super) async fn measure(&self) {
        let written_before = self.usage.borrow().written_bytes;
        let size = self.size().await;
        self.usage.send_modify(|usage| {
            usage.size = size.or(usage.size);
            usage.written_bytes -= if size.is_some() { written_before } else { 0 };
        });
    }

    async fn revision(&self) -> Result<i64, EtcdError> {
        let found = self.call_any(Range::new(&leader_key(&self.settings.prefix), ""), MEASURING_TIMEOUT).await?;
        Ok(found.header.map_or(0, |header| header.revision))
    }

    async fn compact(&self, revision: i64) -> Result<(), EtcdError> {
        match self.call(Compact { revision, is_awaited: true }, WORK_TIMEOUT).await {
            Err(EtcdError::Compacted) => Ok(()),
            result => result,
        }
    }

    async fn compact_deletions(&self, revision: i64) {
        let result = self.compact(revision).await;
        let is_refused = matches!(result, Err(EtcdError::Denied(..)));
        match &result {
            Err(_) if is_refused && self.usage.borrow().is_compaction_refused => {}
            Err(_) if is_refused => tracing::warn!("{}", StoreHealth::COMPACTION_REFUSED),
            Err(error) => tracing::warn!("cannot compact etcd: {error}"),
            Ok(()) => {}
        }
        self.usage.send_modify(|usage| {
            usage.is_compaction_refused = is_refused;
            usage.deleted_at.take_if(|latest| result.is_ok() && *latest <= revision);
        });
    }

    /// For as long as this master leads.
    pub(crate) async fn maintain(&self) -> Infallible {
        self.measure().await;
        // The last leader may have left deletions, and a refusal should be known long before it matters.
        let revision = self.revision().await.ok();
        self.usage.send_modify(|usage| usage.deleted_at = usage.deleted_at.max(revision));
        let (mut changes, mut measured_at, mut compacted_at) =
            (self.usage.subscribe(), Instant::now(), None::<Instant>);
        loop {
            let usage = *changes.borrow_and_update();
            let is_urgent = usage.is_fuller_than(8) && !usage.is_compaction_refused;
            let is_due = is_urgent || compacted_at.is_none_or(|time| time.elapsed() >= COMPACTION_INTERVAL);
            if let Some(revision) = usage.deleted_at.filter(|_| self.settings.compact && is_due) {
                self.compact_deletions(revision).await;
                compacted_at = Some(Instant::now());
            }
            if usage.is_out_of_date(measured_at.elapsed()) {
                self.measure().await;
                measured_at = Instant::now();
            }
            sleep(SHORTEST_PAUSE).await;
            let _ = timeout(CLOSE_MEASURING_INTERVAL, changes.changed()).await;
        }
    }

    /// Does what an operator would once etcd has stopped taking writes.
    pub(crate) async fn free_space(&self) -> Result<(), EtcdError> {
        self.compact(self.revision().await?).await?;
        // One by one, since a member answers nothing meanwhile.
        for member in self.members() {
            match member.call(Defragment {}, WORK_TIMEOUT).await {
                Err(error) if !error.is_of_one_member() => return Err(error),
                _ => {}
            }
        }
        let alarms = self.call_any(Alarm { action: LIST, member: 0, kind: 0 }, WORK_TIMEOUT).await?;
        for raised in alarms.raised.into_iter().filter(|raised| raised.kind == NO_SPACE) {
            self.call_any(Alarm { action: DISARM, member: raised.member, kind: NO_SPACE }, WORK_TIMEOUT).await?;
        }
        Ok(())
    }
}

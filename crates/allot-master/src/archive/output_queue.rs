//! Commits together the output that workers send at about the same time. Thousands of workers may each send one
//! executor's output, and a synced commit for each would keep the history from everything else.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allot_proto::store::v1::OutputRecord;
use allot_proto::store::v1::archive_item::Kind;
use tokio::sync::oneshot;

use super::{Additions, Archive};

/// After a commit that was not full, uploads gather for this long.
const PAUSE: Duration = Duration::from_millis(100);
/// A commit takes no further upload once it has this much. A worker with a backlog fills one by itself.
const FULL_BYTES: usize = 1 << 20;

struct Upload {
    records: Vec<OutputRecord>,
    stored: oneshot::Sender<Result<(), String>>,
}

#[derive(Default)]
struct Waiting {
    uploads: VecDeque<Upload>,
    /// Whether a task is running that will take them.
    has_writer: bool,
}

#[derive(Default)]
pub(super) struct OutputQueue(Mutex<Waiting>);

#[derive(Default)]
struct Batch {
    items: Vec<Kind>,
    bytes: usize,
    senders: Vec<oneshot::Sender<Result<(), String>>>,
}

impl OutputQueue {
    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether the caller must start a writer.
    fn push(&self, upload: Upload) -> bool {
        let mut waiting = self.lock();
        waiting.uploads.push_back(upload);
        !std::mem::replace(&mut waiting.has_writer, true)
    }

    /// After None, the writer must end.
    fn take_batch(&self) -> Option<Batch> {
        let (mut waiting, mut batch) = (self.lock(), Batch::default());
        while batch.bytes < FULL_BYTES
            && let Some(Upload { records, stored }) = waiting.uploads.pop_front()
        {
            batch.bytes += records.iter().map(|record| record.output.len()).sum::<usize>();
            batch.items.extend(records.into_iter().map(Kind::Output));
            batch.senders.push(stored);
        }
        waiting.has_writer = !batch.senders.is_empty();
        waiting.has_writer.then_some(batch)
    }
}

impl Archive {
    /// Returns once the records would survive a power cut, or with the cause why they are not stored.
    pub(crate) async fn add_output(self: &Arc<Self>, records: Vec<OutputRecord>) -> Result<(), String> {
        let (stored, outcome) = oneshot::channel();
        if self.output_queue.push(Upload { records, stored }) {
            tokio::spawn(self.clone().write_queued_output());
        }
        outcome.await.unwrap_or_else(|_| Err("the master is stopping".into()))
    }

    async fn write_queued_output(self: Arc<Self>) {
        while let Some(Batch { items, bytes, senders }) = self.output_queue.take_batch() {
            let outcome = self.run(|archive| archive.commit_output(items)).await;
            for sender in senders {
                let _ = sender.send(outcome.clone());
            }
            if bytes < FULL_BYTES {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    fn commit_output(&self, items: Vec<Kind>) -> Result<(), String> {
        if !self.has_room_for_output() {
            return Err("the disk is nearly full".into());
        }
        self.add(Additions { items, blobs: Vec::new() }).map_err(|error| error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upload(bytes: usize) -> Upload {
        let record = OutputRecord { output: vec![0; bytes], ..Default::default() };
        Upload { records: vec![record], stored: oneshot::channel().0 }
    }

    fn sizes_of_batches(uploads: &[usize]) -> Vec<usize> {
        let queue = OutputQueue::default();
        for bytes in uploads {
            queue.push(upload(*bytes));
        }
        std::iter::from_fn(|| queue.take_batch()).map(|batch| batch.items.len()).collect()
    }

    #[test]
    fn small_uploads_share_a_commit() {
        assert_eq!(sizes_of_batches(&[100; 1000]), [1000]);
    }

    #[test]
    fn a_full_commit_leaves_the_other_uploads_to_the_next() {
        assert_eq!(sizes_of_batches(&[1, FULL_BYTES, 1, 1]), [2, 2]);
    }

    #[test]
    fn a_writer_is_started_only_when_the_last_has_found_nothing() {
        let queue = OutputQueue::default();
        assert!(queue.push(upload(1)));
        queue.take_batch();
        assert!(!queue.push(upload(1)));
        while queue.take_batch().is_some() {}
        assert!(queue.push(upload(1)));
    }
}

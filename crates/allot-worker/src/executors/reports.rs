//! What the master is told of the executors: all of them when a link begins, and then their results and their ends.

use std::io;

use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::{ObservedExecutor, ReportedTasks};

use super::{Entry, Executors, Life};
use crate::results;

impl Executors {
    /// The whole observed state, with which a link begins.
    pub(crate) fn begin_link(&mut self) -> Vec<ObservedExecutor> {
        self.table.values_mut().for_each(|entry| entry.sent_bytes = None);
        // What has ended meanwhile goes in too, so that the master never takes it for running.
        while futures_util::FutureExt::now_or_never(self.next_news()).is_some() {}
        let observed = |(key, entry): (&String, &Entry)| ObservedExecutor {
            results_bytes: self.folder(key.clone()).results_bytes(),
            ..entry.observed()
        };
        self.table.iter().map(observed).collect()
    }

    /// Waits for new results or for an executor's end, and returns what there is to report. Safe to cancel.
    pub(crate) async fn next_news(&mut self) -> Vec<Up> {
        let key = tokio::select! {
            Some(joined) = self.supervisors.join_next() => {
                let (key, exit) = joined.expect("supervisors are not cancelled and do not panic");
                self.end(&key, exit);
                key
            }
            Some(key) = self.news.1.recv() => key,
        };
        self.catch_up(&key)
    }

    /// The executor's results that the master has not been sent, and then its end if it has ended.
    pub(super) fn catch_up(&mut self, key: &str) -> Vec<Up> {
        let (folder, mut reports) = (self.folder(key.into()), Vec::new());
        let Some(entry) = self.table.get_mut(key) else { return reports };
        let unreadable = |error: &io::Error| tracing::warn!("cannot read the results of {key}: {error}");
        while let Some(sent) = entry.sent_bytes.filter(|sent| *sent < folder.results_bytes())
            && let Ok(Some(report)) = results::read(&folder, sent).inspect_err(unreadable)
        {
            // A restarted worker may be reading of a grant that has shrunk further since.
            if let (Life::Running { grant, .. }, Some(kept)) = (&mut entry.life, &report.kept)
                && grant.includes(kept)
            {
                self.ledger.release(&std::mem::replace(grant, kept.clone()));
                self.ledger.hold(kept);
            }
            entry.sent_bytes = Some(report.bytes.end);
            reports.push(Up::Tasks(ReportedTasks { name: Some(entry.name.clone()), report: Some((&report).into()) }));
        }
        if matches!(entry.life, Life::Ended(_)) {
            let results_bytes = entry.sent_bytes.unwrap_or_else(|| folder.results_bytes());
            reports.push(Up::Observed(ObservedExecutor { results_bytes, ..entry.observed() }));
        }
        reports
    }
}

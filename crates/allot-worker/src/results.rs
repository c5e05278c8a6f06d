//! Sums up a stretch of an executor's file of results for the master.

use std::io;

use allot_core::TaskReport;
use allot_proto::v1;

use crate::folder::{Folder, RESULTS};
use crate::records;

/// What has happened from `offset` on, or the first part of it. None if nothing has.
pub(crate) fn read(folder: &Folder, offset: u64) -> io::Result<Option<TaskReport>> {
    let (entries, end) = records::read::<v1::TaskReport>(&folder.open_output(RESULTS)?, offset)?;
    let mut sum = TaskReport { bytes: offset..end, ..TaskReport::default() };
    let mut started = std::collections::BTreeMap::new();
    for mut entry in entries {
        // Most of these will have ended further on, so they are not worth converting yet.
        started.extend(std::mem::take(&mut entry.started));
        let entry = TaskReport::try_from(entry).map_err(io::Error::other)?;
        for task in entry.finished.iter().chain(entry.failures.iter().map(|failure| failure.task)) {
            started.remove(&task);
        }
        sum.finished.add(&entry.finished);
        sum.returned.add(&entry.returned);
        sum.failures.extend(entry.failures);
        sum.output_bytes = entry.output_bytes;
        (sum.heard, sum.kept, sum.closing) =
            (sum.heard.max(entry.heard), entry.kept.or(sum.kept), sum.closing || entry.closing);
    }
    for (task, grant) in started {
        sum.started.insert(task, grant.try_into().map_err(io::Error::other)?);
    }
    Ok((end > offset).then_some(sum))
}

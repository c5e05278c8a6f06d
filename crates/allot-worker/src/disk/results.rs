//! Sums up a stretch of an executor's file of results for the master.

use std::io;
use std::ops::Range;

use allot_core::{Grant, TaskReport};
use allot_proto::v1;

/// What has happened in the entries that take up these bytes. None if there are none.
pub fn sum(entries: Vec<v1::TaskReport>, bytes: Range<u64>) -> io::Result<Option<TaskReport>> {
    let mut sum = TaskReport { bytes, ..TaskReport::default() };
    let (mut started, mut succeeded_with) = (std::collections::BTreeMap::new(), Vec::new());
    for mut entry in entries {
        // Most of these will have ended further on, so they are not worth converting yet.
        started.extend(std::mem::take(&mut entry.started));
        let entry = TaskReport::try_from(entry).map_err(io::Error::other)?;
        for grant in entry.finished.iter().filter_map(|task| started.remove(&task)) {
            if !succeeded_with.contains(&grant) {
                succeeded_with.push(grant);
            }
        }
        for failure in &entry.failures {
            started.remove(&failure.task);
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
    for grant in succeeded_with {
        let grant = Grant::try_from(grant).map_err(io::Error::other)?;
        sum.succeeded_on.extend(grant.devices().map(|(name, address, _)| (name.clone(), address.clone())));
    }
    Ok(Some(sum).filter(|sum| !sum.bytes.is_empty()))
}

//! Failed starts by worker, as they are stored for a stage or a driver.

use std::collections::BTreeMap;

use allot_core::{Strikes, WorkerId};
use allot_proto::store::v1::StrikesRecord;

use super::convert::Damage;

pub(super) fn to_record(strikes: &BTreeMap<WorkerId, Strikes>) -> BTreeMap<String, StrikesRecord> {
    let record = |it: &Strikes| StrikesRecord { count: it.count, reason: it.reason.clone() };
    strikes.iter().map(|(worker, it)| (worker.to_string(), record(it))).collect()
}

pub(super) fn from_record(records: BTreeMap<String, StrikesRecord>) -> Result<BTreeMap<WorkerId, Strikes>, Damage> {
    let strikes = |StrikesRecord { count, reason }| Strikes { count, reason, ..Default::default() };
    records.into_iter().map(|(worker, record)| Ok((worker.parse()?, strikes(record)))).collect()
}

//! One user's usage on one day, as it is stored.

use allot_core::Consumption;
use allot_proto::store::v1::UsageRecord;

use super::convert::{Damage, Stored, optional};
use crate::state::usage::Key;

pub(super) fn to_record((day, user): Key, consumption: &Consumption) -> UsageRecord {
    UsageRecord {
        day,
        user,
        device_ms: consumption.device_ms.iter().map(|(name, ms)| (name.to_string(), *ms)).collect(),
        core_ms: consumption.core_ms,
        used: consumption.used.as_ref().map(Stored::to_record),
    }
}

pub(super) fn from_record(record: UsageRecord) -> Result<(Key, Consumption), Damage> {
    let device_ms =
        record.device_ms.into_iter().map(|(name, ms)| Ok((name.parse()?, ms))).collect::<Result<_, Damage>>()?;
    Ok(((record.day, record.user), Consumption { device_ms, core_ms: record.core_ms, used: optional(record.used)? }))
}

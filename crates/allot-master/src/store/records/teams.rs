//! Teams, past use and claims as they are stored.

use allot_core::{Claim, ExecutorId, PastUse, Team, Timestamp};
use allot_proto::store::v1::{ClaimRecord, ClaimedGrantRecord, ExecutorIdRecord, PastUseRecord, TeamRecord};

use super::convert::{Damage, Stored, required};

impl Stored for Team {
    type Record = TeamRecord;

    fn to_record(&self) -> TeamRecord {
        let members = self.members.iter().map(ToString::to_string).collect();
        TeamRecord { quota: self.quota.to_string(), limit: self.limit.to_string(), weight: self.weight, members }
    }

    fn from_record(TeamRecord { quota, limit, weight, members }: TeamRecord) -> Result<Self, Damage> {
        Ok(Self {
            quota: quota.parse()?,
            limit: limit.parse()?,
            weight,
            members: members.into_iter().map(Into::into).collect(),
        })
    }
}

impl Stored for PastUse {
    type Record = PastUseRecord;

    fn to_record(&self) -> PastUseRecord {
        PastUseRecord { mean: self.mean, unix_ms: self.at.0 }
    }

    fn from_record(record: PastUseRecord) -> Result<Self, Damage> {
        Ok(Self { mean: record.mean, at: Timestamp(record.unix_ms) })
    }
}

impl Stored for Claim {
    type Record = ClaimRecord;

    fn to_record(&self) -> ClaimRecord {
        let grants = self.grants.iter().map(|(worker, grant)| ClaimedGrantRecord {
            worker_id: worker.to_string(),
            grant: Some(grant.to_record()),
        });
        let yielding = self.yielding.iter().map(|id| ExecutorIdRecord { app_id: id.app.to_string(), index: id.index });
        ClaimRecord {
            grants: grants.collect(),
            yielding: yielding.collect(),
            victims: self.victims.iter().map(ToString::to_string).collect(),
        }
    }

    fn from_record(record: ClaimRecord) -> Result<Self, Damage> {
        let mut claim = Self::default();
        for ClaimedGrantRecord { worker_id, grant } in record.grants {
            claim.grants.push((worker_id.parse()?, required("grant", grant)?));
        }
        for ExecutorIdRecord { app_id, index } in record.yielding {
            claim.yielding.insert(ExecutorId { app: app_id.parse()?, index });
        }
        claim.victims = record.victims.iter().map(|id| id.parse()).collect::<Result<_, _>>()?;
        Ok(claim)
    }
}

//! The state of a driven application as it is stored.

use std::collections::BTreeMap;

use allot_core::{Amount, Criteria, DrivenDemand, Driving, Mib};
use allot_proto::store::v1::{DrivingRecord, RequestRecord, TargetRecord};

use super::convert::{Damage, Stored, optional};

fn target_to_record(profile_id: u32, demand: &DrivenDemand) -> TargetRecord {
    let request = RequestRecord {
        cores: demand.executor_cores.unwrap_or(0),
        memory_mib: demand.executor_memory.0,
        resources: demand.executor_resources.iter().map(|(name, it)| (name.to_string(), it.to_record())).collect(),
        criteria: Some(demand.criteria.to_record()),
    };
    TargetRecord { profile_id, request: Some(request), count: demand.max_executors }
}

fn target_from_record(record: TargetRecord, max_cores: Option<u32>) -> Result<DrivenDemand, Damage> {
    let request = record.request.ok_or("`request` is missing")?;
    let resources = request.resources.into_iter().map(|(name, text)| Ok((name.parse()?, Amount::from_record(text)?)));
    Ok(DrivenDemand {
        executor_cores: Some(request.cores).filter(|cores| *cores > 0),
        executor_memory: Mib(request.memory_mib),
        executor_resources: resources.collect::<Result<_, Damage>>()?,
        criteria: optional::<Criteria>(request.criteria)?.unwrap_or_default(),
        max_cores,
        max_executors: record.count,
    })
}

impl Stored for Driving {
    type Record = DrivingRecord;

    fn to_record(&self) -> DrivingRecord {
        DrivingRecord {
            targets: self.targets.iter().map(|(id, demand)| target_to_record(*id, demand)).collect(),
            max_cores: self.targets.values().find_map(|demand| demand.max_cores),
            ready: self.ready.iter().copied().collect(),
            failures: self.failures,
            replacements: self.replacements.clone(),
            ending: self.ending.as_ref().map(Stored::to_record),
        }
    }

    fn from_record(record: DrivingRecord) -> Result<Self, Damage> {
        let mut targets = BTreeMap::new();
        for target in record.targets {
            targets.insert(target.profile_id, target_from_record(target, record.max_cores)?);
        }
        Ok(Self {
            targets,
            ready: record.ready.into_iter().collect(),
            failures: record.failures,
            replacements: record.replacements,
            ending: optional(record.ending)?,
            is_driver_connected: false,
        })
    }
}

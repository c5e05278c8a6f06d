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
    TargetRecord { profile_id, request: Some(request), count: demand.max_executors, together: demand.together }
}

fn target_from_record(
    record: TargetRecord,
    max_cores: Option<u32>,
    service_memory: Option<Mib>,
) -> Result<DrivenDemand, Damage> {
    let request = record.request.ok_or("`request` is missing")?;
    let resources = request.resources.into_iter().map(|(name, text)| Ok((name.parse()?, Amount::from_record(text)?)));
    Ok(DrivenDemand {
        executor_cores: Some(request.cores).filter(|cores| *cores > 0),
        executor_memory: Mib(request.memory_mib),
        executor_resources: resources.collect::<Result<_, Damage>>()?,
        criteria: optional::<Criteria>(request.criteria)?.unwrap_or_default(),
        max_cores,
        max_executors: record.count,
        together: record.together,
        service_memory,
    })
}

impl Stored for Driving {
    type Record = DrivingRecord;

    fn to_record(&self) -> DrivingRecord {
        DrivingRecord {
            targets: self.targets.iter().map(|(id, demand)| target_to_record(*id, demand)).collect(),
            max_cores: self.targets.values().find_map(|demand| demand.max_cores),
            service_memory_mib: self.targets.values().find_map(|demand| demand.service_memory).map_or(0, |it| it.0),
            ending_remark: self.ending_remark.clone(),
            ready: self.ready.iter().copied().collect(),
            failures: self.failures,
            replacements: self.replacements.clone(),
            ending: self.ending.as_ref().map(Stored::to_record),
        }
    }

    fn from_record(record: DrivingRecord) -> Result<Self, Damage> {
        let mut targets = BTreeMap::new();
        let service_memory = (record.service_memory_mib > 0).then_some(Mib(record.service_memory_mib));
        for target in record.targets {
            targets.insert(target.profile_id, target_from_record(target, record.max_cores, service_memory)?);
        }
        Ok(Self {
            targets,
            ready: record.ready.into_iter().collect(),
            failures: record.failures,
            replacements: record.replacements,
            ending: optional(record.ending)?,
            ending_remark: record.ending_remark,
            remark: String::new(),
            ..Self::default()
        })
    }
}

//! Resource profiles on the wire.

use allot_core::{Cpus, ExecutorResource, Mib, Request, ResourceProfile, quoted};

use crate::{Invalid, v1};

impl From<&ResourceProfile> for v1::ResourceProfile {
    fn from(profile: &ResourceProfile) -> Self {
        let (executor, task) = (profile.executor(), v1::Request::from(&profile.task_request()));
        let resource = |ExecutorResource { amount, discovery_script, vendor }| v1::ExecutorResourceRequest {
            amount,
            discovery_script,
            vendor,
        };
        Self {
            executor_cores: executor.cores,
            executor_memory_mib: executor.memory.map(|memory| memory.0),
            executor_memory_overhead_mib: executor.memory_overhead.map(|memory| memory.0),
            executor_resources: executor
                .resources
                .iter()
                .map(|(name, it)| (name.to_string(), resource(it.clone())))
                .collect(),
            task_cpus: profile.task().cpus.map(|cpus| cpus.to_string()).unwrap_or_default(),
            task_memory_mib: task.memory_mib,
            task_resources: task.resources,
            criteria: task.criteria,
        }
    }
}

impl TryFrom<v1::ResourceProfile> for ResourceProfile {
    type Error = Invalid;

    fn try_from(wire: v1::ResourceProfile) -> Result<Self, Invalid> {
        let cpus = (!wire.task_cpus.is_empty()).then(|| wire.task_cpus.parse::<Cpus>()).transpose();
        let cpus = cpus.map_err(|error| Invalid(format!("`task_cpus` is {}; {error}", quoted(&wire.task_cpus))))?;
        let mut builder = (Self::builder().task_cpus(cpus).task_memory(Mib(wire.task_memory_mib)))
            .criteria(wire.criteria.unwrap_or_default().try_into()?)
            .executor_cores(wire.executor_cores)
            .executor_memory(wire.executor_memory_mib.map(Mib))
            .executor_memory_overhead(wire.executor_memory_overhead_mib.map(Mib));
        for (name, v1::ExecutorResourceRequest { amount, discovery_script, vendor }) in wire.executor_resources {
            builder = builder.executor_resource(name.parse()?, ExecutorResource { amount, discovery_script, vendor });
        }
        for (name, amount) in
            Request::try_from(v1::Request { resources: wire.task_resources, ..Default::default() })?.resources
        {
            builder = builder.task_resource(name, amount);
        }
        Ok(builder.build()?)
    }
}

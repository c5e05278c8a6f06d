//! The settings of a Spark application that is written for YARN.

use std::collections::BTreeMap;

use allot_core::{Mib, ResourceName, YarnAmount, YarnApplication, YarnProcess};

use crate::keys::{self, Key};
use crate::{ConfigError, Located, Problem, Settings};

/// YARN's own names for the devices that Spark knows.
pub(crate) const DEVICE_TYPES: [(&str, &str); 2] = [("gpu", "yarn.io/gpu"), ("fpga", "yarn.io/fpga")];

pub(crate) fn known_name(name: &str) -> ResourceName {
    name.parse().expect("a valid name")
}

impl Settings {
    /// The application as Spark would submit it to YARN.
    pub fn yarn(&self) -> Result<YarnApplication, ConfigError> {
        let counts = |key: &Key<u64>| {
            self.require_suffixes(&key.spec)?;
            Ok::<_, ConfigError>(self.by_resource(key)?.into_iter().map(|(name, it)| (name, it.value)).collect())
        };
        let amounts = |key| {
            Ok::<_, ConfigError>(
                self.yarn_amounts(key)?.into_iter().map(|(name, it)| (name.to_string(), it.value)).collect(),
            )
        };
        let off_heap = if self.value(&keys::OFF_HEAP)? { self.value(&keys::OFF_HEAP_SIZE)? } else { Mib(0) };
        let executor = YarnProcess {
            cores: self.optional(&keys::EXECUTOR_CORES)?.unwrap_or(1),
            memory: self.optional(&keys::EXECUTOR_MEMORY)?.unwrap_or(Mib(1024)),
            overhead: self.optional(&keys::EXECUTOR_OVERHEAD)?,
            overhead_millionths: self.optional(&keys::EXECUTOR_OVERHEAD_FACTOR)?,
            least_overhead: self.optional(&keys::EXECUTOR_LEAST_OVERHEAD)?,
            other_memory: Mib(off_heap.0.saturating_add(self.value(&keys::PYTHON_MEMORY)?.0)),
            resources: counts(&keys::EXECUTOR_AMOUNT)?,
            yarn_resources: amounts(&keys::YARN_EXECUTOR_AMOUNT)?,
        };
        let driver = YarnProcess {
            cores: self.value(&keys::DRIVER_CORES)?,
            memory: self.value(&keys::DRIVER_MEMORY)?,
            overhead: self.optional(&keys::DRIVER_OVERHEAD)?,
            overhead_millionths: self.optional(&keys::DRIVER_OVERHEAD_FACTOR)?,
            least_overhead: self.optional(&keys::DRIVER_LEAST_OVERHEAD)?,
            other_memory: Mib(0),
            resources: counts(&keys::DRIVER_AMOUNT)?,
            yarn_resources: amounts(&keys::YARN_DRIVER_AMOUNT)?,
        };
        let am = YarnProcess {
            cores: self.value(&keys::AM_CORES)?,
            memory: self.value(&keys::AM_MEMORY)?,
            overhead: self.optional(&keys::AM_OVERHEAD)?,
            yarn_resources: amounts(&keys::YARN_AM_AMOUNT)?,
            ..YarnProcess::default()
        };
        let cluster_mode = self.value(&keys::DEPLOY_MODE)?;
        Ok(YarnApplication { cluster_mode, executor, driver, am, device_types: self.device_types()? })
    }

    fn device_types(&self) -> Result<BTreeMap<ResourceName, String>, ConfigError> {
        let (gpu, fpga) = (self.value(&keys::GPU_TYPE)?, self.value(&keys::FPGA_TYPE)?);
        if gpu == fpga {
            let [ours, theirs] = [&keys::GPU_TYPE, &keys::FPGA_TYPE].map(|key| key.spec.name);
            return Err(ConfigError::new(
                Problem::BadValue(ours),
                format!("{ours} and {theirs} are both {gpu:?}; change one"),
            ));
        }
        Ok([(known_name("gpu"), gpu), (known_name("fpga"), fpga)].into())
    }

    fn yarn_amounts(&self, key: &Key<YarnAmount>) -> Result<BTreeMap<ResourceName, Located<YarnAmount>>, ConfigError> {
        let prefix = key.spec.name.split("{name}").next().unwrap_or_default();
        match self.winners().find(|entry| entry.key.starts_with(prefix) && !key.spec.matches(&entry.key)) {
            Some(entry) => {
                let message =
                    format!("{}, but the key does not end in .amount; write {prefix}TYPE.amount", entry.place());
                Err(ConfigError::new(Problem::BadKey, message))
            }
            None => self.by_resource(key),
        }
    }

    /// What is asked of YARN for each executor, under the names that the resources have here.
    pub(crate) fn yarn_executor_amounts(&self) -> Result<Vec<(ResourceName, Located<u64>)>, ConfigError> {
        let (key, renamed) = (&keys::YARN_EXECUTOR_AMOUNT, self.device_types()?);
        let types = || renamed.iter().map(|(name, it)| (name.as_str(), it.as_str())).chain(DEVICE_TYPES);
        let translate = |(name, amount): (ResourceName, Located<YarnAmount>)| {
            if !amount.value.unit.is_empty() {
                let message = format!(
                    "{}; units are not converted here, so write a bare number in the workers' units",
                    amount.place
                );
                return Err(ConfigError::new(Problem::BadValue(key.spec.name), message));
            }
            let device = types().find(|(_, yarn_type)| *yarn_type == name.as_str());
            Ok((device.map_or(name, |(device, _)| known_name(device)), amount.map(|amount| amount.amount)))
        };
        self.yarn_amounts(key)?.into_iter().map(translate).collect()
    }
}

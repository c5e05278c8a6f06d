//! What a Spark application's settings say to Allot.

use std::collections::BTreeMap;

use allot_core::{Amount, Criteria, DrivenDemand, Mib, Request, ResourceName};

use crate::{ConfigError, Located, Problem, Settings, keys};

/// How a Spark application's executors are asked for and started.
#[derive(Debug, Clone)]
pub struct SparkSettings {
    /// Its default profile.
    pub executors: DrivenDemand,
    /// What an executor of any profile gets in place of one whole device.
    pub shares: BTreeMap<ResourceName, Amount>,
    /// Whether its processes see only their own GPUs, numbered from 0.
    pub narrow_gpus: bool,
    /// Whether to wait even if no known worker could hold an executor.
    pub wait_for_workers: bool,
}

/// How a Spark driver is submitted.
#[derive(Debug, Clone)]
pub struct DriverSettings {
    /// What it needs.
    pub request: Request,
    /// Whether it is started again when it fails or is lost.
    pub supervise: bool,
    /// Whether the submitter stays until it has ended.
    pub wait_for_end: bool,
    /// As in [`SparkSettings`].
    pub narrow_gpus: bool,
    /// As in [`SparkSettings`].
    pub wait_for_workers: bool,
}

impl Settings {
    fn shares(&self) -> Result<BTreeMap<ResourceName, Located<Amount>>, ConfigError> {
        let mut shares = self.by_resource(&keys::EXECUTOR_SHARE)?;
        if let Some(size) = self.located(&keys::EXECUTOR_GPU_MEMORY)?
            && let Some(other) = shares.insert(ResourceName::gpu(), size.clone().map(Amount::Memory))
        {
            let message = format!("{}, but {}; both say how much of a card, so keep one", size.place, other.place);
            return Err(ConfigError::new(Problem::BadValue(keys::EXECUTOR_GPU_MEMORY.spec.name), message));
        }
        Ok(shares)
    }

    /// A Spark application's default profile.
    pub fn driven(&self) -> Result<DrivenDemand, ConfigError> {
        let amounts = self.executor_amounts()?.into_iter().filter(|(_, count)| count.value > 0);
        let mut resources: BTreeMap<_, _> = amounts.map(|(name, count)| (name, Amount::Whole(count.value))).collect();
        for (name, share) in self.shares()? {
            match resources.get_mut(&name) {
                Some(amount @ Amount::Whole(1)) => *amount = share.value,
                // Another profile may ask for it.
                None if self.value(&keys::DYNAMIC_ALLOCATION)? => {}
                _ => {
                    let message = format!(
                        "{}, but a share is part of one device; set spark.executor.resource.{name}.amount=1",
                        share.place
                    );
                    return Err(ConfigError::new(Problem::BadValue(keys::EXECUTOR_SHARE.spec.name), message));
                }
            }
        }
        Ok(DrivenDemand {
            executor_cores: self.optional(&keys::EXECUTOR_CORES)?,
            executor_memory: self.optional(&keys::EXECUTOR_MEMORY)?.unwrap_or(Mib(1024)),
            executor_resources: resources,
            criteria: self.criteria()?,
            max_cores: self.optional(&keys::MAX_CORES)?,
            max_executors: self.optional(&keys::INSTANCES)?,
            together: 0,
            service_memory: self
                .value(&keys::SHUFFLE_SERVICE)?
                .then(|| self.value(&keys::SHUFFLE_MEMORY))
                .transpose()?,
        })
    }

    /// A running Spark application's view.
    pub fn spark(&self) -> Result<SparkSettings, ConfigError> {
        Ok(SparkSettings {
            executors: self.driven()?,
            shares: self.shares()?.into_iter().map(|(name, it)| (name, it.value)).collect(),
            narrow_gpus: self.value(&keys::NARROW_GPUS)?,
            wait_for_workers: self.value(&keys::WAIT_FOR_WORKERS)?,
        })
    }

    /// Whether the driver is to run on a worker.
    pub fn is_cluster_mode(&self) -> Result<bool, ConfigError> {
        self.value(&keys::DEPLOY_MODE)
    }

    /// The view of whoever submits a driver in cluster mode.
    pub fn driver(&self) -> Result<DriverSettings, ConfigError> {
        self.require_suffixes(&keys::DRIVER_AMOUNT.spec)?;
        let amounts = self.by_resource(&keys::DRIVER_AMOUNT)?.into_iter().filter(|(_, count)| count.value > 0);
        let mut request = Request {
            cores: self.value(&keys::DRIVER_CORES)?,
            memory: self.value(&keys::DRIVER_MEMORY)?,
            resources: amounts.map(|(name, count)| (name, Amount::Whole(count.value))).collect(),
            criteria: Criteria::default(),
        };
        request.criteria.constraints.extend(self.optional(&keys::DRIVER_WHERE)?.unwrap_or_default());
        self.require_resources_for(&request)?;
        Ok(DriverSettings {
            request,
            supervise: self.value(&keys::SUPERVISE)?,
            wait_for_end: self.value(&keys::WAIT_FOR_END)?,
            narrow_gpus: self.value(&keys::NARROW_GPUS)?,
            wait_for_workers: self.value(&keys::WAIT_FOR_WORKERS)?,
        })
    }

    /// Every key with its winning value, secrets included.
    pub fn unredacted(&self) -> BTreeMap<String, String> {
        self.winners().map(|entry| (entry.key.clone(), entry.value.clone())).collect()
    }

    /// Tells whether a key, a value or an option may be or hold a secret, by `spark.redaction.regex`. If that uses
    /// what only Java's expressions have, anything may.
    pub fn secret_detector(&self) -> impl Fn(&str) -> bool + use<> {
        let patterns = [self, &Self::default()].map(|settings| settings.value(&keys::REDACTION).ok());
        move |text: &str| patterns.iter().any(|pattern| pattern.as_ref().is_none_or(|it| it.is_match(text)))
    }
}

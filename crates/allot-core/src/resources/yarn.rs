//! Spark's resource settings as YARN container requests.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use crate::ids::ResourceName;
use crate::resources::Mib;
use crate::text::quoted;

const UNITS: [&str; 14] = ["p", "n", "u", "m", "k", "M", "G", "T", "P", "Ki", "Mi", "Gi", "Ti", "Pi"];
const MEMORY_TYPES: [&str; 3] = ["memory", "memory-mb", "mb"];
const CORE_TYPES: [&str; 3] = ["cores", "vcores", "cpu-vcores"];
const LEAST_OVERHEAD: Mib = Mib(384);

/// An amount of a YARN resource type. Units are never converted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct YarnAmount {
    /// How many.
    pub amount: u64,
    /// One of YARN's units, or empty.
    pub unit: &'static str,
}

/// Settings that YARN would not take.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum YarnError {
    /// An amount is not a whole number.
    #[error("write a whole number, and directly after it a unit if there is one, as in 2 or 5G")]
    BadAmount,
    /// The unit that YARN does not have.
    #[error("{0} is not a unit of YARN's; use one of {units}", units = UNITS.join(", "))]
    BadUnit(String),
    /// The key that sets a type which Spark sets itself, and the key to use.
    #[error("{0} sets a type that Spark requests itself; use {1}")]
    Reserved(String, String),
    /// The type that the cluster lacks, and those that it has.
    #[error("YARN does not know the type {0} (it knows {1}); add it to yarn.resource-types, or do not ask for it")]
    UnknownType(String, String),
}

impl YarnAmount {
    /// Reads an amount as YARN's own files have it, where `p` is pico.
    pub fn from_yarn(text: &str) -> Result<Self, YarnError> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let amount = number.parse().ok().filter(|_| unit.trim_start().chars().all(|c| c.is_ascii_alphabetic()));
        let (amount, unit) = (amount.ok_or(YarnError::BadAmount)?, unit.trim_start());
        let known = UNITS.iter().chain(&[""]).find(|known| **known == unit);
        Ok(Self { amount, unit: known.ok_or_else(|| YarnError::BadUnit(quoted(unit)))? })
    }
}

/// Reads an amount as Spark's settings have it, where `g`, `t` and `p` stand for `G`, `T` and `P`.
impl FromStr for YarnAmount {
    type Err = YarnError;

    fn from_str(text: &str) -> Result<Self, YarnError> {
        let text = text.trim();
        let is_large = matches!(text.trim_start_matches(|c: char| c.is_ascii_digit()), "g" | "t" | "p");
        Self::from_yarn(&if is_large { text.to_uppercase() } else { text.into() })
    }
}

/// What the settings say about the executor, the driver or the application master.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct YarnProcess {
    /// Cores.
    pub cores: u32,
    /// The heap.
    pub memory: Mib,
    /// Memory on top of the heap. If left out, a part of the heap and at least a minimum.
    pub overhead: Option<Mib>,
    /// That part, in millionths; a tenth if left out.
    pub overhead_millionths: Option<u64>,
    /// That minimum; 384 MiB if left out.
    pub least_overhead: Option<Mib>,
    /// Off-heap and Python memory.
    pub other_memory: Mib,
    /// `spark.{executor,driver}.resource.*.amount`.
    pub resources: BTreeMap<ResourceName, u64>,
    /// `spark.yarn.{executor,driver,am}.resource.*.amount`.
    pub yarn_resources: BTreeMap<String, YarnAmount>,
}

/// A Spark application as it would be submitted to YARN.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct YarnApplication {
    /// Whether the driver runs inside the application master.
    pub cluster_mode: bool,
    /// Each executor.
    pub executor: YarnProcess,
    /// The driver.
    pub driver: YarnProcess,
    /// The application master in client mode.
    pub am: YarnProcess,
    /// YARN's types for `gpu` and `fpga`, which are the only resources that are mapped.
    pub device_types: BTreeMap<ResourceName, String>,
}

/// One container request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct YarnContainer {
    /// The heap and all that comes on top of it.
    pub memory_mib: u64,
    /// Cores.
    pub vcores: u32,
    /// By YARN's type.
    pub resources: BTreeMap<String, YarnAmount>,
}

/// What an application asks YARN for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct YarnRequests {
    /// The application master's container.
    pub am: YarnContainer,
    /// Each executor's.
    pub executor: YarnContainer,
    /// Settings that do not do what they seem to.
    pub warnings: Vec<String>,
}

impl YarnApplication {
    /// The container requests. If the cluster's types besides memory and vcores are given, others are refused.
    pub fn requests(&self, cluster_types: Option<&BTreeSet<String>>) -> Result<YarnRequests, YarnError> {
        for (who, process) in [("executor", &self.executor), ("driver", &self.driver), ("am", &self.am)] {
            process.yarn_resources.keys().try_for_each(|name| self.check_not_reserved(who, name))?;
        }
        let mut warnings = Vec::new();
        let executor = self.container("executor", &self.executor, &mut warnings);
        let (who, process) = if self.cluster_mode { ("driver", &self.driver) } else { ("am", &self.am) };
        let am = self.container(who, process, &mut warnings);
        for name in self.driver.resources.iter().filter(|(_, count)| **count > 0 && !self.cluster_mode).map(|it| it.0) {
            warnings.push(format!(
                "spark.driver.resource.{name}.amount is not requested from YARN: in client mode the driver runs where \
                 it is started"
            ));
        }
        let mut requested = executor.resources.keys().chain(am.resources.keys());
        if let Some(known) = cluster_types
            && let Some(unknown) = requested.find(|name| !known.contains(*name))
        {
            let known: Vec<_> = ["memory-mb", "vcores"].into_iter().chain(known.iter().map(String::as_str)).collect();
            return Err(YarnError::UnknownType(unknown.clone(), known.join(", ")));
        }
        Ok(YarnRequests { am, executor, warnings })
    }

    fn check_not_reserved(&self, who: &str, name: &str) -> Result<(), YarnError> {
        let instead = match self.device_types.iter().find(|(_, yarn_type)| *yarn_type == name && who != "am") {
            Some((resource, _)) => format!("resource.{resource}.amount"),
            None if MEMORY_TYPES.contains(&name) => "memory".into(),
            None if CORE_TYPES.contains(&name) => "cores".into(),
            None => return Ok(()),
        };
        let owner = if who == "am" { "yarn.am" } else { who };
        Err(YarnError::Reserved(format!("spark.yarn.{who}.resource.{name}.amount"), format!("spark.{owner}.{instead}")))
    }

    fn container(&self, who: &str, process: &YarnProcess, warnings: &mut Vec<String>) -> YarnContainer {
        let mut resources = process.yarn_resources.clone();
        for (name, YarnAmount { amount, .. }) in resources.iter().filter(|(_, it)| it.unit == "m") {
            warnings.push(format!(
                "spark.yarn.{who}.resource.{name}.amount is {amount}m, and to YARN m means one thousandth; \
                 write {amount}Mi for mebibytes"
            ));
        }
        for (name, &amount) in process.resources.iter().filter(|(_, amount)| **amount > 0) {
            match self.device_types.get(name) {
                Some(yarn_type) => drop(resources.insert(yarn_type.clone(), YarnAmount { amount, unit: "" })),
                None if resources.contains_key(name.as_str()) => {}
                None => warnings.push(format!(
                    "spark.{who}.resource.{name}.amount is not requested from YARN, since only gpu and fpga are \
                     mapped; set spark.yarn.{who}.resource.{name}.amount too"
                )),
            }
        }
        let heap = u64::from(process.memory.0);
        let part = heap.saturating_mul(process.overhead_millionths.unwrap_or(100_000)) / 1_000_000;
        let least = process.least_overhead.unwrap_or(LEAST_OVERHEAD);
        let overhead = process.overhead.map_or(part.max(least.0.into()), |overhead| overhead.0.into());
        YarnContainer {
            memory_mib: heap + overhead + u64::from(process.other_memory.0),
            vcores: process.cores,
            resources,
        }
    }
}

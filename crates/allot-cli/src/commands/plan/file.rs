//! The file that `allot plan` reads.

use std::collections::BTreeMap;

use allot_core::{Address, Device, Inventory, Mib, Quantity, Resource, WorkerId};
use allot_devices::attributes_from_json;
use serde::Deserialize;
use serde_json::Value;

/// Settings are text, but a bare number or `true` means the same.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Conf(BTreeMap<String, Value>);

impl Conf {
    pub(super) fn pairs(self) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter().map(|(key, value)| (key, text(value)))
    }
}

fn text(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"workers\" and \"apps\"")]
pub(super) struct PlanFile {
    #[serde(default)]
    pub(super) master_conf: Conf,
    pub(super) workers: Vec<Worker>,
    pub(super) apps: Vec<App>,
    pub(super) then: Option<Vec<Step>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a worker")]
pub(super) struct Worker {
    pub(super) id: String,
    cores: u32,
    memory_mib: u32,
    #[serde(default)]
    resources: BTreeMap<String, Vec<Value>>,
    #[serde(default)]
    quantities: BTreeMap<String, u64>,
    /// By resource and address.
    #[serde(default)]
    attributes: BTreeMap<String, BTreeMap<String, BTreeMap<String, Value>>>,
    #[serde(default)]
    labels: Conf,
}

#[derive(Debug, Default, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    #[default]
    Spark,
    Command,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an application")]
pub(super) struct App {
    pub(super) id: String,
    #[serde(default)]
    pub(super) kind: Kind,
    #[serde(default)]
    pub(super) conf: Conf,
    pub(super) executor_limit: Option<u32>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    AddWorker(Worker),
    FinishApp(String),
}

impl Worker {
    /// Far above any machine, and low enough that a plan with one executor for each core ends promptly.
    const MAX_CORES: u32 = 100_000;

    pub(super) fn read(mut self) -> anyhow::Result<(WorkerId, Inventory)> {
        anyhow::ensure!(self.cores <= Self::MAX_CORES, "it has more than the limit of {} cores", Self::MAX_CORES);
        let mut resources = BTreeMap::new();
        for (name, count) in self.quantities {
            resources.insert(name.parse()?, Resource::Quantity(Quantity { count, units: String::new() }));
        }
        for (name, addresses) in self.resources {
            let device = |address: Value| {
                anyhow::ensure!(
                    address.is_string() || address.is_u64(),
                    "{address} is not an address; write it like \"0\""
                );
                let address: Address = text(address).parse()?;
                let described = self.attributes.get_mut(&name).and_then(|all| all.remove(address.as_str()));
                Ok(Device { address, attributes: attributes_from_json(described.unwrap_or_default()) })
            };
            let devices = Resource::Devices(addresses.into_iter().map(device).collect::<anyhow::Result<_>>()?);
            anyhow::ensure!(resources.insert(name.parse()?, devices).is_none(), "{name} is a quantity too; keep one");
        }
        if let Some((name, address)) = self.attributes.iter().find_map(|(name, all)| Some((name, all.keys().next()?))) {
            anyhow::bail!("it has attributes for {name:?} {address:?}, which is not among its resources");
        }
        let labels = self.labels.pairs().collect();
        let inventory = Inventory { cores: self.cores, memory: Mib(self.memory_mib), resources, labels };
        inventory.validate()?;
        Ok((self.id.parse()?, inventory))
    }
}

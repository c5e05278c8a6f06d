//! What is offered, asked for and granted.

use std::collections::BTreeMap;

use allot_core::Share;
use allot_proto::v1;
use allot_proto::words::word;
use serde::Serialize;

#[derive(Serialize)]
pub struct Inventory {
    cores: u32,
    memory_mib: u32,
    /// The addresses of each resource.
    resources: BTreeMap<String, Vec<String>>,
    quantities: BTreeMap<String, Quantity>,
    labels: BTreeMap<String, String>,
}

#[derive(Serialize)]
struct Quantity {
    count: u64,
    units: String,
}

impl From<v1::Inventory> for Inventory {
    fn from(v1::Inventory { cores, memory_mib, resources, quantities, labels }: v1::Inventory) -> Self {
        let addresses = |list: v1::DeviceList| list.devices.into_iter().map(|device| device.address).collect();
        let quantity = |v1::Quantity { count, units }| Quantity { count, units };
        Self {
            cores,
            memory_mib,
            resources: resources.into_iter().map(|(name, list)| (name, addresses(list))).collect(),
            quantities: quantities.into_iter().map(|(name, it)| (name, quantity(it))).collect(),
            labels,
        }
    }
}

#[derive(Serialize)]
pub struct Grant {
    cores: u32,
    memory_mib: u32,
    #[serde(flatten)]
    holdings: Holdings,
}

impl From<v1::Grant> for Grant {
    fn from(grant: v1::Grant) -> Self {
        Self { cores: grant.cores, memory_mib: grant.memory_mib, holdings: grant.into() }
    }
}

/// The devices and quantities of a grant.
#[derive(Default, Serialize)]
pub(super) struct Holdings {
    /// The addresses of each resource.
    resources: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    shares: BTreeMap<String, f64>,
    /// By resource and address.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    address_shares: BTreeMap<String, BTreeMap<String, Option<f64>>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    quantities: BTreeMap<String, u64>,
}

impl From<v1::Grant> for Holdings {
    fn from(grant: v1::Grant) -> Self {
        let mut holdings = Self { quantities: grant.quantities, ..Self::default() };
        for (name, devices) in grant.resources {
            if let Some(share) = Share::from_units(devices.share_units).filter(|share| *share != Share::WHOLE) {
                holdings.shares.insert(name.clone(), share.to_f64());
            }
            for (address, units) in devices.addresses.iter().zip(&devices.address_share_units) {
                let shares = holdings.address_shares.entry(name.clone()).or_default();
                shares.insert(address.clone(), Share::from_units(*units).map(Share::to_f64));
            }
            holdings.resources.insert(name, devices.addresses);
        }
        holdings
    }
}

/// These fields appear only if any of them is set.
#[derive(Serialize)]
pub(super) struct Criteria {
    #[serde(rename = "where")]
    constraints: Vec<String>,
    alike: bool,
    link: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    prefer: Vec<String>,
}

impl From<v1::Criteria> for Criteria {
    fn from(criteria: v1::Criteria) -> Self {
        let link = (criteria.link() != v1::Link::Unspecified).then(|| word(criteria.link().as_str_name()));
        Self { constraints: criteria.constraints, alike: criteria.alike, link, prefer: criteria.preferences }
    }
}

#[derive(Serialize)]
pub(super) struct Request {
    cores: u32,
    memory_mib: u32,
    resources: BTreeMap<String, String>,
    #[serde(flatten)]
    criteria: Option<Criteria>,
}

impl From<v1::Request> for Request {
    fn from(v1::Request { cores, memory_mib, resources, criteria }: v1::Request) -> Self {
        Self { cores, memory_mib, resources, criteria: criteria.map(Into::into) }
    }
}

#[derive(Serialize)]
pub struct Profile {
    executor: ExecutorNeeds,
    task: TaskNeeds,
}

#[derive(Serialize)]
struct ExecutorNeeds {
    #[serde(skip_serializing_if = "Option::is_none")]
    cores: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_mib: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_overhead_mib: Option<u32>,
    resources: BTreeMap<String, ExecutorResource>,
}

#[derive(Serialize)]
struct ExecutorResource {
    amount: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    discovery_script: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vendor: Option<String>,
}

#[derive(Serialize)]
struct TaskNeeds {
    cpus: String,
    memory_mib: u32,
    resources: BTreeMap<String, String>,
    #[serde(flatten)]
    criteria: Option<Criteria>,
}

impl From<v1::ResourceProfile> for Profile {
    fn from(profile: v1::ResourceProfile) -> Self {
        let resource = |v1::ExecutorResourceRequest { amount, discovery_script, vendor }| ExecutorResource {
            amount,
            discovery_script,
            vendor,
        };
        Self {
            executor: ExecutorNeeds {
                cores: profile.executor_cores,
                memory_mib: profile.executor_memory_mib,
                memory_overhead_mib: profile.executor_memory_overhead_mib,
                resources: profile.executor_resources.into_iter().map(|(name, it)| (name, resource(it))).collect(),
            },
            task: TaskNeeds {
                cpus: if profile.task_cpus.is_empty() { "1".into() } else { profile.task_cpus },
                memory_mib: profile.task_memory_mib,
                resources: profile.task_resources,
                criteria: profile.criteria.map(Into::into),
            },
        }
    }
}

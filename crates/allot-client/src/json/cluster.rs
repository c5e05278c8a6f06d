//! A cluster's totals, workers and devices.

use std::collections::BTreeMap;

use allot_proto::v1;
use allot_proto::words::word;
use serde::Serialize;

use super::{Inventory, list, unless_empty};

#[derive(Serialize)]
pub struct Status {
    cluster_id: String,
    version: String,
    leader: Option<String>,
    outage: bool,
    store_trouble: Option<String>,
    warnings: Vec<String>,
    history_bytes: u64,
    workers: WorkerCounts,
    cores: Option<Usage<u64>>,
    memory_mib: Option<Usage<u64>>,
    resources: BTreeMap<String, Usage<f64>>,
    unavailable_devices: BTreeMap<String, u64>,
    apps: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct WorkerCounts {
    alive: u64,
    disconnected: u64,
    lost: u64,
}

#[derive(Serialize)]
struct Usage<Amount> {
    total: u64,
    used: Amount,
}

impl From<&v1::GetStatusResponse> for Status {
    fn from(status: &v1::GetStatusResponse) -> Self {
        let whole = |usage: v1::Usage| Usage { total: usage.total as u64, used: usage.used as u64 };
        let shared = |usage: &v1::Usage| Usage { total: usage.total as u64, used: usage.used };
        Self {
            cluster_id: status.cluster_id.clone(),
            version: status.version.clone(),
            leader: unless_empty(&status.leader),
            outage: status.outage,
            store_trouble: unless_empty(&status.store_trouble),
            warnings: status.warnings.clone(),
            history_bytes: status.history_bytes,
            workers: WorkerCounts {
                alive: status.alive_workers,
                disconnected: status.disconnected_workers,
                lost: status.lost_workers,
            },
            cores: status.cores.map(whole),
            memory_mib: status.memory_mib.map(whole),
            resources: status.resources.iter().map(|(name, usage)| (name.clone(), shared(usage))).collect(),
            unavailable_devices: status.unavailable_devices.clone(),
            apps: status.applications.clone(),
        }
    }
}

#[derive(Serialize)]
pub struct Worker {
    id: String,
    host: String,
    state: String,
    connected: bool,
    stopped: bool,
    pauses: Vec<Pause>,
    trouble: Option<String>,
    cordon: Option<String>,
    reserved_for: Option<String>,
    warnings: Vec<String>,
    #[serde(flatten)]
    inventory: Inventory,
    used: Used,
}

#[derive(Serialize)]
struct Pause {
    app: String,
    user: Option<String>,
    devices: Vec<String>,
    reason: String,
}

impl From<&v1::Pause> for Pause {
    fn from(pause: &v1::Pause) -> Self {
        Self {
            app: pause.app_id.clone(),
            user: unless_empty(&pause.user),
            devices: pause.devices.clone(),
            reason: pause.reason.clone(),
        }
    }
}

#[derive(Serialize)]
struct Used {
    cores: u64,
    memory_mib: u64,
    resources: BTreeMap<String, f64>,
}

impl From<&v1::Worker> for Worker {
    fn from(worker: &v1::Worker) -> Self {
        Self {
            id: worker.id.clone(),
            host: worker.host.clone(),
            state: word(worker.state().as_str_name()),
            connected: worker.connected,
            stopped: worker.stopped,
            pauses: worker.pauses.iter().map(Into::into).collect(),
            trouble: unless_empty(&worker.trouble),
            cordon: worker.cordon.clone(),
            reserved_for: unless_empty(&worker.reserved_for),
            warnings: worker.warnings.clone(),
            inventory: worker.inventory.clone().unwrap_or_default().into(),
            used: Used {
                cores: worker.used_cores,
                memory_mib: worker.used_memory_mib,
                resources: worker.used_resources.clone(),
            },
        }
    }
}

#[derive(Serialize)]
pub struct Device {
    worker: String,
    resource: String,
    address: String,
    used: f64,
    health: String,
    reason: Option<String>,
    cordon: Option<String>,
    attributes: BTreeMap<String, Option<Attribute>>,
    holders: Vec<Holder>,
    utilisation_percent: Option<u32>,
    memory_used_mib: Option<u32>,
    processes: Vec<Process>,
}

impl From<&v1::DeviceUsage> for Device {
    fn from(usage: &v1::DeviceUsage) -> Self {
        let device = usage.device.clone().unwrap_or_default();
        let load = usage.load.clone().unwrap_or_default();
        Self {
            worker: usage.worker_id.clone(),
            resource: usage.resource.clone(),
            address: device.address,
            used: usage.used,
            health: usage.health.clone(),
            reason: unless_empty(&usage.reason),
            cordon: usage.cordon.clone(),
            attributes: device.attributes.into_iter().map(|(name, it)| (name, it.value.map(Into::into))).collect(),
            holders: usage
                .holders
                .iter()
                .map(|it| Holder {
                    app: it.app_id.clone(),
                    amount: it.amount,
                    user: unless_empty(&it.user),
                    deadline_unix_ms: it.deadline_unix_ms,
                })
                .collect(),
            utilisation_percent: load.utilisation_percent,
            memory_used_mib: load.memory_used_mib,
            processes: list(&load.processes),
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Attribute {
    Text(String),
    Integer(i64),
    Flag(bool),
}

impl From<v1::attribute::Value> for Attribute {
    fn from(value: v1::attribute::Value) -> Self {
        match value {
            v1::attribute::Value::Text(text) => Self::Text(text),
            v1::attribute::Value::Integer(number) => Self::Integer(number),
            v1::attribute::Value::Flag(flag) => Self::Flag(flag),
        }
    }
}

#[derive(Serialize)]
struct Holder {
    app: String,
    amount: f64,
    user: Option<String>,
    deadline_unix_ms: Option<u64>,
}

#[derive(Serialize)]
struct Process {
    pid: u32,
    name: Option<String>,
    memory_mib: Option<u32>,
    app: Option<String>,
    foreign: bool,
}

impl From<&v1::DeviceProcess> for Process {
    fn from(process: &v1::DeviceProcess) -> Self {
        Self {
            pid: process.pid,
            name: unless_empty(&process.name),
            memory_mib: process.memory_mib,
            app: unless_empty(&process.app_id),
            foreign: process.foreign,
        }
    }
}

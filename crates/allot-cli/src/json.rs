//! The output of `--json`. Scripts depend on these fields, so they are only ever added to.

use allot_core::{Exit, Share};
use allot_proto::v1::{self, attribute};
use serde_json::{Value, json};

use crate::following::reason;

/// An enum value's last word, such as `alive` for `WORKER_STATE_ALIVE`.
pub(crate) fn word(name: &str) -> String {
    name.rsplit('_').next().unwrap_or(name).to_lowercase()
}

fn object<'a, T: 'a>(map: impl IntoIterator<Item = (&'a String, T)>, value: impl Fn(T) -> Value) -> Value {
    map.into_iter().map(|(key, item)| (key.clone(), value(item))).collect()
}

pub(crate) fn inventory(inventory: &v1::Inventory) -> Value {
    json!({
        "cores": inventory.cores,
        "memory_mib": inventory.memory_mib,
        "resources": object(&inventory.resources, |list| list.devices.iter().map(|it| it.address.as_str()).collect()),
        "quantities": object(&inventory.quantities, |it| json!({"count": it.count, "units": it.units})),
    })
}

/// `shares` and `quantities` appear only where there are any.
pub(crate) fn grant(grant: &v1::Grant) -> Value {
    let resources = object(&grant.resources, |devices| json!(devices.addresses));
    let mut value = json!({"cores": grant.cores, "memory_mib": grant.memory_mib, "resources": resources});
    for (name, devices) in &grant.resources {
        if let Some(share) = Share::from_units(devices.share_units).filter(|share| *share != Share::WHOLE) {
            value["shares"][name] = json!(share.to_f64());
        }
    }
    for (name, count) in &grant.quantities {
        value["quantities"][name] = json!(count);
    }
    value
}

pub(crate) fn status(status: &v1::GetStatusResponse) -> Value {
    let usage = |usage: &v1::Usage| json!({"total": usage.total as u64, "used": usage.used});
    let whole = |usage: Option<v1::Usage>| usage.map(|it| json!({"total": it.total as u64, "used": it.used as u64}));
    json!({
        "cluster_id": status.cluster_id,
        "version": status.version,
        "workers": {"alive": status.alive_workers, "disconnected": status.disconnected_workers, "lost": status.lost_workers},
        "cores": whole(status.cores),
        "memory_mib": whole(status.memory_mib),
        "resources": object(&status.resources, usage),
        "apps": status.applications,
    })
}

pub(crate) fn workers(workers: &[v1::Worker]) -> Value {
    let one = |worker: &v1::Worker| {
        let mut value = inventory(&worker.inventory.clone().unwrap_or_default());
        value["id"] = json!(worker.id);
        value["host"] = json!(worker.host);
        value["state"] = json!(word(worker.state().as_str_name()));
        value["connected"] = json!(worker.connected);
        value["used"] = json!({"cores": worker.used_cores, "memory_mib": worker.used_memory_mib, "resources": worker.used_resources});
        value
    };
    workers.iter().map(one).collect()
}

pub(crate) fn devices(devices: &[v1::DeviceUsage]) -> Value {
    let attribute = |attribute: &v1::Attribute| match &attribute.value {
        Some(attribute::Value::Text(text)) => json!(text),
        Some(attribute::Value::Integer(number)) => json!(number),
        Some(attribute::Value::Flag(flag)) => json!(flag),
        None => Value::Null,
    };
    let one = |usage: &v1::DeviceUsage| {
        let device = usage.device.clone().unwrap_or_default();
        json!({
            "worker": usage.worker_id,
            "resource": usage.resource,
            "address": device.address,
            "used": usage.used,
            "health": usage.health,
            "attributes": object(&device.attributes, attribute),
            "holders": usage.holders.iter().map(|it| json!({"app": it.app_id, "amount": it.amount})).collect::<Value>(),
        })
    };
    devices.iter().map(one).collect()
}

fn exit(exit: Option<&v1::Exit>) -> Value {
    match exit.cloned().map(Exit::from) {
        None => Value::Null,
        Some(Exit::Code(code)) => json!({"code": code}),
        Some(Exit::Signal(signal)) => json!({"signal": signal}),
        Some(other) => json!({"error": other.to_string()}),
    }
}

pub(crate) fn why(app: &v1::Application) -> Value {
    let reason = reason(app);
    json!({"id": app.id, "state": app.state().word(), "reason": reason.summary, "details": reason.details})
}

pub(crate) fn app(app: &v1::Application) -> Value {
    let executor = |executor: &v1::Executor| {
        let mut value = grant(&executor.grant.clone().unwrap_or_default());
        value["index"] = json!(executor.index);
        value["worker"] = json!(executor.worker_id);
        value["state"] = json!(word(executor.state().as_str_name()));
        value["exit"] = exit(executor.exit.as_ref());
        value
    };
    let (tasks, request) = (app.tasks.unwrap_or_default(), app.request.clone().unwrap_or_default());
    json!({
        "id": app.id,
        "name": app.name,
        "state": app.state().word(),
        "reason": reason(app).summary,
        "tasks": {"total": tasks.total, "finished": tasks.finished, "failed": tasks.failed},
        "command": app.argv,
        "directory": app.directory,
        "request": {"cores": request.cores, "memory_mib": request.memory_mib, "resources": request.resources},
        "executors": app.executors.iter().map(executor).collect::<Value>(),
        "exit": exit(app.exit.as_ref()),
        "submitted_unix_ms": app.submitted_unix_ms,
        "started_unix_ms": app.started_unix_ms,
        "ended_unix_ms": app.ended_unix_ms,
    })
}

pub(crate) fn apps(apps: &[v1::Application]) -> Value {
    apps.iter().map(app).collect()
}

//! The output of `--json`. Scripts depend on these fields, so they are only ever added to.

use allot_core::{Exit, Share};
use allot_proto::v1::{self, attribute};
use allot_proto::words::word;
use serde_json::{Value, json};

use crate::following::reason;

fn object<'a, T: 'a>(map: impl IntoIterator<Item = (&'a String, T)>, value: impl Fn(T) -> Value) -> Value {
    map.into_iter().map(|(key, item)| (key.clone(), value(item))).collect()
}

pub(crate) fn inventory(inventory: &v1::Inventory) -> Value {
    json!({
        "cores": inventory.cores,
        "memory_mib": inventory.memory_mib,
        "resources": object(&inventory.resources, |list| list.devices.iter().map(|it| it.address.as_str()).collect()),
        "quantities": object(&inventory.quantities, |it| json!({"count": it.count, "units": it.units})),
        "labels": inventory.labels,
    })
}

/// `shares`, `address_shares` and `quantities` appear only where there are any.
pub(crate) fn grant(grant: &v1::Grant) -> Value {
    let resources = object(&grant.resources, |devices| json!(devices.addresses));
    let mut value = json!({"cores": grant.cores, "memory_mib": grant.memory_mib, "resources": resources});
    for (name, devices) in &grant.resources {
        if let Some(share) = Share::from_units(devices.share_units).filter(|share| *share != Share::WHOLE) {
            value["shares"][name] = json!(share.to_f64());
        }
        for (address, units) in devices.addresses.iter().zip(&devices.address_share_units) {
            value["address_shares"][name][address] = json!(Share::from_units(*units).map(Share::to_f64));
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
        "leader": Some(&status.leader).filter(|it| !it.is_empty()),
        "outage": status.outage,
        "store_trouble": Some(&status.store_trouble).filter(|it| !it.is_empty()),
        "workers": {"alive": status.alive_workers, "disconnected": status.disconnected_workers, "lost": status.lost_workers},
        "cores": whole(status.cores),
        "memory_mib": whole(status.memory_mib),
        "resources": object(&status.resources, usage),
        "unavailable_devices": status.unavailable_devices,
        "apps": status.applications,
    })
}

pub(crate) fn worker(worker: &v1::Worker) -> Value {
    let mut value = inventory(&worker.inventory.clone().unwrap_or_default());
    value["id"] = json!(worker.id);
    value["host"] = json!(worker.host);
    value["state"] = json!(word(worker.state().as_str_name()));
    value["trouble"] = json!(Some(&worker.trouble).filter(|it| !it.is_empty()));
    value["cordon"] = json!(worker.cordon);
    value["reserved_for"] = json!(Some(&worker.reserved_for).filter(|it| !it.is_empty()));
    value["warnings"] = json!(worker.warnings);
    value["connected"] = json!(worker.connected);
    value["used"] =
        json!({"cores": worker.used_cores, "memory_mib": worker.used_memory_mib, "resources": worker.used_resources});
    value
}

pub(crate) fn workers(workers: &[v1::Worker]) -> Value {
    workers.iter().map(worker).collect()
}

pub(crate) fn device(usage: &v1::DeviceUsage) -> Value {
    let attribute = |attribute: &v1::Attribute| match &attribute.value {
        Some(attribute::Value::Text(text)) => json!(text),
        Some(attribute::Value::Integer(number)) => json!(number),
        Some(attribute::Value::Flag(flag)) => json!(flag),
        None => Value::Null,
    };
    let process = |it: &v1::DeviceProcess| {
        let [name, app] = [&it.name, &it.app_id].map(|text| Some(text).filter(|text| !text.is_empty()));
        json!({"pid": it.pid, "name": name, "memory_mib": it.memory_mib, "app": app, "foreign": it.foreign})
    };
    let (device, load) = (usage.device.clone().unwrap_or_default(), usage.load.clone().unwrap_or_default());
    json!({
        "worker": usage.worker_id,
        "resource": usage.resource,
        "address": device.address,
        "used": usage.used,
        "health": usage.health,
        "reason": Some(&usage.reason).filter(|it| !it.is_empty()),
        "cordon": usage.cordon,
        "attributes": object(&device.attributes, attribute),
        "holders": usage.holders.iter().map(|it| json!({"app": it.app_id, "amount": it.amount})).collect::<Value>(),
        "utilisation_percent": load.utilisation_percent,
        "memory_used_mib": load.memory_used_mib,
        "processes": load.processes.iter().map(process).collect::<Value>(),
    })
}

pub(crate) fn devices(devices: &[v1::DeviceUsage]) -> Value {
    devices.iter().map(device).collect()
}

fn exit(exit: Option<&v1::Exit>) -> Value {
    match exit.cloned().map(Exit::from) {
        None => Value::Null,
        Some(Exit::Code(code)) => json!({"code": code}),
        Some(Exit::Signal(signal)) => json!({"signal": signal}),
        Some(other) => json!({"error": other.to_string()}),
    }
}

/// Only what is set appears.
pub(crate) fn profile(profile: &v1::ResourceProfile) -> Value {
    let resource = |it: &v1::ExecutorResourceRequest| {
        without_nulls(json!({"amount": it.amount, "discovery_script": it.discovery_script, "vendor": it.vendor}))
    };
    let executor = json!({
        "cores": profile.executor_cores,
        "memory_mib": profile.executor_memory_mib,
        "memory_overhead_mib": profile.executor_memory_overhead_mib,
        "resources": object(&profile.executor_resources, resource),
    });
    let cpus = if profile.task_cpus.is_empty() { "1" } else { &profile.task_cpus };
    let task = json!({"cpus": cpus, "memory_mib": profile.task_memory_mib, "resources": profile.task_resources});
    let task = with_criteria(task, profile.criteria.as_ref());
    json!({"executor": without_nulls(executor), "task": task})
}

/// `where`, `alike` and `link` appear only if any of them is set.
fn with_criteria(mut value: Value, criteria: Option<&v1::Criteria>) -> Value {
    if let Some(it) = criteria {
        let link = (it.link() != v1::Link::Unspecified).then(|| word(it.link().as_str_name()));
        (value["where"], value["alike"], value["link"]) = (json!(it.constraints), json!(it.alike), json!(link));
    }
    value
}

fn without_nulls(mut value: Value) -> Value {
    value.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| !field.is_null()));
    value
}

fn counts(tasks: Option<v1::TaskCounts>) -> Value {
    let v1::TaskCounts { total, finished, failed, running, retried } = tasks.unwrap_or_default();
    json!({"total": total, "finished": finished, "failed": failed, "running": running, "retried": retried})
}

fn add_job(value: &mut Value, job: &v1::JobStatus) {
    let task = |stage: &str, task: u32, worker: &str, held: &Option<v1::Grant>| {
        let mut value = grant(&held.clone().unwrap_or_default());
        value
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|key, _| key != "cores" && key != "memory_mib"));
        (value["stage"], value["task"], value["worker"]) = (json!(stage), json!(task), json!(worker));
        value
    };
    let stage = |it: &v1::StageStatus| {
        json!({
            "name": it.name,
            "state": word(it.state().as_str_name()),
            "tasks": counts(it.tasks),
            "failed_tasks": it.failed_tasks,
            "unfinished_tasks": it.unfinished_tasks,
            "output": it.output,
            "retries": it.retries,
            "time_limit_ms": (it.time_limit_ms > 0).then_some(it.time_limit_ms),
            "profile": it.profile.as_ref().map(profile),
        })
    };
    let running = |it: &v1::RunningTask| {
        let mut value = task(&it.stage, it.task, &it.worker_id, &it.grant);
        value["executor"] = json!(it.executor_index);
        value
    };
    let failure = |it: &v1::FailedTask| {
        let last = it.last.clone().unwrap_or_default();
        let mut value = task(&it.stage, last.task, &it.worker_id, &last.grant);
        (value["exit"], value["stderr"]) = (exit(last.exit.as_ref()), json!(last.stderr));
        (value["attempts"], value["entry"]) = (json!(it.attempts), json!(it.entry));
        value
    };
    value["stages"] = job.stages.iter().map(stage).collect();
    value["running"] = job.running.iter().map(running).collect();
    value["failures"] = job.failures.iter().map(failure).collect();
}

fn dismissal(executor: &v1::Executor) -> Option<&'static str> {
    match executor.dismissal() {
        v1::Dismissal::Unspecified => None,
        v1::Dismissal::Unwanted => Some("unwanted"),
        v1::Dismissal::WorkerLost => Some("worker_lost"),
        v1::Dismissal::Drain => Some("drain"),
    }
}

fn add_driven(value: &mut Value, driven: &v1::DrivenStatus) {
    let target = |it: &v1::ExecutorTarget| {
        let v1::Request { cores, memory_mib, resources, criteria } = it.request.clone().unwrap_or_default();
        let cores = (cores > 0).then_some(cores);
        let (id, count) = (it.profile_id, it.count);
        let value =
            json!({"profile": id, "count": count, "cores": cores, "memory_mib": memory_mib, "resources": resources});
        with_criteria(value, criteria.as_ref())
    };
    let if_any = |text: &str| json!((!text.is_empty()).then_some(text));
    value["targets"] = driven.targets.iter().map(target).collect();
    value["max_cores"] = json!(driven.max_cores);
    (value["ui_url"], value["driver"]) = (if_any(&driven.ui_url), if_any(&driven.driver_app_id));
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
        if app.driven.is_some() {
            value["profile"] = json!(executor.profile_id);
            value["dismissal"] = json!(dismissal(executor));
        }
        value
    };
    let v1::Request { cores, memory_mib, resources, criteria } = app.request.clone().unwrap_or_default();
    let request = json!({"cores": cores, "memory_mib": memory_mib, "resources": resources});
    let mut value = json!({
        "id": app.id,
        "name": app.name,
        "user": Some(&app.user).filter(|it| !it.is_empty()),
        "priority": app.priority,
        "gang": Some(app.gang_size).filter(|it| *it > 0),
        "state": app.state().word(),
        "reason": reason(app).summary,
        "tasks": counts(app.tasks),
        "command": app.argv,
        "directory": app.directory,
        "request": with_criteria(request, criteria.as_ref()),
        "executors": app.executors.iter().map(executor).collect::<Value>(),
        "exit": exit(app.exit.as_ref()),
        "submitted_unix_ms": app.submitted_unix_ms,
        "started_unix_ms": app.started_unix_ms,
        "ended_unix_ms": app.ended_unix_ms,
    });
    app.job.iter().for_each(|job| add_job(&mut value, job));
    app.driven.iter().for_each(|driven| add_driven(&mut value, driven));
    value
}

pub(crate) fn apps(apps: &[v1::Application]) -> Value {
    apps.iter().map(app).collect()
}

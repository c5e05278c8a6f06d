//! The tables of a cluster's workers and devices.

use allot_core::{Device, Inventory, Request, Resource, attribute};
use allot_proto::v1;
use allot_proto::words::{gib, joined, number, remarks, shortened, word};

use super::{NAME_WIDTH, table};
use crate::output::console::plain;
use crate::output::times::{now_ms, span};

fn attributes(device: &Device) -> String {
    joined(device.attributes.iter().map(|(key, value)| format!("{key}={value}")))
}

/// What a worker offers, on one line.
pub(crate) fn offer(inventory: &Inventory) -> String {
    let resources = inventory.resources.iter().map(|(name, resource)| match resource {
        Resource::Devices(devices) => format!("{} {name}", devices.len()),
        Resource::Quantity(quantity) => format!("{} {name}", quantity.count),
    });
    let machine = Request { cores: inventory.cores, memory: inventory.memory, ..Request::default() };
    plain(&joined(resources.chain([machine.to_string()])))
}

pub(crate) fn inventory(inventory: &Inventory) -> String {
    let devices: Vec<_> =
        inventory.devices().map(|(name, it)| vec![name.to_string(), it.address.to_string(), attributes(it)]).collect();
    let listing =
        if devices.is_empty() { "no devices".into() } else { table(&["RESOURCE", "ADDRESS", "ATTRIBUTES"], devices) };
    let labels = joined(inventory.labels.iter().map(|(key, value)| format!("{key}={value}")));
    format!("this worker would offer {}\nits labels are {}\n{listing}", offer(inventory), plain(&labels))
}

pub(crate) fn status(status: &v1::GetStatusResponse) -> String {
    let row = |name: &str, text: String| vec![name.to_owned(), text];
    let usage = |usage: &v1::Usage| format!("{} of {} in use", number(usage.used), number(usage.total));
    let memory = status.memory_mib.unwrap_or_default();
    let away = match status.disconnected_workers {
        0 => String::new(),
        count => format!(" ({count} not connected)"),
    };
    let states = ["running", "waiting", "finished", "failed", "killed"];
    let mut rows = vec![
        row("cluster", format!("{} (Allot {})", status.cluster_id, status.version)),
        row("workers", format!("{} alive{away}, {} lost", status.alive_workers, status.lost_workers)),
        row("apps", joined(states.map(|state| format!("{} {state}", status.applications.get(state).unwrap_or(&0))))),
        row("cores", usage(&status.cores.unwrap_or_default())),
        row("memory", format!("{} of {} GiB in use", gib(memory.used), gib(memory.total))),
    ];
    rows.extend(status.warnings.iter().map(|warning| row("warning", warning.clone())));
    if !status.store_trouble.is_empty() {
        rows.insert(1, row("store", format!("cannot be written: {}", status.store_trouble)));
    }
    if status.outage {
        rows.insert(2, row("outage", "most workers are silent, so none counts as lost yet".into()));
    }
    if !status.leader.is_empty() {
        rows.insert(1, row("leader", status.leader.clone()));
    }
    rows.extend(status.resources.iter().map(|(name, it)| row(name, usage(it))));
    if !status.unavailable_devices.is_empty() {
        let counts = status.unavailable_devices.iter().map(|(health, count)| format!("{count} {health}"));
        rows.push(row("devices", joined(counts)));
    }
    table(&[], rows)
}

pub(crate) fn workers(workers: &[v1::Worker]) -> String {
    let row = |worker: &v1::Worker| {
        let inventory = worker.inventory.clone().unwrap_or_default();
        let devices = inventory.resources.iter().map(|(name, list)| (name, list.devices.len() as u64));
        let resources = devices.chain(inventory.quantities.iter().map(|(name, it)| (name, it.count)));
        let used = |name: &String| number(worker.used_resources.get(name).copied().unwrap_or(0.0));
        let remark = match worker.state() {
            _ if worker.stopped => "",
            v1::WorkerState::Lost => "",
            _ if !worker.connected => " (not connected)",
            _ if !worker.trouble.is_empty() => " (cannot start work)",
            _ if !worker.pauses.is_empty() => " (paused for some work)",
            _ if !worker.reserved_for.is_empty() => &format!(" (reserved for {})", worker.reserved_for),
            _ => "",
        };
        let state = match (worker.state(), worker.cordon.as_deref()) {
            _ if worker.stopped => "stopped".into(),
            (v1::WorkerState::Draining, Some("")) => "cordoned".into(),
            (v1::WorkerState::Draining, Some(reason)) => format!("cordoned: {}", shortened(reason, NAME_WIDTH)),
            (state, _) => word(state.as_str_name()),
        };
        vec![
            worker.id.clone(),
            worker.host.clone(),
            state + remark,
            format!("{}/{}", worker.used_cores, inventory.cores),
            format!("{}/{} GiB", gib(worker.used_memory_mib as f64), gib(inventory.memory_mib.into())),
            joined(resources.map(|(name, total)| format!("{name} {}/{total}", used(name)))),
        ]
    };
    let warnings = workers.iter().flat_map(|it| {
        let trouble = (it.connected && !it.trouble.is_empty()).then(|| it.trouble.clone());
        trouble.into_iter().chain(remarks(it)).map(|text| plain(&format!("{}: {text}", it.id)))
    });
    let header = ["ID", "HOST", "STATE", "CORES USED", "MEMORY USED", "RESOURCES USED"];
    [table(&header, workers.iter().map(row))].into_iter().chain(warnings).collect::<Vec<_>>().join("\n")
}

pub(crate) fn worker(worker: &v1::Worker) -> String {
    workers(std::slice::from_ref(worker))
}

/// Why it is not healthy, or else what is on it that is not ours.
fn remark(usage: &v1::DeviceUsage) -> String {
    let foreign = usage.load.iter().flat_map(|load| &load.processes).filter(|process| process.foreign);
    match foreign.map(|it| format!("{} {}", it.pid, it.name).trim_end().into()).collect::<Vec<String>>() {
        foreign if usage.reason.is_empty() && !foreign.is_empty() => format!("not ours: process {}", joined(foreign)),
        _ => match usage.cordon.as_deref().filter(|_| usage.health == "faulty") {
            Some("") => format!("{}; cordoned", usage.reason),
            Some(reason) => format!("{}; cordoned: {reason}", usage.reason),
            None => usage.reason.clone(),
        },
    }
}

/// A column of what drivers tell is left out if none does.
pub(crate) fn devices(devices: &[v1::DeviceUsage]) -> String {
    let row = |usage: &v1::DeviceUsage| {
        let (wire, load) = (usage.device.clone().unwrap_or_default(), usage.load.clone().unwrap_or_default());
        let device = Device::try_from(wire.clone()).ok();
        let memory = device.as_ref().and_then(Device::memory).map(|all| match load.memory_used_mib {
            Some(used) => format!("{}/{} GiB", gib(used.into()), gib(all.0.into())),
            None => format!("{} GiB", gib(all.0.into())),
        });
        let holder = |holder: &v1::Holder| {
            let share = (holder.amount < 1.0).then(|| number(holder.amount));
            let left = holder.deadline_unix_ms.map(|end| format!("{} left", span(end.saturating_sub(now_ms()))));
            match [share, (!holder.user.is_empty()).then(|| holder.user.clone()), left] {
                [None, None, None] => holder.app_id.clone(),
                facts => format!("{} ({})", holder.app_id, joined(facts.into_iter().flatten())),
            }
        };
        [
            usage.worker_id.clone(),
            usage.resource.clone(),
            wire.address,
            joined(device.as_ref().and_then(|it| it.text(attribute::MODEL)).map(Into::into)),
            usage.health.clone(),
            joined(load.utilisation_percent.map(|percent| format!("{percent}%"))),
            joined(memory),
            number(usage.used),
            joined(usage.holders.iter().map(holder)),
            joined([remark(usage)]),
        ]
    };
    let header = ["WORKER", "RESOURCE", "ADDRESS", "MODEL", "HEALTH", "BUSY", "MEMORY", "USED", "HOLDERS", "NOTE"];
    let rows: Vec<_> = devices.iter().map(row).collect();
    let is_shown =
        |at: &usize| !["BUSY", "MEMORY", "NOTE"].contains(&header[*at]) || rows.iter().any(|it| it[*at] != "-");
    let shown: Vec<_> = (0..header.len()).filter(is_shown).collect();
    let header: Vec<_> = shown.iter().map(|at| header[*at]).collect();
    table(&header, rows.iter().map(|row| shown.iter().map(|at| row[*at].clone()).collect()))
}

//! The state as clients see it.

pub(crate) mod driven;
pub(crate) mod gang;
mod job;
pub(crate) mod paging;
pub(crate) mod ports;
pub(crate) mod queue;
pub(crate) mod teams;
pub(crate) mod usage;

use allot_core::{
    AppState, Application, Condition, Device, ExecutorState, Explanation, Holding, Pause, Presence, ResourceName,
    Share, Totals, Usage, User, Worker, WorkerId, Workload,
};
use allot_proto::store::v1::ChangeRecord;
use allot_proto::{v1, words};

use crate::state::State;
use crate::state::entry::Entry;
use crate::state::extras::{Extras, HELD, KILLED, PREEMPTED};
use crate::submissions::Work;

const EXECUTORS_SHOWN: usize = 2000;
const PAUSES_SHOWN: usize = 20;
const NOTES_SHOWN: usize = 4;

/// Devices' worth of share units. Rounded, so that three thirds show as 1.
fn devices(units: u128) -> f64 {
    (units as f64 / Share::WHOLE.units() as f64 * 1e12).round() / 1e12
}

/// The devices that it runs on, or failed on last, and that are faulty now.
fn faults_under<'a>(state: &'a State, app: &'a Application) -> impl Iterator<Item = String> + 'a {
    let last = app.executors.last().filter(|_| app.state == AppState::Failed);
    app.executors.iter().filter(|it| it.is_wanted()).chain(last).flat_map(|executor| {
        executor.grant.devices().filter_map(|(name, address, _)| {
            let Condition::Faulty(reason) = state.cluster.worker(&executor.worker)?.condition_of(name, address)? else {
                return None;
            };
            Some(format!("{name} {address} of {} is faulty: {reason}", executor.worker))
        })
    })
}

pub(crate) fn change(ChangeRecord { unix_ms, user, action, reason }: ChangeRecord) -> v1::ChangeEntry {
    v1::ChangeEntry { unix_ms, user, action, reason }
}

/// Who has killed or held it and why, where that says more than the cluster's explanation.
fn reason_for_stop(app: &Application, extras: &Extras) -> Option<String> {
    let action = match (&app.killed_by, &app.held_by) {
        (Some(_), _) => KILLED,
        (None, Some(_)) if !app.state.has_ended() => HELD,
        _ => return None,
    };
    let record = extras.changes.iter().rfind(|record| record.action == action)?;
    let is_news = !record.reason.is_empty() || (action == HELD && record.user != *app.spec.user);
    is_news.then(|| words::change(&change(record.clone())))
}

/// For whom it was last preempted, while it has not ended.
fn last_preemption(app: &Application, extras: &Extras) -> Option<String> {
    let record =
        extras.changes.iter().rfind(|record| record.action.starts_with(PREEMPTED) && !app.state.has_ended())?;
    Some(format!("at {}, {}", words::rfc3339(record.unix_ms), words::change(&change(record.clone()))))
}

/// The cluster's explanation, with what only the master knows.
pub(crate) fn explain(state: &State, app: &Application) -> Explanation {
    let mut why = driven::explain(state, app);
    let extras = state.extras_of(app.id.number());
    why.details.extend(reason_for_stop(app, extras).into_iter().chain(last_preemption(app, extras)));
    let is_live = |id| state.cluster.executor(id).is_some_and(|it| !matches!(it.state, ExecutorState::Ended(_)));
    let notes = state.notes_on(app.id.number()).filter(|(id, _)| is_live(id)).take(NOTES_SHOWN);
    why.details.extend(notes.map(|(id, note)| format!("executor {}: {note}", id.index)));
    why.details.extend(faults_under(state, app).take(NOTES_SHOWN));
    if let Some(trouble) = state.transient.store_trouble.as_ref().filter(|_| !app.state.has_ended()) {
        why.details.push(format!("the master cannot write its store ({trouble}), so no worker can connect"));
    }
    if state.transient.outage_ends.is_some() && !app.state.has_ended() {
        why.details.push("most workers are silent, so none counts as lost yet (spark.allot.master.outageGrace)".into());
    }
    why
}

pub(crate) fn application(state: &State, app: &Application) -> v1::Application {
    entry(Entry::Live(state, app))
}

/// Without the lists that can be long.
pub(crate) fn outline(entry: Entry<'_>) -> v1::Application {
    let mut app = self::entry(entry);
    (app.argv, app.executors, app.attempts, app.job, app.driven) = Default::default();
    app
}

pub(crate) fn entry(entry: Entry<'_>) -> v1::Application {
    let (app, submission) = (entry.app(), &*entry.submission());
    let (reason, now) = match entry {
        Entry::Live(state, app) => (explain(state, app), state.cluster.now().wall),
        Entry::Archived(archived) => (archived.reason.clone(), app.ended_at.unwrap_or_default()),
    };
    let (team, idle_warning) = match entry {
        Entry::Live(state, app) => {
            (state.team_of(&app.spec.user), state.cluster.explainer().idle_warning(app).unwrap_or_default())
        }
        Entry::Archived(archived) => (archived.team.clone(), String::new()),
    };
    let command = submission.only_command();
    let words = command.map(v1::Command::words).unwrap_or_default();
    let gang_size = if let Work::Gang { size, .. } = submission.work { size } else { 0 };
    let first_shown = app.executors.len().saturating_sub(EXECUTORS_SHOWN);
    let (tasks, attempts) = match &app.workload {
        Workload::Gang(gang) => (gang::counts(app, gang), gang::attempts(app, gang, first_shown)),
        Workload::Job(_) => (app.task_counts(None).into(), Vec::new()),
        Workload::Driven(_) => (v1::TaskCounts::default(), Vec::new()),
    };
    let mut executors: Vec<v1::Executor> = app.indexed_executors().skip(first_shown).map(Into::into).collect();
    if gang_size == 0 && app.driving().is_none() {
        for executor in &mut executors {
            executor.set_dismissal(v1::Dismissal::Unspecified);
        }
    }
    let has_health_check = app.gang().is_some() && command.is_some_and(|command| !command.health_path.is_empty());
    let mut view = v1::Application {
        executors,
        attempts,
        port_names: submission.all_port_names(),
        ports: Vec::new(),
        ready: has_health_check.then(|| app.executors.iter().any(|it| it.is_wanted() && it.readiness.is_ready)),
        restarts: command.is_some_and(|command| command.restart),
        snapshot: submission.snapshot().cloned(),
        image: command.and_then(|_| submission.image(0)).unwrap_or_default().into(),
        preparing: app.preparing().unwrap_or_default().into(),
        deadline_unix_ms: app.deadline().map(|time| time.0),
        id: app.id.to_string(),
        user: app.spec.user.to_string(),
        priority: app.spec.priority,
        preemptible: app.spec.is_preemptible,
        team,
        idle_warning,
        gang_size,
        name: submission.display_name(),
        state: v1::ApplicationState::from(app.state).into(),
        tasks: Some(tasks),
        job: app
            .job()
            .zip(submission.job())
            .map(|((job, progress), work)| job::status(app, submission, work, entry.extras(), (job, progress))),
        driven: submission.driven().zip(app.driving()).map(|(work, driving)| driven::status(work, driving)),
        request: Some((&app.spec.demand.request()).into()),
        // The stand-in for a bad byte is one byte too, so that what fitted in a request fits in an answer.
        argv: words.iter().map(|word| word.to_string_lossy().replace('\u{fffd}', "?")).collect(),
        directory: submission.directory(),
        exit: app.exit.clone().map(Into::into),
        time_limit_ms: command.and_then(|_| submission.time_limits_ms().pop()).unwrap_or(0),
        output: command.and_then(|_| submission.output(&app.id, 0)),
        held: app.held_by.is_some() && !app.state.has_ended(),
        awaited_app_ids: app
            .dependencies
            .iter()
            .filter(|_| !app.state.has_ended())
            .map(|it| it.app.to_string())
            .collect(),
        changes: entry.extras().changes.iter().cloned().map(change).collect(),
        has_terminal: command.is_some_and(|command| command.terminal.is_some()),
        job_app_id: submission.job_app_id.clone(),
        resumed_app_ids: submission.resumed_app_ids.clone(),
        usage: Some(app.total_consumption(now).into()),
        reason: Some(reason.into()),
        submitted_unix_ms: app.submitted_at.0,
        started_unix_ms: app.started_at.map(|time| time.0),
        ended_unix_ms: app.ended_at.map(|time| time.0),
    };
    if let Entry::Live(state, _) = entry
        && !view.port_names.is_empty()
    {
        ports::fill_in(state, app, submission, &mut view);
    }
    view
}

/// Devices that are in use and that no list of the worker's devices shows.
pub(crate) fn unlisted<'a>(state: &'a State, worker: &'a Worker) -> impl Iterator<Item = String> + 'a {
    let held = state.cluster.holders(worker).flat_map(|(app, grant)| grant.devices().map(move |device| (app, device)));
    held.filter(|(_, (name, address, _))| !worker.ledger().inventory().offers(name, address))
        .map(|(app, (name, address, _))| format!("{app} still holds {name} {address}, which is no longer offered"))
        .take(NOTES_SHOWN)
}

fn pause((user, pause): (&User, Pause<'_>)) -> v1::Pause {
    v1::Pause {
        app_id: pause.app.to_string(),
        user: user.to_string(),
        devices: pause.devices.iter().map(|(name, address)| format!("{name} {address}")).collect(),
        reason: pause.to_string(),
    }
}

pub(crate) fn worker(state: &State, id: &WorkerId, worker: &Worker) -> v1::Worker {
    let mut inventory = v1::Inventory::from(worker.ledger().inventory());
    for device in inventory.resources.values_mut().flat_map(|list| &mut list.devices) {
        device.attributes.clear();
    }
    let status = match worker.presence() {
        Presence::Lost => v1::WorkerState::Lost,
        _ if worker.is_draining() || worker.cordon().is_some() => v1::WorkerState::Draining,
        _ => v1::WorkerState::Alive,
    };
    v1::Worker {
        id: id.to_string(),
        host: worker.host().into(),
        state: status.into(),
        warnings: state
            .transient
            .warnings
            .get(id)
            .into_iter()
            .flatten()
            .cloned()
            .chain(unlisted(state, worker))
            .collect(),
        connected: worker.presence() == Presence::Connected,
        inventory: Some(inventory),
        cordon: worker.cordon().map(Into::into),
        reserved_for: state.cluster.reserved_for(id).map(|(app, _)| app.to_string()).unwrap_or_default(),
        stopped: worker.is_stopped(),
        pauses: state.cluster.pauses_on(id).take(PAUSES_SHOWN).map(pause).collect(),
        trouble: worker.trouble().unwrap_or_default().into(),
        used_cores: worker.ledger().used_cores(),
        used_memory_mib: worker.ledger().used_memory_mib(),
        used_resources: worker.ledger().usage().map(|(name, it)| (name.to_string(), devices(it.used))).collect(),
    }
}

pub(crate) fn device(
    state: &State,
    (id, worker): (&WorkerId, &Worker),
    (name, device): (&ResourceName, &Device),
) -> v1::DeviceUsage {
    let shares: Vec<_> = (state.cluster.holders(worker))
        .filter_map(|(app, grant)| match grant.resources.get(name)? {
            Holding::Devices(shares) => Some((app, u128::from(shares.get(&device.address)?.units()))),
            Holding::Quantity(_) => None,
        })
        .collect();
    // A job may have several executors on one device.
    let holders =
        shares.chunk_by(|a, b| a.0 == b.0).map(|same| (same, state.find(same[0].0).ok())).map(|(same, app)| {
            v1::Holder {
                app_id: same[0].0.into(),
                user: app.map(|app| app.spec.user.to_string()).unwrap_or_default(),
                deadline_unix_ms: app.and_then(Application::deadline).map(|time| time.0),
                amount: same.iter().map(|(_, units)| units).sum::<u128>() as f64 / Share::WHOLE.units() as f64,
            }
        });
    let (health, reason) = worker.remark_on(name, device).unwrap_or(("healthy", ""));
    let loads = state.transient.loads.get(id).filter(|_| worker.presence() == Presence::Connected);
    v1::DeviceUsage {
        worker_id: id.to_string(),
        resource: name.to_string(),
        device: Some(device.into()),
        used: devices(shares.iter().map(|(_, units)| units).sum()),
        health: if worker.presence() == Presence::Connected { health } else { "unknown" }.into(),
        reason: reason.into(),
        cordon: worker.cordon_of(name, device).or(worker.cordon()).map(Into::into),
        load: loads.and_then(|loads| loads.of(name, &device.address)),
        holders: holders.collect(),
    }
}

pub(crate) fn status(state: &State) -> v1::GetStatusResponse {
    let Totals { workers, cores, memory, resources, unavailable, .. } = state.cluster.totals();
    let plain = |it: &Usage| v1::Usage { total: it.total as f64, used: it.used as f64 };
    let count = |presence| workers.get(&presence).copied().unwrap_or(0);
    let states = [AppState::Waiting, AppState::Running, AppState::Finished, AppState::Failed, AppState::Killed];
    v1::GetStatusResponse {
        cluster_id: state.header.cluster_id.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        leader: String::new(),
        unavailable_devices: unavailable.iter().map(|(word, count)| (word.to_string(), *count)).collect(),
        store_trouble: state.transient.store_trouble.clone().unwrap_or_default(),
        warnings: state.transient.archive_trouble.iter().cloned().chain(state.cluster.quota_warnings()).collect(),
        history_bytes: state.ended.archive.bytes,
        outage: state.transient.outage_ends.is_some(),
        alive_workers: count(Presence::Connected) + count(Presence::Disconnected),
        lost_workers: count(Presence::Lost),
        disconnected_workers: count(Presence::Disconnected),
        cores: Some(plain(cores)),
        memory_mib: Some(plain(memory)),
        resources: resources
            .iter()
            .map(|(name, (it, _))| (name.to_string(), v1::Usage { total: devices(it.total), used: devices(it.used) }))
            .collect(),
        applications: states
            .map(|it| {
                (
                    v1::ApplicationState::from(it).word(),
                    state.cluster.count(it) as u64 + state.ended.only_in_archive(it),
                )
            })
            .into(),
    }
}

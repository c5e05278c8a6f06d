//! Messages in words, for the tables of `allot` and the pages of the master. No part of this is kept from release to
//! release. The words quote users' text as it is.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_core::{Grant, Holding, Request, ResourceProfile, Share};

use crate::v1;

/// How the words begin for the one step of preparation that often takes long, and so is announced.
pub const PULLING: &str = "pulling the image";

pub fn joined(parts: impl IntoIterator<Item = String>) -> String {
    Some(parts.into_iter().collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty()).unwrap_or("-".into())
}

pub fn shortened(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
}

/// The resources of a grant, such as `gpu 0,1` or `gpu 2 (0.25)`.
pub fn holdings(grant: &Grant) -> String {
    joined(grant.resources.iter().map(|(name, holding)| match holding {
        Holding::Quantity(count) => format!("{count} {name}"),
        Holding::Devices(shares) => {
            let one = |(address, share): (&_, &Share)| {
                if *share == Share::WHOLE { format!("{address}") } else { format!("{address} ({share})") }
            };
            format!("{name} {}", shares.iter().map(one).collect::<Vec<_>>().join(","))
        }
    }))
}

pub fn needs(stage: &v1::StageStatus) -> String {
    let each =
        joined(stage.profile.clone().and_then(|it| ResourceProfile::try_from(it).ok()).map(|it| it.task().to_string()));
    members(stage.gang_size, each)
}

pub fn executor_shape(target: &v1::ExecutorTarget) -> String {
    let wire = target.request.clone().unwrap_or_default();
    let text = joined(Request::try_from(wire.clone()).ok().map(|it| it.to_string()));
    if wire.cores == 0 { text.replacen("1 core", "all free cores", 1) } else { text }
}

pub fn request(app: &v1::Application) -> String {
    if let Some(first) = app.driven.as_ref().and_then(|driven| driven.targets.first()) {
        return format!("executors of {}", executor_shape(first));
    }
    match app.job.as_ref().map(|job| job.stages.as_slice()) {
        Some([only]) => format!("{} a task", needs(only)),
        Some(stages) => format!("{} stages", stages.len()),
        None => {
            let each = joined(app.request.clone().and_then(|it| Request::try_from(it).ok()).map(|it| it.to_string()));
            members(app.gang_size, each)
        }
    }
}

pub fn moment(unix_ms: u64) -> SystemTime {
    // The formatter ends with the year 9999.
    UNIX_EPOCH + Duration::from_millis(unix_ms.min(253_402_300_799_000))
}

/// For how long it has waited, has run, or ran.
pub fn elapsed(app: &v1::Application) -> String {
    let end = app.ended_unix_ms.map_or_else(SystemTime::now, moment);
    let seconds =
        end.duration_since(moment(app.started_unix_ms.unwrap_or(app.submitted_unix_ms))).unwrap_or_default().as_secs();
    clock(seconds)
}

pub fn clock(seconds: u64) -> String {
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// How one of several executors ended, or why it is going.
pub fn fate(app: &v1::Application, executor: &v1::Executor) -> String {
    let exit = executor
        .exit
        .clone()
        .filter(|_| app.driven.is_some() || app.executors.len() > 1)
        .map(|exit| allot_core::Exit::from(exit).to_string());
    let fate = match executor.cause() {
        v1::Cause::Requeued => Some("requeued".into()),
        v1::Cause::Preempted => Some("preempted".into()),
        v1::Cause::Superseded => Some("its worker was lost".into()),
        v1::Cause::Lost if executor.exit.is_none() => Some("its worker was lost".into()),
        v1::Cause::Killed | v1::Cause::Released if app.gang_size > 0 => Some("stopped with the gang".into()),
        v1::Cause::Killed | v1::Cause::Released if app.driven.is_some() => Some("no longer needed".into()),
        v1::Cause::Drained => Some("its worker was drained, or a device was faulty".into()),
        _ => exit,
    };
    let rank = executor.index.checked_rem(app.gang_size).map(|rank| format!(", as rank {rank}")).unwrap_or_default();
    let role = if app.driven.is_some() && executor.is_service() { ", as the shuffle service" } else { "" };
    rank + role + &fate.map(|fate| format!(" ({fate})")).unwrap_or_default()
}

/// Its warnings and its pauses, a line each.
pub fn remarks(worker: &v1::Worker) -> impl Iterator<Item = String> {
    let pause = |pause: &v1::Pause| {
        let user = if pause.user.is_empty() { String::new() } else { format!(" of {}", pause.user) };
        format!("paused for work like {}{user}: {}", pause.app_id, pause.reason)
    };
    worker.warnings.iter().cloned().chain(worker.pauses.iter().map(pause))
}

/// Its state, or `preparing` while it holds its grant and has yet to start.
pub fn state(app: &v1::Application) -> String {
    if app.preparing.is_empty() { app.state().word() } else { "preparing".into() }
}

/// Such as `1a2b3c4d5e6f, 12 files, 1 MiB; git commit 0123456789ab, dirty`.
pub fn snapshot(snapshot: &v1::Snapshot) -> String {
    let v1::Snapshot { id, files, bytes, git_commit, git_dirty, .. } = snapshot;
    let size = if *bytes < 1 << 20 {
        format!("{} KiB", bytes.div_ceil(1 << 10))
    } else {
        format!("{} MiB", bytes.div_ceil(1 << 20))
    };
    let git = match (git_commit.as_str(), git_dirty) {
        ("", _) => String::new(),
        (commit, true) => format!("; git commit {commit:.12}, dirty"),
        (commit, false) => format!("; git commit {commit:.12}, clean"),
    };
    format!("{id:.12}, {files} {}, {size}{git}", if *files == 1 { "file" } else { "files" })
}

/// Such as `web at node1:20000`.
pub fn ports(ports: &[v1::Port]) -> String {
    let describe = |v1::Port { name, host, port }: &v1::Port| match host.contains(':') {
        true => format!("{name} at [{host}]:{port}"),
        false => format!("{name} at {host}:{port}"),
    };
    ports.iter().map(describe).collect::<Vec<_>>().join(", ")
}

pub fn task_name(stage: &str, task: u32) -> String {
    if stage.is_empty() { format!("task {task}") } else { format!("task {task} of {stage}") }
}

/// Such as `node1, with gpu 0 (0.25)`.
pub fn place(worker: &str, grant: Option<&v1::Grant>) -> String {
    let grant = grant.cloned().and_then(|it| Grant::try_from(it).ok()).unwrap_or_default();
    if grant.resources.is_empty() { worker.into() } else { format!("{worker}, with {}", holdings(&grant)) }
}

/// An enum value's last word, such as `alive` for `WORKER_STATE_ALIVE`.
pub fn word(name: &str) -> String {
    name.rsplit('_').next().unwrap_or(name).to_lowercase()
}

pub fn rfc3339(unix_ms: u64) -> String {
    humantime::format_rfc3339_seconds(moment(unix_ms)).to_string()
}

/// As it would be typed in bash or zsh, on one line.
pub fn command_line(argv: &[String]) -> String {
    let quote = |word: &String| {
        if !word.contains(char::is_control) {
            return shlex::try_quote(word).unwrap_or_default().into_owned();
        }
        let escape = |c: char| match c {
            '\n' => r"\n".into(),
            '\t' => r"\t".into(),
            '\\' | '\'' => format!(r"\{c}"),
            _ if c.is_control() => c.to_string().bytes().map(|byte| format!(r"\x{byte:02x}")).collect(),
            _ => c.to_string(),
        };
        format!("$'{}'", word.chars().map(escape).collect::<String>())
    };
    argv.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// Such as `1h 30m`.
pub fn duration(ms: u64) -> String {
    humantime::format_duration(Duration::from_millis(ms)).to_string()
}

/// Such as `admin killed it: the rack is moving`.
pub fn change(entry: &v1::ChangeEntry) -> String {
    let who = if entry.user.is_empty() { "someone without a token" } else { &entry.user };
    let why = if entry.reason.is_empty() { String::new() } else { format!(": {}", entry.reason) };
    format!("{who} {}{why}", entry.action)
}

/// At most three decimals, and no trailing zeros.
pub fn number(value: f64) -> String {
    format!("{value:.3}").trim_end_matches('0').trim_end_matches('.').into()
}

/// Such as `8 gpu, 64 cpu`, from a map of a [`v1::Team`].
pub fn amounts(amounts: &BTreeMap<String, f64>) -> String {
    let kinds =
        amounts.iter().filter_map(|(name, amount)| Some((name.parse::<allot_core::ResourceKind>().ok()?, *amount)));
    joined(kinds.collect::<BTreeMap<_, _>>().into_iter().map(|(kind, amount)| kind.words(amount)))
}

/// The quota that is in effect, with the one that was set if that is more.
pub fn quota(team: &v1::Team) -> String {
    match amounts(&team.effective_quota) {
        effective if team.effective_quota == team.quota => effective,
        effective => format!("{effective} (set to {})", amounts(&team.quota)),
    }
}

/// A share of the cluster from 0 to 1.
pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.001 { "<0.1%".into() } else { format!("{:.1}%", share * 100.0) }
}

pub fn gib(mib: f64) -> String {
    number((mib / 102.4).round() / 10.0)
}

/// What the application has used beside what it reserved: a line each for its cores, its memory and its GPUs.
pub fn used(app: &v1::Application) -> Vec<String> {
    let Some((held, used)) = app.usage.as_ref().and_then(|usage| Some((usage, usage.used?))) else { return Vec::new() };
    let time = |ms: u64| if ms < 60_000 { format!("{:.1} s", ms as f64 / 1000.) } else { clock(ms / 1000) };
    let each = match app {
        v1::Application { job: Some(_), .. } => " in one task",
        v1::Application { driven: Some(_), .. } => " in one executor",
        v1::Application { gang_size: 2.., .. } => " in one member",
        _ => "",
    };
    let percent = 100. * used.cpu_ms as f64 / held.core_ms.max(1) as f64;
    let reserved = reserved_memory(app).map_or("none".into(), |memory| memory.to_string());
    let mut lines = vec![
        format!("{} of CPU time, {percent:.0}% of the {} reserved", time(used.cpu_ms), time(held.core_ms)),
        format!("{} of memory at most{each}, with {reserved} reserved", allot_core::Mib(used.peak_memory_mib)),
    ];
    lines.extend(used.gpu_utilisation_percent().map(|percent| {
        let reserved = time(held.device_ms.get("gpu").copied().unwrap_or(0));
        format!("{percent:.0}% of the {reserved} of GPU time reserved")
    }));
    lines.extend(
        used.peak_gpu_memory_mib.map(|mib| format!("{} of a card's memory at most{each}", allot_core::Mib(mib))),
    );
    lines
}

/// The most that one of its commands, members, tasks or executors has reserved, if any has.
pub fn reserved_memory(app: &v1::Application) -> Option<allot_core::Mib> {
    let of_task = |stage: &v1::StageStatus| {
        Some(allot_core::ResourceProfile::try_from(stage.profile.clone()?).ok()?.task_request().memory.0)
    };
    let mib = match &app.job {
        Some(job) => job.stages.iter().filter_map(of_task).max(),
        None => app.executors.iter().filter_map(|executor| Some(executor.grant.as_ref()?.memory_mib)).max(),
    };
    mib.filter(|mib| *mib > 0).map(allot_core::Mib)
}

fn members(count: u32, each: String) -> String {
    match count {
        0 => each,
        1 => format!("1 member of {each}"),
        _ => format!("{count} members of {each}"),
    }
}

//! `allot profile`: how many tasks an executor runs at once, and what would sit idle.

use allot_config::{ConfigError, Role, Sources};
use allot_core::{ResourceProfile, Slots};
use serde_json::{Value, json};

use crate::args::{self, ProfileArgs};
use crate::commands::send;
use crate::exit::Usage;
use crate::job_file;
use crate::output::console;
use crate::output::json;
use crate::output::tables;

fn as_json(profile: &ResourceProfile, slots: &Slots) -> Value {
    let mut value = json::profile(&profile.into());
    value["max_tasks"] = json!(slots.max_tasks);
    value["limiting"] = json!(slots.limiting);
    value["cores_known"] = json!(slots.cores_known);
    value["limits"] = slots.limits.iter().map(|limit| (limit.name.clone(), json!(limit.tasks))).collect();
    value["idle"] = json!(slots.idle);
    value
}

/// `rest` says what an executor has beyond what the profile sets.
fn rows(profile: &ResourceProfile, slots: &Slots, rest: Option<&str>) -> Vec<Vec<String>> {
    let executor =
        [profile.executor().to_string()].into_iter().chain(rest.map(String::from)).filter(|it| !it.is_empty());
    let at_once = match (slots.limiting.as_str(), rest) {
        ("", _) => "as many as its worker has room for".into(),
        (limiting, None) => format!("{}, limited by {limiting}", slots.max_tasks),
        (limiting, Some(_)) => format!("up to {}, limited by {limiting}", slots.max_tasks),
    };
    let rows = [
        ("executor", executor.collect::<Vec<_>>().join("; ")),
        ("task", profile.task().to_string()),
        ("tasks at once", at_once),
    ];
    let idle = slots.idle.iter().map(|idle| ("idle", idle.clone()));
    rows.into_iter().chain(idle).map(|(name, text)| vec![name.into(), text]).collect()
}

fn sizing(profile: &ResourceProfile) -> &'static str {
    if profile.is_task_only() { "sized to its tasks" } else { "otherwise sized to its tasks" }
}

pub(crate) fn profile(args: &ProfileArgs, sources: impl FnOnce(&[Role]) -> Sources) -> anyhow::Result<()> {
    let Some(file) = &args.file else {
        let profile = args::load(&args.needs.add_to(sources(&[Role::Profile]))?)?.profile_defaults()?.profile;
        let (slots, rest) = match profile.slots() {
            Ok(slots) => (
                slots,
                profile
                    .executor()
                    .cores
                    .is_none()
                    .then_some("all the cores that it can get, as spark.executor.cores is not set"),
            ),
            // The flags are those of `allot run`, whose executors get what their tasks need.
            Err(_) if !args.needs.is_empty() => (profile.sized_slots(), Some(sizing(&profile))),
            Err(error) => return Err(ConfigError::from(error).into()),
        };
        return Ok(match args.json {
            true => console::print_json(&as_json(&profile, &slots)),
            false => console::print(tables::table(&[], rows(&profile, &slots, rest))),
        }?);
    };
    if !args.needs.is_empty() {
        return Err(Usage("a job file says itself what its tasks need; give the file or the flags".into()).into());
    }
    let described = job_file::read(file, &args::load(&sources(&[Role::Command]))?.job()?, &send::directory(None)?)?;
    let job = send::check_job(&described.job, None).map_err(|error| Usage(format!("{}: {error}", file.display())))?;
    let stages = job.stages().iter().map(|stage| (stage, stage.profile.sized_slots()));
    if args.json {
        let stage = |(stage, slots): (&allot_core::Stage, Slots)| {
            let mut value = as_json(&stage.profile, &slots);
            (value["name"], value["tasks"]) = (json!(stage.name), json!(stage.tasks.len()));
            value
        };
        return Ok(console::print_json(&json!({"stages": stages.map(stage).collect::<Value>()}))?);
    }
    let blocks = stages.map(|(stage, slots)| {
        let rest = (!stage.profile.fixes_executors()).then(|| sizing(&stage.profile));
        let head = [vec!["stage".into(), stage.name.clone()], vec!["tasks".into(), stage.tasks.len().to_string()]];
        tables::table(&[], head.into_iter().chain(rows(&stage.profile, &slots, rest)))
    });
    Ok(console::print(blocks.collect::<Vec<_>>().join("\n\n"))?)
}

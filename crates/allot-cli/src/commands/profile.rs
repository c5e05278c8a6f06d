//! `allot profile`: how many tasks an executor runs at once, and what would sit idle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use allot_client::{BadInput, Environment, Work, read_job_file};
use allot_config::{ConfigError, Role};
use allot_core::{ResourceProfile, Slots, Stage};
use allot_options::ResourceOptions;
use allot_proto::v1;
use clap::Args;
use serde::Serialize;

use super::global_options::GlobalOptions;

use crate::output::{Format, console, json, tables};
use crate::settings;

#[derive(Debug, Args)]
pub(super) struct ProfileArgs {
    /// A job file, to show the profile of each stage [default: the default profile of a Spark application]
    file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    resources: ResourceOptions,
}

#[derive(Serialize)]
struct ProfileJson {
    #[serde(flatten)]
    profile: json::Profile,
    max_tasks: u64,
    limiting: String,
    cores_known: bool,
    /// How many tasks each resource allows.
    limits: BTreeMap<String, u64>,
    idle: Vec<String>,
}

impl ProfileJson {
    fn new(profile: &ResourceProfile, slots: &Slots) -> Self {
        Self {
            profile: v1::ResourceProfile::from(profile).into(),
            max_tasks: slots.max_tasks,
            limiting: slots.limiting.clone(),
            cores_known: slots.cores_known,
            limits: slots.limits.iter().map(|limit| (limit.name.clone(), limit.tasks)).collect(),
            idle: slots.idle.clone(),
        }
    }
}

#[derive(Serialize)]
struct JobJson {
    stages: Vec<StageJson>,
}

#[derive(Serialize)]
struct StageJson {
    name: String,
    tasks: u64,
    #[serde(flatten)]
    profile: ProfileJson,
}

impl From<&Stage> for StageJson {
    fn from(stage: &Stage) -> Self {
        let profile = ProfileJson::new(&stage.profile, &stage.profile.sized_slots());
        Self { name: stage.name.clone(), tasks: stage.tasks.len(), profile }
    }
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

fn stage_table(stage: &Stage) -> String {
    let rest = (!stage.profile.fixes_executors()).then(|| sizing(&stage.profile));
    let head = [vec!["stage".into(), stage.name.clone()], vec!["tasks".into(), stage.tasks.len().to_string()]];
    tables::table(&[], head.into_iter().chain(rows(&stage.profile, &stage.profile.sized_slots(), rest)))
}

pub(super) fn profile(args: &ProfileArgs, global: &GlobalOptions) -> anyhow::Result<()> {
    match &args.file {
        None => default_profile(args, global),
        Some(file) if args.resources.is_empty() => stage_profiles(file, &args.format, global),
        Some(_) => {
            Err(BadInput("a job file says itself what its tasks need; give the file or the flags".into()).into())
        }
    }
}

fn default_profile(args: &ProfileArgs, global: &GlobalOptions) -> anyhow::Result<()> {
    const ALL_CORES: &str = "all the cores that it can get, as spark.executor.cores is not set";
    let settings = settings::load(&args.resources.add_to(global.sources(&[Role::Profile]))?)?;
    let profile = settings.profile_defaults()?.profile;
    let (slots, rest) = match profile.slots() {
        Ok(slots) => (slots, profile.executor().cores.is_none().then_some(ALL_CORES)),
        // The flags are those of `allot run`, whose executors get what their tasks need.
        Err(_) if !args.resources.is_empty() => (profile.sized_slots(), Some(sizing(&profile))),
        Err(error) => return Err(ConfigError::from(error).into()),
    };
    Ok(args.format.print(|| ProfileJson::new(&profile, &slots), || tables::table(&[], rows(&profile, &slots, rest)))?)
}

fn stage_profiles(file: &Path, format: &Format, global: &GlobalOptions) -> anyhow::Result<()> {
    let job_settings = settings::load(&global.sources(&[Role::Command]))?.job()?;
    let mut warnings = Vec::new();
    let submission = read_job_file(file, &job_settings, Environment::clean(None)?, &mut warnings)?;
    console::warn_all(&warnings);
    let Work::Job(job) = submission.work else { unreachable!("a job file describes a job") };
    let job = job.check().map_err(|error| BadInput(format!("{}: {error}", file.display())))?;
    let text = || job.stages().iter().map(stage_table).collect::<Vec<_>>().join("\n\n");
    Ok(format.print(|| JobJson { stages: json::list(job.stages()) }, text)?)
}

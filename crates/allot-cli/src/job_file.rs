//! Reads a job file, in TOML or JSON, into a job.

mod format;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use allot_config::{JobSettings, parse_memory, read_text};
use allot_core::{ExecutorResource, ProfileBuilder, ProfileDefaults, ResourceProfile, quoted};
use allot_proto::v1::stage::Size;
use allot_proto::{Invocation, v1};

use self::format::{Either, Executor, JobFile, Scalar, Table, Task};
use crate::failure::Usage;
use crate::{launch, stage};

/// A job as its file describes it.
pub(crate) struct Described {
    pub(crate) name: String,
    pub(crate) job: v1::Job,
    /// Variables for every stage.
    pub(crate) env: Vec<(String, String)>,
}

/// Reads a value, and names it if that fails.
fn value<T, E: Display>(key: &str, text: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, String> {
    parse(text).map_err(|problem| format!("{key} is {}; {problem}", quoted(text)))
}

fn optional<T, E: Display>(
    key: &str,
    given: &Option<Scalar>,
    parse: fn(&str) -> Result<T, E>,
) -> Result<Option<T>, String> {
    given.as_ref().map(|given| value(key, &given.text, parse)).transpose()
}

/// Text that a program will see, where `3.10` must not become `3.1`.
fn word(key: &str, given: Scalar) -> Result<String, String> {
    match given.is_exact {
        true => Ok(given.text),
        false => Err(format!("{key} has a number with a point ({}); put it in quotes", given.text)),
    }
}

fn variables(env: Table<Scalar>) -> Result<Vec<(String, String)>, String> {
    let variable = |(name, given): (String, Scalar)| {
        launch::check_variable(name.as_ref(), "env").map_err(|error| error.0)?;
        Ok((name, word("env", given)?))
    };
    env.0.into_iter().map(variable).collect()
}

fn with_task(profile: ProfileBuilder, task: &Task) -> Result<ProfileBuilder, String> {
    let mut profile = (profile.task_cpus(optional("task.cpus", &task.cpus, str::parse)?)).task_memory(optional(
        "task.memory",
        &task.memory,
        parse_memory,
    )?);
    if task.gpus.is_some() && task.resources.0.contains_key("gpu") {
        return Err("task.gpus and task.resources.gpu are both set; keep one".into());
    }
    let others =
        task.resources.0.iter().map(|(name, amount)| (format!("task.resources.{name}"), name.as_str(), amount));
    for (key, name, amount) in others.chain(task.gpus.iter().map(|amount| ("task.gpus".into(), "gpu", amount))) {
        profile = profile.task_resource(
            value("a name in task.resources", name, str::parse)?,
            value(&key, &amount.text, str::parse)?,
        );
    }
    Ok(profile)
}

fn with_executor(profile: ProfileBuilder, executor: &Executor) -> Result<ProfileBuilder, String> {
    let mut profile = (profile.executor_cores(executor.cores))
        .executor_memory(optional("executor.memory", &executor.memory, parse_memory)?)
        .executor_memory_overhead(optional("executor.memory_overhead", &executor.memory_overhead, parse_memory)?);
    if executor.gpus.is_some() && executor.resources.0.contains_key("gpu") {
        return Err("executor.gpus and executor.resources.gpu are both set; keep one".into());
    }
    let gpus = executor.gpus.map(|amount| Ok(("gpu", amount.into())));
    let others = executor.resources.0.iter().map(|(name, given)| match given {
        Either::Short(amount) => {
            let whole = |text: &str| text.parse::<u64>().map_err(|_| "write a whole number; only tasks take shares");
            value(&format!("executor.resources.{name}"), &amount.text, whole)
                .map(|amount| (name.as_str(), amount.into()))
        }
        Either::Long(it) => {
            let (discovery_script, vendor) = (it.discovery_script.clone(), it.vendor.clone());
            Ok((name.as_str(), ExecutorResource { amount: it.amount, discovery_script, vendor }))
        }
    });
    for resource in others.chain(gpus) {
        let (name, resource) = resource?;
        profile = profile.executor_resource(value("a name in executor.resources", name, str::parse)?, resource);
    }
    Ok(profile)
}

/// The file's default executor, with what the command line says on top.
fn defaults(executor: Option<&Executor>, settings: &JobSettings) -> Result<ProfileDefaults, String> {
    let blank = ResourceProfile::builder();
    let file =
        executor.map_or(Ok(blank.clone()), |it| with_executor(blank, it))?.build().map_err(|it| it.to_string())?;
    let (file, typed) = (file.executor(), settings.profile.executor());
    let profile = (ProfileBuilder::from(settings.profile.clone()).executor_cores(typed.cores.or(file.cores)))
        .executor_memory(typed.memory.or(file.memory))
        .executor_memory_overhead(typed.memory_overhead.or(file.memory_overhead));
    let resources = file.resources.iter().chain(&typed.resources);
    let profile = resources.fold(profile, |profile, (name, it)| profile.executor_resource(name.clone(), it.clone()));
    Ok(ProfileDefaults {
        profile: profile.build().map_err(|it| it.to_string())?,
        dynamic_allocation: true,
        merge_conflicts: false,
    })
}

fn profile(given: &format::Stage, defaults: &ProfileDefaults) -> Result<ResourceProfile, String> {
    if given.task.is_none() && given.executor.is_none() {
        return Ok(defaults.profile.clone());
    }
    let profile = given.task.iter().try_fold(ResourceProfile::builder(), with_task)?;
    let profile = given.executor.iter().try_fold(profile, with_executor)?;
    profile.build().and_then(|profile| defaults.complete(&profile)).map_err(|error| error.to_string())
}

fn read_stage(given: format::Stage, base: v1::Stage, directory: &Path) -> Result<v1::Stage, String> {
    let Either::Long(words) = given.command else {
        return Err(
            r#"command is one piece of text, and no shell is involved; write a list, as in ["sh", "-c", "..."]"#.into(),
        );
    };
    let argv = words.into_iter().map(|it| Ok(word("command", it)?.into())).collect::<Result<_, String>>()?;
    let own_directory: Option<PathBuf> = given.directory.map(|own| directory.join(own));
    let lines =
        given.each_line.map(|file| stage::read_lines(&own_directory.as_deref().unwrap_or(directory).join(file)));
    let pwd = own_directory.iter().map(|path| ("PWD".into(), path.into()));
    let env = pwd.chain(variables(given.env)?.into_iter().map(|(name, value)| (name.into(), value.into()))).collect();
    let command = v1::Command {
        time_limit_ms: optional("time_limit", &given.time_limit, stage::parse_time_limit)?
            .unwrap_or_default()
            .as_millis() as u64,
        output: given.output.map(|text| value("output", &text, stage::parse_output)).transpose()?,
        ..Invocation { argv, env, directory: own_directory }.into()
    };
    let mut stage = v1::Stage {
        name: given.name,
        command: Some(command),
        size: lines.is_none().then_some(Size::Count(1)),
        lines: lines
            .transpose()
            .map_err(|error| format!("each_line is read before any stage runs: {error}"))?
            .unwrap_or_default(),
        after: match given.after {
            Some(Either::Short(one)) => vec![one.text],
            Some(Either::Long(names)) => names,
            None => Vec::new(),
        },
        retries: given.retries.unwrap_or(base.retries),
        max_running: given.max_running,
        max_executors: given.executor.and_then(|executor| executor.instances).or(base.max_executors),
        ..base
    };
    match given.tasks {
        Some(Scalar { text, is_quoted: true, .. }) if stage.lines.is_empty() && text.parse::<u32>().is_ok() => {
            return Err(format!(
                r#"tasks is "{text}"; write {text} for that many, or "{text}-{text}" for that one task"#
            ));
        }
        Some(Scalar { text, is_quoted: true, .. }) => {
            value("tasks", &text, |text| stage::set_tasks(&mut stage, text))?;
        }
        Some(_) if !stage.lines.is_empty() => {
            return Err(r#"with each_line, tasks picks lines; write a range such as "1-10""#.into());
        }
        Some(Scalar { text, .. }) => {
            let count = |text: &str| {
                text.trim()
                    .parse()
                    .ok()
                    .filter(|count| *count > 0)
                    .ok_or(r#"write a count above 0, or a range such as "1-100""#)
            };
            stage.size = Some(Size::Count(value("tasks", &text, count)?));
        }
        None => {}
    }
    Ok(stage)
}

fn parse(path: &Path, text: &str) -> Result<JobFile, String> {
    if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) || text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(|error| format!(" {error}"));
    }
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let line =
            text.as_bytes().iter().take(error.span().map_or(0, |span| span.start)).filter(|it| **it == b'\n').count();
        format!("{}: {} (in {})", line + 1, error.message(), quoted(text.lines().nth(line).unwrap_or_default().trim()))
    })
}

/// Relative paths in the file start at `directory`.
pub(crate) fn read(path: &Path, settings: &JobSettings, directory: &Path) -> anyhow::Result<Described> {
    let mistake = |problem: String| Usage(format!("{}: {problem}", path.display()));
    let file = parse(path, &read_text(path)?).map_err(|problem| Usage(format!("{}:{problem}", path.display())))?;
    if file.stage.is_empty() {
        return Err(
            mistake("it has no stage; begin each with [[stage]], and give it a name and a command".into()).into()
        );
    }
    let defaults = defaults(file.executor.as_ref(), settings).map_err(mistake)?;
    let instances = settings.max_executors.or(file.executor.and_then(|executor| executor.instances));
    let mut stages = Vec::new();
    for given in file.stage {
        let name = given.name.clone();
        let base = |profile| v1::Stage { max_executors: instances, ..stage::from_settings(settings, &profile) };
        let stage = profile(&given, &defaults).and_then(|profile| read_stage(given, base(profile), directory));
        stages.push(stage.map_err(|problem| mistake(format!("stage {name}: {problem}")))?);
    }
    Ok(Described {
        name: file
            .name
            .unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().chars().take(50).collect()),
        job: v1::Job { stages, stop_after: file.stop_after },
        env: variables(file.env).map_err(mistake)?,
    })
}

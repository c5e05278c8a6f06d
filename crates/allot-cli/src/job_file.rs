//! Reads a job file, in TOML or JSON, into a job.

mod format;
mod profiles;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use allot_config::{JobSettings, read_text};
use allot_core::quoted;
use allot_proto::v1::stage::Size;
use allot_proto::{Invocation, v1};

use self::format::{Either, JobFile, Scalar, Table};
use self::profiles::{defaults, profile};
use crate::commands::send;
use crate::exit::Usage;
use crate::stage;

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
        send::check_variable(name.as_ref(), "env").map_err(|error| error.0)?;
        Ok((name, word("env", given)?))
    };
    env.0.into_iter().map(variable).collect()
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
        after: Either::texts(given.after.as_ref()),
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

//! Reads a job file, in TOML or JSON, into a submission.

mod format;
mod profiles;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;

use allot_config::{JobSettings, read_text};
use allot_core::{ProfileDefaults, quoted};
use allot_proto::v1;

use self::format::{Either, JobFile, Scalar, Table};
use super::Server;
use super::environment::check_variable;
use super::{
    Command, Environment, Job, Stage, Submission, Tasks, Work, parse_stop_signal, parse_time_limit, read_lines,
    read_rows,
};
use super::{parse_image, parse_mount};
use crate::bad_input::BadInput;

const NAME_CHARS: usize = 50;

/// Reads a value, and names it if that fails.
fn value<T, E: Display>(key: &str, text: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, String> {
    parse(text).map_err(|problem| format!("{key} is {}; {problem}", quoted(text)))
}

fn optional<T, E: Display>(
    key: &str,
    given: &Option<Scalar>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, String> {
    given.as_ref().map(|given| value(key, &given.text, parse)).transpose()
}

/// Text that a program will see, where `3.10` must not become `3.1`.
fn word(key: &str, given: &Scalar) -> Result<OsString, String> {
    if !given.is_exact {
        return Err(format!("{key} has a number with a point ({}); put it in quotes", given.text));
    }
    Ok(given.text.as_str().into())
}

fn variables(env: &Table<Scalar>) -> Result<BTreeMap<OsString, OsString>, String> {
    let mut variables = BTreeMap::new();
    for (name, given) in &env.0 {
        check_variable(name.as_ref()).map_err(|problem| format!("env {problem}"))?;
        variables.insert(name.into(), word("env", given)?);
    }
    Ok(variables)
}

fn set_tasks(stage: &mut Stage, given: &Scalar) -> Result<(), String> {
    let text = &given.text;
    let has_lines = !stage.lines.is_empty();
    if given.is_quoted {
        if !has_lines && text.parse::<u32>().is_ok() {
            return Err(format!(
                r#"tasks is "{text}"; write {text} for that many, or "{text}-{text}" for that one task"#
            ));
        }
        return value("tasks", text, |text| stage.set_tasks(text));
    }
    if has_lines {
        return Err(r#"with each_line, tasks picks lines; write a range such as "1-10""#.into());
    }
    let count = |text: &str| match text.parse() {
        Ok(count @ 1..) => Ok(count),
        _ => Err(r#"write a count above 0, or a range such as "1-100""#),
    };
    stage.tasks = Tasks::Count(value("tasks", text, count)?);
    Ok(())
}

/// Reads the stages of one file, with what they have in common.
struct StageReader<'a> {
    settings: &'a JobSettings,
    defaults: ProfileDefaults,
    max_executors: Option<u32>,
    image: Option<&'a String>,
    mounts: Vec<String>,
    /// Where relative paths start.
    directory: &'a Path,
    warnings: &'a mut Vec<String>,
}

impl StageReader<'_> {
    fn container(&self, given: &format::Stage) -> Result<Option<v1::Container>, String> {
        let Some(image) = given.image.as_ref().or(self.image) else {
            return if given.mount.is_some() {
                Err("it has a mount and no image; give it one".into())
            } else {
                Ok(None)
            };
        };
        let mounts = self.mounts.iter().cloned().chain(Either::texts(given.mount.as_ref()));
        Ok(Some(v1::Container {
            image: parse_image(image, self.directory),
            mounts: mounts.map(|text| parse_mount(&text, self.directory)).collect::<Result<_, _>>()?,
            has_chosen_directory: given.directory.is_some(),
        }))
    }

    fn command(&mut self, given: &format::Stage) -> Result<Command, String> {
        let Either::Long(words) = &given.command else {
            let problem =
                r#"command is one piece of text, and no shell is involved; write a list, as in ["sh", "-c", "..."]"#;
            return Err(problem.into());
        };
        let directory = given.directory.as_ref().map(|own| self.directory.join(own));
        let mut variables = variables(&given.env)?;
        if let Some(directory) = &directory {
            variables.entry("PWD".into()).or_insert_with(|| directory.into());
        }
        Ok(Command {
            argv: words.iter().map(|given| word("command", given)).collect::<Result<_, _>>()?,
            variables,
            directory,
            time_limit: optional("time_limit", &given.time_limit, |text| parse_time_limit(text, self.warnings))?,
            retries: given.retries.unwrap_or(self.settings.retries),
            grace: optional("grace", &given.grace, |text| parse_time_limit(text, self.warnings))?,
            stop_signal: optional("signal", &given.signal, |text| parse_stop_signal(text, self.warnings))?,
            idle_limit: None,
            columns: Vec::new(),
            container: self.container(given)?,
            server: Server {
                ports: Either::texts(given.port.as_ref()),
                restart: given.restart,
                health_path: given.health.clone(),
                health_timeout: optional("health_timeout", &given.health_timeout, |text| {
                    parse_time_limit(text, self.warnings)
                })?,
            },
            output: given
                .output
                .as_ref()
                .map(|text| value("output", text, str::parse))
                .transpose()?
                .unwrap_or_default(),
        })
    }

    fn stage(&mut self, given: &format::Stage) -> Result<Stage, String> {
        let mut stage = Stage {
            name: given.name.clone(),
            profile: profiles::profile(given, &self.defaults)?,
            after: Either::texts(given.after.as_ref()),
            max_running: given.max_running,
            gang_size: given.gang.map_or(0, Into::into),
            max_executors: given.executor.as_ref().and_then(|executor| executor.instances).or(self.max_executors),
            ..Stage::new(self.command(given)?, self.settings)
        };
        if [given.each_line.is_some(), given.each_row.is_some(), given.gang.is_some()]
            .into_iter()
            .filter(|is| *is)
            .count()
            > 1
        {
            return Err("each_line, each_row and gang exclude each other; keep one".into());
        }
        if let Some(file) = &given.each_row {
            let path = stage.command.directory.as_deref().unwrap_or(self.directory).join(file);
            let rows = read_rows(&path, self.warnings)
                .map_err(|error| format!("each_row is read before any stage runs: {error}"))?;
            stage.set_rows(rows, self.warnings)?;
        }
        if let Some(file) = &given.each_line {
            let path = stage.command.directory.as_deref().unwrap_or(self.directory).join(file);
            let lines = read_lines(&path, self.warnings)
                .map_err(|error| format!("each_line is read before any stage runs: {error}"))?;
            stage.set_lines(lines);
        }
        if let Some(tasks) = &given.tasks {
            set_tasks(&mut stage, tasks)?;
        }
        Ok(stage)
    }
}

fn parse(path: &Path) -> Result<JobFile, BadInput> {
    let text = read_text(path).map_err(|error| BadInput(error.to_string()))?;
    if text.starts_with("#!")
        || path.extension().is_some_and(|it| ["sh", "sbatch", "slurm", "py"].iter().any(|script| it == *script))
    {
        let name = path.display();
        return Err(BadInput(format!(
            "{name} is a script, and `allot submit` takes a job file in TOML or JSON; start a script with `allot run --detach {}`",
            Path::new(".").join(path).display()
        )));
    }
    if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) || text.trim_start().starts_with('{') {
        return serde_json::from_str(&text).map_err(|error| BadInput(format!("{}: {error}", path.display())));
    }
    toml::from_str(&text).map_err(|error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        let index = text.bytes().take(start).filter(|byte| *byte == b'\n').count();
        let line = quoted(text.lines().nth(index).unwrap_or_default().trim());
        // An error that has passed through serde-untagged has the path of its key on further lines.
        let problem = error.message().lines().next().unwrap_or_default();
        BadInput(format!("{}:{}: {problem} (in {line})", path.display(), index + 1))
    })
}

/// Reads a job file. Its relative paths start at the environment's directory, and its variables go on top of the
/// environment's.
pub fn read_job_file(
    path: &Path,
    settings: &JobSettings,
    mut environment: Environment,
    warnings: &mut Vec<String>,
) -> Result<Submission, BadInput> {
    let mistake = |problem: String| BadInput(format!("{}: {problem}", path.display()));
    let file = parse(path)?;
    if file.stage.is_empty() {
        return Err(mistake("it has no stage; begin each with [[stage]], and give it a name and a command".into()));
    }
    let mut reader = StageReader {
        settings,
        defaults: profiles::defaults(file.executor.as_ref(), settings).map_err(mistake)?,
        max_executors: settings.max_executors.or(file.executor.and_then(|executor| executor.instances)),
        image: file.image.as_ref(),
        mounts: Either::texts(file.mount.as_ref()),
        directory: environment.directory(),
        warnings,
    };
    let mut stages = Vec::new();
    for given in &file.stage {
        stages.push(reader.stage(given).map_err(|problem| mistake(format!("stage {}: {problem}", given.name)))?);
    }
    if file.mount.is_some() && stages.iter().all(|stage| stage.command.container.is_none()) {
        return Err(mistake("it has a mount and no image; give it one".into()));
    }
    for (name, given) in &file.env.0 {
        let value = word("env", given).map_err(mistake)?;
        environment.set(name.as_ref(), &value).map_err(|problem| mistake(format!("env {problem}")))?;
    }
    let file_name = || path.file_stem().unwrap_or_default().to_string_lossy().chars().take(NAME_CHARS).collect();
    let snapshot = match file.snapshot {
        Some(Scalar { text, is_quoted: true, .. }) => Some(environment.directory().join(text)),
        Some(Scalar { text, .. }) => {
            value("snapshot", &text, |text| text.parse::<bool>().map_err(|_| "write true, or a directory in quotes"))
                .map_err(mistake)?
                .then(|| environment.directory().into())
        }
        None => None,
    };
    let mut submission = Submission {
        name: Some(file.name.unwrap_or_else(file_name)),
        wait_for_workers: settings.wait_for_workers,
        preemptible: file.preemptible,
        ..Submission::new(Work::Job(Job { stages, stop_after: file.stop_after }), environment)
    };
    if let Some(directory) = snapshot {
        submission.set_snapshot(&directory, false).map_err(|error| mistake(error.0))?;
    }
    Ok(submission)
}

//! The parts of a stage that a command line and a job file write in the same way.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use allot_config::{JobSettings, decode_text, parse_duration};
use allot_core::{ResourceProfile, TaskSet};
use allot_proto::v1::command::Output;
use allot_proto::v1::stage::Size;
use allot_proto::{MAX_SUBMISSION_BYTES, v1};

use crate::exit::Usage;
use crate::output::console;

/// A stage with all that the settings say about it.
pub(crate) fn from_settings(settings: &JobSettings, profile: &ResourceProfile) -> v1::Stage {
    v1::Stage {
        profile: Some(profile.into()),
        retries: settings.retries,
        max_executors: settings.max_executors,
        max_cores: settings.max_cores,
        ..Default::default()
    }
}

pub(crate) fn parse_time_limit(text: &str) -> Result<Duration, String> {
    if text.trim().parse::<u64>().is_ok_and(|bare| bare > 0) {
        console::say(format_args!(
            "warning: a time limit of {text} is in seconds; write {text}s, or {text}min for minutes"
        ));
    }
    Some(parse_duration(text)?)
        .filter(|limit| limit.as_millis() > 0)
        .ok_or("give at least 1ms, or no limit at all".into())
}

pub(crate) fn parse_output(text: &str) -> Result<Output, String> {
    match text {
        "none" | "/dev/null" => Ok(Output::DiscardOutput(true)),
        "-" | "/dev/stdout" => Err("leave it out to see the output, or write none or a file name".into()),
        path => Ok(Output::OutputPath(path.into())),
    }
}

/// Reads task numbers with an optional `%LIMIT` into the stage. Fails with the way out.
pub(crate) fn set_tasks(stage: &mut v1::Stage, text: &str) -> Result<(), String> {
    let (tasks, limit) = text.split_once('%').map_or((text, None), |(tasks, limit)| (tasks, Some(limit)));
    if let Some(limit) = limit {
        let limit = limit
            .trim()
            .parse()
            .ok()
            .filter(|limit| *limit > 0)
            .ok_or("write a number above 0 after %, as in 1-1000%8")?;
        if stage.max_running.replace(limit).is_some() {
            return Err("the limit on running tasks is given twice; keep one".into());
        }
    }
    match tasks.parse::<TaskSet>().map_err(|error| error.to_string())?.is_empty() {
        false => stage.size = Some(Size::Tasks(tasks.into())),
        true if limit.is_some() && !stage.lines.is_empty() => {}
        true => return Err("it names no task; write as in 1-1000, 3,7,10-12 or 0-100:5".into()),
    }
    Ok(())
}

/// The lines of a file, or of stdin for `-`, each ended by LF. Bytes that are not UTF-8 stay, as file names need.
pub(crate) fn read_lines(path: &Path) -> Result<Vec<u8>, Usage> {
    let name = if path == "-" { "stdin".into() } else { path.display().to_string() };
    let source: io::Result<Box<dyn Read>> =
        if path == "-" { Ok(Box::new(io::stdin())) } else { File::open(path).map(|it| Box::new(it) as _) };
    let mut bytes = Vec::new();
    (source.and_then(|source| source.take(MAX_SUBMISSION_BYTES as u64).read_to_end(&mut bytes)))
        .map_err(|error| Usage(format!("cannot read {name}: {error}; check the path and its permissions")))?;
    if bytes.len() == MAX_SUBMISSION_BYTES {
        return Err(Usage(format!("{name} is larger than the limit of {} MiB; split it", MAX_SUBMISSION_BYTES >> 20)));
    }
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        bytes =
            decode_text(&bytes).map_err(|line| Usage(format!("{name}:{line} is not text; save it as UTF-8")))?.into();
    }
    let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    if text.trim_ascii().is_empty() {
        return Err(Usage(format!("{name} has no lines, so there is nothing to run; give at least one")));
    }
    let end = if text.trim_ascii_end().contains(&b'\n') { b'\n' } else { b'\r' };
    let mut lines = Vec::with_capacity(text.len() + 1);
    for line in text.split_inclusive(|byte| *byte == end) {
        let length = line.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
        lines.extend(line[..length].iter().chain(b"\n"));
    }
    let mut numbered = (1..).zip(lines.split(|byte| *byte == b'\n'));
    if let Some((number, _)) = numbered.find(|(_, line)| line.ends_with(b" ") && !line.trim_ascii().is_empty()) {
        console::say(format_args!("warning: {name}:{number} ends in a space, which stays part of its entry"));
    }
    Ok(lines)
}

//! Jobs as they are submitted, and the reports on their tasks.

use std::os::unix::ffi::OsStrExt;

use allot_core::Restart;
use allot_core::{Job, Stage, TaskCounts, TaskFailure, TaskReport, TaskSet};
use prost::Message;

use crate::output_files::OutputFiles;
use crate::template::{ENTRY, Row, TASK, mentions};
use crate::v1::stage::Size;
use crate::{Invalid, Invocation, addresses_from_wire, addresses_to_wire, v1};

/// Linux allows one argument or variable twice as much.
const MAX_LINE_BYTES: usize = 64 << 10;
/// All of a job's profiles together, since every view of it repeats them.
const MAX_PROFILE_BYTES: usize = 256 << 10;

/// Where each of a stage's lines ends.
struct Lines(Vec<u32>);

impl Lines {
    fn index(text: &[u8]) -> Self {
        let breaks = (0..).zip(text).filter(|(_, byte)| **byte == b'\n').map(|(at, _)| at);
        Self(breaks.chain(text.last().filter(|last| **last != b'\n').map(|_| text.len() as u32)).collect())
    }

    /// The line with this number, from the text that was indexed.
    fn get<'a>(&self, text: &'a [u8], number: u32) -> Option<&'a [u8]> {
        let index = (number as usize).checked_sub(1)?;
        let start = index.checked_sub(1).map_or(Some(0), |before| Some(self.0.get(before)? + 1))?;
        text.get(start as usize..*self.0.get(index)? as usize)
    }
}

/// Refuses a new job whose stages together have more overlapping steps than one stage may have.
pub fn check_steps(wire: &v1::Job) -> Result<(), Invalid> {
    let mut cost = 0;
    for stage in &wire.stages {
        // Text that cannot be read is refused later, with the name of its stage.
        if let Some(Size::Tasks(tasks)) = &stage.size {
            cost += TaskSet::parse_with_cost(tasks).map_or(0, |(_, cost)| cost);
        }
        if cost > TaskSet::MOST_STEPPED {
            return Err(Invalid(format!(
                "a job may have {} tasks in ranges with a step that overlap other ranges; give each range its own stage",
                TaskSet::MOST_STEPPED
            )));
        }
    }
    Ok(())
}

/// Checks all about a job that needs no cluster. `base` is what its stages' commands have in common.
pub fn read_job(wire: &v1::Job, base: Option<&v1::Command>) -> Result<Job, Invalid> {
    if base.is_some_and(|base| !base.words().is_empty()) {
        return Err(Invalid("a job's own `command` has arguments; give those in its stages".into()));
    }
    if base.is_some_and(|base| !base.ports.is_empty() || base.restart_policy() != Restart::Never) {
        return Err(Invalid(
            "a job's own `command` has `ports`, `restart` or `health_path`; give those in its stages".into(),
        ));
    }
    if wire.stages.iter().filter_map(|stage| stage.profile.as_ref()).map(Message::encoded_len).sum::<usize>()
        > MAX_PROFILE_BYTES
    {
        return Err(Invalid(format!("the profiles take more than {MAX_PROFILE_BYTES} bytes; name fewer resources")));
    }
    if wire.stages.iter().flat_map(|stage| &stage.command).any(|command| command.snapshot.is_some()) {
        return Err(Invalid("a stage has a `snapshot`; give that in the job's own `command`".into()));
    }
    let (mut stages, mut files) = (Vec::new(), OutputFiles::default());
    for wire in &wire.stages {
        let in_stage = |error| Invalid(Stage { name: wire.name.clone(), ..Stage::default() }.about(error));
        stages.push(read_stage(wire, base, &mut files).map_err(in_stage)?);
    }
    if !stages.is_empty() && stages.iter().all(|stage| stage.tasks.is_empty()) {
        return Err(Invalid("there are no tasks to run; give at least one".into()));
    }
    Ok(Job::new(stages, wire.stop_after)?)
}

/// A job that has been checked before, and has since had its lines taken out. `entry_bytes` is that of each stage.
pub fn read_job_without_lines(wire: &v1::Job, entry_bytes: impl IntoIterator<Item = u32>) -> Result<Job, Invalid> {
    let stage = |(wire, entry_bytes)| Ok(Stage { entry_bytes, ..stage_without_lines(wire)? });
    let stages = wire.stages.iter().zip(entry_bytes).map(stage).collect::<Result<_, Invalid>>()?;
    Ok(Job::new(stages, wire.stop_after)?)
}

fn stage_without_lines(wire: &v1::Stage) -> Result<Stage, Invalid> {
    Ok(Stage {
        name: wire.name.clone(),
        profile: wire.profile.clone().unwrap_or_default().try_into()?,
        tasks: match &wire.size {
            Some(Size::Count(count)) => count.checked_sub(1).map(|last| TaskSet::range(0, last)).unwrap_or_default(),
            Some(Size::Tasks(tasks)) => tasks.parse()?,
            None => TaskSet::default(),
        },
        after: wire.after.clone(),
        retries: wire.retries,
        max_running: wire.max_running,
        max_executors: wire.max_executors,
        max_cores: wire.max_cores,
        entry_bytes: 0,
        gang_size: wire.gang_size,
        ports: wire.command.as_ref().map_or(0, |command| command.ports.len() as u8),
    })
}

fn read_stage(wire: &v1::Stage, base: Option<&v1::Command>, files: &mut OutputFiles) -> Result<Stage, Invalid> {
    let command = wire.command.as_ref().ok_or(Invalid::missing("command"))?.on_top_of(base);
    Invocation::check(&command)?;
    if command.open_stdin || base.is_some_and(|base| base.open_stdin) {
        return Err(Invalid("the tasks of a job read /dev/null; leave `open_stdin` out".into()));
    }
    if command.restart_policy() != Restart::Never && wire.gang_size == 0 {
        return Err(Invalid("only a single command or a gang restarts and has a health check; for several servers, submit each by itself".into()));
    }
    let mut stage = stage_without_lines(wire)?;
    let lines = Lines::index(&wire.lines);
    let entry = |task| lines.get(&wire.lines, task);
    if wire.size.is_none() {
        if wire.lines.is_empty() {
            return Err(Invalid("it has no `count`, `tasks` or `lines`; set one".into()));
        }
        stage.tasks = TaskSet::range(1, lines.0.len() as u32);
    }
    let output = command.output_path().unwrap_or_default().as_bytes();
    if wire.lines.is_empty()
        && command.words().iter().map(|word| word.as_bytes()).chain([output]).any(|it| mentions(it, ENTRY))
    {
        return Err(Invalid(
            "{entry} is used, but there are no lines; use {task}, or give lines with --each-line".into(),
        ));
    }
    let mut blank = TaskSet::default();
    for task in stage.tasks.iter().take_while(|_| !wire.lines.is_empty()) {
        let count = lines.0.len();
        let line =
            entry(task).ok_or_else(|| Invalid(format!("there is no line {task}; lines count from 1 to {count}")))?;
        check_line(line, &command.columns).map_err(|problem| Invalid(format!("line {task} {problem}")))?;
        if line.trim_ascii().is_empty() {
            blank.insert(task);
        }
        stage.entry_bytes = stage.entry_bytes.max(line.len() as u32);
    }
    stage.tasks.extract(&blank);
    if wire.gang_size > 0 && !wire.lines.is_empty() {
        return Err(Invalid("a gang is one task; leave out either the gang or the lines".into()));
    }
    if wire.gang_size > 0 && command.words().iter().any(|word| mentions(word.as_bytes(), TASK)) {
        return Err(Invalid("{task} is not filled into the arguments of a gang; each member has $RANK".into()));
    }
    // The members of a gang have their ranks for {task}.
    let writers = if wire.gang_size > 0 { &TaskSet::range(0, wire.gang_size - 1) } else { &stage.tasks };
    files.add(&command, writers, entry).map_err(Invalid)?;
    Ok(stage)
}

fn check_line(line: &[u8], columns: &[String]) -> Result<(), String> {
    if line.len() > MAX_LINE_BYTES {
        Err(format!("is longer than the limit of {MAX_LINE_BYTES} bytes; check that this is the right file"))
    } else if line.contains(&0) {
        Err("has a NUL byte in it, which no program can be given; end lines with LF, and save them as UTF-8".into())
    } else if columns.is_empty() || line.trim_ascii().is_empty() {
        Ok(())
    } else {
        let has_all = |row: Row| columns.iter().all(|column| row.get(column).is_some_and(|cell| !cell.contains('\0')));
        match serde_json::from_slice(line).is_ok_and(has_all) {
            true => Ok(()),
            false => Err("is not a JSON object with text for each of `columns`; write one, without NUL".into()),
        }
    }
}

impl v1::ReadTaskLogsRequest {
    /// Whether the output is of the stage, the task and the attempt that are asked for.
    pub fn selects(&self, output: &v1::TaskOutput) -> bool {
        self.stage.is_none_or(|stage| stage == output.stage)
            && self.task.is_none_or(|task| task == output.task)
            && self.attempt.is_none_or(|attempt| attempt == output.failures.saturating_add(1))
    }
}

impl From<TaskCounts> for v1::TaskCounts {
    fn from(TaskCounts { total, finished, failed, killed, running, retried }: TaskCounts) -> Self {
        Self { total, finished, failed, killed, running, retried }
    }
}

impl From<&TaskFailure> for v1::TaskFailure {
    fn from(failure: &TaskFailure) -> Self {
        Self {
            task: failure.task,
            exit: Some(failure.exit.clone().into()),
            grant: Some((&failure.grant).into()),
            stderr: failure.stderr.clone(),
            ran_ms: failure.ran_for.as_millis() as u64,
            needed_kill: failure.needed_kill,
        }
    }
}

impl TryFrom<v1::TaskFailure> for TaskFailure {
    type Error = Invalid;

    fn try_from(failure: v1::TaskFailure) -> Result<Self, Invalid> {
        Ok(Self {
            task: failure.task,
            exit: failure.exit.unwrap_or_default().into(),
            grant: failure.grant.unwrap_or_default().try_into()?,
            stderr: failure.stderr,
            ran_for: std::time::Duration::from_millis(failure.ran_ms),
            needed_kill: failure.needed_kill,
        })
    }
}

impl From<&TaskReport> for v1::TaskReport {
    fn from(report: &TaskReport) -> Self {
        Self {
            from_offset: report.bytes.start,
            to_offset: report.bytes.end,
            heard: report.heard,
            started: report.started.iter().map(|(task, grant)| (*task, grant.into())).collect(),
            finished: report.finished.to_string(),
            failures: report.failures.iter().map(Into::into).collect(),
            returned: report.returned.to_string(),
            kept: report.kept.as_ref().map(Into::into),
            closing: report.closing,
            output_bytes: report.output_bytes,
            succeeded_on: addresses_to_wire(&report.succeeded_on),
        }
    }
}

impl TryFrom<v1::TaskReport> for TaskReport {
    type Error = Invalid;

    fn try_from(wire: v1::TaskReport) -> Result<Self, Invalid> {
        let started = wire.started.into_iter().map(|(task, grant)| Ok((task, grant.try_into()?)));
        Ok(Self {
            bytes: wire.from_offset..wire.to_offset,
            heard: wire.heard,
            started: started.collect::<Result<_, Invalid>>()?,
            finished: wire.finished.parse()?,
            failures: wire.failures.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            returned: wire.returned.parse()?,
            kept: wire.kept.map(TryInto::try_into).transpose()?,
            closing: wire.closing,
            output_bytes: wire.output_bytes,
            succeeded_on: addresses_from_wire(&wire.succeeded_on)?,
        })
    }
}

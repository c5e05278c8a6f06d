//! The options of `allot run`, which describe a single command, a gang or an array.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use allot_client::{BadInput, Command, Environment, Job, Output, Stage, Submission, Work, read_lines, read_rows};
use allot_config::{Settings, Sources};
use allot_core::quoted;
use allot_proto::v1;
use clap::{ArgGroup, Args, value_parser};

use crate::code::CodeOptions;
use crate::resources::ResourceOptions;
use crate::sbatch;
use crate::server::ServerOptions;
use crate::times::Span;
use crate::work::WorkOptions;

/// Until a client attaches.
const USUAL_TERMINAL: v1::Terminal = v1::Terminal { rows: 24, columns: 80 };
/// Long enough to get a connection back, and short enough that a forgotten shell soon frees its devices.
const USUAL_IDLE_LIMIT: Duration = Duration::from_secs(3600);
/// An attached client is heard from several times a minute.
const SHORTEST_IDLE_LIMIT: Duration = Duration::from_secs(60);

fn parse_idle_limit(text: &str) -> Result<Span, String> {
    if text == "none" {
        return Ok(Duration::from_millis(u64::MAX).into());
    }
    let limit: Span = text.parse()?;
    if limit.is_shorter_than(SHORTEST_IDLE_LIMIT) { Err("give 1min or more, or none".into()) } else { Ok(limit) }
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("many").args(["array", "each_line", "each_row"]).multiple(true)))]
pub struct RunOptions {
    /// The program and its arguments, passed as they are; no shell is involved
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Run a task for each number in 1-1000, 3,7,10-12 or 0-100:5, with {task} filled in; %N at the end runs at most N
    /// at a time
    #[arg(long, value_name = "TASKS", allow_hyphen_values = true)]
    array: Option<String>,
    /// Run a task for each line of FILE, or of stdin for -, with {entry} filled in; --array then picks lines by number
    #[arg(long, value_name = "FILE")]
    each_line: Option<PathBuf>,
    /// Run a task for each row of a CSV file with a header, with {COLUMN} filled in; --array then picks rows by number
    #[arg(long, value_name = "FILE", conflicts_with = "each_line")]
    each_row: Option<PathBuf>,
    /// Start N copies together or not at all, with RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT set
    #[arg(long, value_name = "N", conflicts_with = "many", value_parser = value_parser!(u32).range(1..=1000))]
    #[arg(allow_negative_numbers = true)]
    gang: Option<u32>,
    /// Give the command a terminal, as for an interactive shell; Enter ~ d leaves it running, and Enter ~ . ends it
    #[arg(long, conflicts_with_all = ["many", "gang", "output"])]
    pty: bool,
    /// With --pty: end a shell or an editor once no client has been attached for this long [default: 1h]
    #[arg(long, value_name = "TIME|none", requires = "pty", value_parser = parse_idle_limit, allow_hyphen_values = true)]
    idle_limit: Option<Span>,
    /// Run at most this many tasks at a time
    #[arg(long, value_name = "N", requires = "many", value_parser = value_parser!(u32).range(1..))]
    max_running: Option<u32>,
    /// Run a failed task again up to N times, on another device if possible [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    retries: Option<u32>,
    /// Stop a task after this long, such as 90s, 1.5h or "1h 30m", and count it as failed
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    time_limit: Option<Span>,
    /// Discard the output, or write it to files such as out/{name}-{id}-{task}.log [default: shown, and kept for `allot logs`]
    #[arg(long, value_name = "none|PATTERN", value_parser = Output::from_str)]
    output: Option<Output>,
    #[command(flatten)]
    work: WorkOptions,
    #[command(flatten)]
    resources: ResourceOptions,
    #[command(flatten)]
    code: CodeOptions,
    #[command(flatten)]
    server: ServerOptions,
}

/// Says that an option was given which a single command has no use for.
pub fn needs_tasks(flag: &str) -> BadInput {
    BadInput(format!("{flag} is for several tasks; add --array, --each-line or --each-row, or leave it out"))
}

impl RunOptions {
    /// Adds those of the options that are also settings.
    pub fn add_to(&self, sources: Sources) -> Result<Sources, BadInput> {
        self.resources.add_to(sources)
    }

    /// The work that they describe, with the settings that [`Self::add_to`] has led to. A single command has no input
    /// unless it has a terminal.
    pub fn submission(&self, settings: &Settings, warnings: &mut Vec<String>) -> Result<Submission, BadInput> {
        let mut environment = self.work.environment()?;
        if self.pty
            && let Some(term) = std::env::var_os("TERM")
        {
            // Even a clean environment needs it, or the terminal is of little use.
            environment.set("TERM".as_ref(), &term).map_err(BadInput)?;
        }
        let mut submission = if self.array.is_some() || self.each_line.is_some() || self.each_row.is_some() {
            self.array(settings, environment, warnings)?
        } else {
            self.command_or_gang(settings, environment, warnings)?
        };
        self.work.apply(&mut submission, settings, warnings)?;
        warnings.extend(sbatch::warning_of_directives(&self.command, submission.environment.directory()));
        self.code.apply(&mut submission, self.work.chdir.is_some())?;
        Ok(submission)
    }

    fn command(&self, default_retries: u32, warnings: &mut Vec<String>) -> Command {
        let idle_limit = self.idle_limit.as_ref().map_or(USUAL_IDLE_LIMIT, |span| span.duration(warnings));
        Command {
            argv: self.command.clone(),
            time_limit: self.time_limit.as_ref().map(|span| span.duration(warnings)),
            retries: self.retries.unwrap_or(default_retries),
            output: self.output.clone().unwrap_or_default(),
            server: self.server.server(warnings),
            idle_limit: self.pty.then_some(idle_limit),
            ..Command::default()
        }
    }

    fn command_or_gang(
        &self,
        settings: &Settings,
        environment: Environment,
        warnings: &mut Vec<String>,
    ) -> Result<Submission, BadInput> {
        if self.work.stop_after.is_some() {
            return Err(needs_tasks("--stop-after"));
        }
        let wanted = settings.command()?;
        warnings.extend(wanted.warnings);
        let command = self.command(wanted.retries, warnings);
        let work = match self.gang {
            Some(size) => Work::Gang { command, request: wanted.request, size },
            None => Work::Command {
                command,
                request: wanted.request,
                has_stdin: self.pty,
                terminal: self.pty.then_some(USUAL_TERMINAL),
            },
        };
        Ok(Submission { wait_for_workers: wanted.wait_for_workers, ..Submission::new(work, environment) })
    }

    fn array(
        &self,
        settings: &Settings,
        environment: Environment,
        warnings: &mut Vec<String>,
    ) -> Result<Submission, BadInput> {
        let wanted = settings.array()?;
        let command = self.command(wanted.retries, warnings);
        if command.server.restart || command.server.health_path.is_some() {
            return Err(BadInput(
                "--restart and --health are for a single command or a gang; use --retries for tasks".into(),
            ));
        }
        if self.command.iter().any(|word| word == "{}") {
            warnings.push("{} is passed on as it is; {entry} is the line, and {task} the number".into());
        }
        warnings.extend_from_slice(&wanted.warnings);
        let mut stage = Stage { max_running: self.max_running, ..Stage::new(command, &wanted) };
        if let Some(file) = &self.each_line {
            stage.set_lines(read_lines(file, warnings)?);
        }
        if let Some(file) = &self.each_row {
            stage.set_rows(read_rows(file, warnings)?, warnings).map_err(BadInput)?;
        }
        if let Some(text) = &self.array {
            stage.set_tasks(text).map_err(|problem| BadInput(format!("--array is {}; {problem}", quoted(text))))?;
        }
        let work = Work::Job(Job { stages: vec![stage], stop_after: None });
        Ok(Submission { wait_for_workers: wanted.wait_for_workers, ..Submission::new(work, environment) })
    }
}

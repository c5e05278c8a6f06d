//! `allot run`: turns the command line into a single command, a gang or an array.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use allot_client::{BadInput, Command, Environment, Job, Output, Stage, Submission, Work, read_lines, read_rows};
use allot_config::Settings;
use allot_core::quoted;
use clap::{ArgGroup, Args, value_parser};

use super::code_options::CodeOptions;
use super::global_options::GlobalOptions;
use super::resource_options::ResourceOptions;
use super::sbatch;
use super::server_options::ServerOptions;
use super::work_options::{WorkOptions, parse_time_limit};
use crate::attach::{StatusForm, raw_terminal, stdin};
use crate::output::console;
use crate::settings;

/// Long enough to get a connection back, and short enough that a forgotten shell soon frees its devices.
const USUAL_IDLE_LIMIT: Duration = Duration::from_secs(3600);
/// An attached client is heard from several times a minute.
const SHORTEST_IDLE_LIMIT: Duration = Duration::from_secs(60);

fn parse_idle_limit(text: &str) -> Result<Duration, String> {
    if text == "none" {
        return Ok(Duration::from_millis(u64::MAX));
    }
    let limit = parse_time_limit(text)?;
    if limit < SHORTEST_IDLE_LIMIT { Err("give 1min or more, or none".into()) } else { Ok(limit) }
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("many").args(["array", "each_line", "each_row"]).multiple(true)))]
pub(super) struct RunArgs {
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
    idle_limit: Option<Duration>,
    /// Run at most this many tasks at a time
    #[arg(long, value_name = "N", requires = "many", value_parser = value_parser!(u32).range(1..))]
    max_running: Option<u32>,
    /// Run a failed task again up to N times, on another device if possible [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    retries: Option<u32>,
    /// Stop a task after this long, such as 90s, 1.5h or "1h 30m", and count it as failed
    #[arg(long, value_name = "TIME", value_parser = parse_time_limit, allow_hyphen_values = true)]
    time_limit: Option<Duration>,
    /// Discard the output, or write it to files such as out/{name}-{id}-{task}.log [default: shown, and kept for `allot logs`]
    #[arg(long, value_name = "none|PATTERN", value_parser = Output::from_str)]
    output: Option<Output>,
    #[command(flatten)]
    pub(super) options: WorkOptions,
    #[command(flatten)]
    resources: ResourceOptions,
    #[command(flatten)]
    code: CodeOptions,
    #[command(flatten)]
    server: ServerOptions,
}

impl RunArgs {
    fn command(&self, default_retries: u32) -> Command {
        Command {
            argv: self.command.clone(),
            time_limit: self.time_limit,
            retries: self.retries.unwrap_or(default_retries),
            output: self.output.clone().unwrap_or_default(),
            server: self.server.server(),
            idle_limit: self.pty.then(|| self.idle_limit.unwrap_or(USUAL_IDLE_LIMIT)),
            ..Command::default()
        }
    }

    fn command_or_gang(&self, settings: &Settings, environment: Environment) -> anyhow::Result<Submission> {
        let follow = &self.options.follow;
        let needs_tasks = |flag| {
            BadInput(format!("{flag} is for several tasks; add --array, --each-line or --each-row, or leave it out"))
        };
        if follow.tag && self.gang.is_none() {
            return Err(needs_tasks("--tag").into());
        }
        if self.options.stop_after.is_some() {
            return Err(needs_tasks("--stop-after").into());
        }
        let wanted = settings.command()?;
        console::warn_all(&wanted.warnings);
        if follow.detach && stdin::has_data() {
            console::warn(
                "with --detach the command reads /dev/null, so what is piped in is not sent; pass it in a file",
            );
        }
        let command = self.command(wanted.retries);
        let work = match self.gang {
            Some(size) => Work::Gang { command, request: wanted.request, size },
            None => Work::Command {
                command,
                request: wanted.request,
                has_stdin: if follow.detach { self.pty } else { stdin::is_present() },
                terminal: self.pty.then(raw_terminal::size),
            },
        };
        Ok(Submission { wait_for_workers: wanted.wait_for_workers, ..Submission::new(work, environment) })
    }

    fn array(&self, settings: &Settings, environment: Environment) -> anyhow::Result<Submission> {
        let wanted = settings.array()?;
        let server = self.server.server();
        if server.restart || server.health_path.is_some() {
            return Err(BadInput(
                "--restart and --health are for a single command or a gang; use --retries for tasks".into(),
            )
            .into());
        }
        if self.command.iter().any(|word| word == "{}") {
            console::warn("{} is passed on as it is; {entry} is the line, and {task} the number");
        }
        let mut warnings = wanted.warnings.clone();
        let mut stage = Stage { max_running: self.max_running, ..Stage::new(self.command(wanted.retries), &wanted) };
        if let Some(file) = &self.each_line {
            stage.set_lines(read_lines(file, &mut warnings)?);
        }
        if let Some(file) = &self.each_row {
            stage.set_rows(read_rows(file, &mut warnings)?, &mut warnings).map_err(BadInput)?;
        }
        console::warn_all(&warnings);
        if let Some(text) = &self.array {
            stage.set_tasks(text).map_err(|problem| BadInput(format!("--array is {}; {problem}", quoted(text))))?;
        }
        let work = Work::Job(Job { stages: vec![stage], stop_after: None });
        Ok(Submission { wait_for_workers: wanted.wait_for_workers, ..Submission::new(work, environment) })
    }
}

pub(super) async fn run(args: RunArgs, global: &GlobalOptions) -> anyhow::Result<u8> {
    let settings = settings::load(&args.resources.add_to(global.sources(args.options.roles()))?)?;
    let mut environment = args.options.environment()?;
    if args.pty
        && let Some(term) = std::env::var_os("TERM")
    {
        // Even a clean environment needs it, or the terminal is of little use.
        environment.set("TERM".as_ref(), &term).map_err(BadInput)?;
    }
    let mut submission = if args.array.is_some() || args.each_line.is_some() || args.each_row.is_some() {
        args.array(&settings, environment)?
    } else {
        args.command_or_gang(&settings, environment)?
    };
    args.options.apply(&mut submission, &settings)?;
    sbatch::warn_of_directives(&args.command, submission.environment.directory());
    args.code.apply(&mut submission, args.options.chdir.is_some())?;
    args.options.send(submission.prepare()?, &settings, StatusForm::PassedOn).await
}

//! Commands on the wire. Protobuf strings must be UTF-8 and Unix's need not be, so each part has a raw twin.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use nix::sys::signal::Signal;
use prost::Message;

use crate::{Invalid, v1};

/// The most that a command may take, environment included. It is what Linux itself usually allows.
const MAX_COMMAND_BYTES: usize = 2 << 20;
const MAX_PATH_BYTES: usize = 4096;
const MAX_COMMIT_BYTES: usize = 64;

/// A program, its arguments and its surroundings, as the operating system has them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Invocation {
    /// The program and its arguments.
    pub argv: Vec<OsString>,
    /// The environment.
    pub env: BTreeMap<OsString, OsString>,
    /// Where it starts.
    pub directory: Option<PathBuf>,
}

/// Reads a signal such as `USR1`, `sigusr1` or `10`. Fails with the way out.
pub fn signal_number(text: &str) -> Result<i32, String> {
    let name = format!("SIG{}", text.to_ascii_uppercase().trim_start_matches("SIG"));
    let signal = text.parse::<i32>().map_or_else(|_| name.parse::<Signal>(), Signal::try_from);
    signal.map(|signal| signal as i32).map_err(|_| "write a signal such as USR1, INT or TERM, or its number".into())
}

/// Such as `USR1`.
pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(number.to_string(), |signal| signal.as_str().trim_start_matches("SIG").into())
}

/// Fails unless the number is that of a standard signal.
pub fn check_signal(number: i32) -> Result<(), Invalid> {
    Signal::try_from(number)
        .map(drop)
        .map_err(|_| Invalid(format!("{number} is no signal; give a number from 1 to 31")))
}

impl From<Invocation> for v1::Command {
    fn from(invocation: Invocation) -> Self {
        let mut command = Self::default();
        match invocation.argv.iter().map(|word| word.to_str().map(String::from)).collect() {
            Some(argv) => command.argv = argv,
            None => command.raw_argv = invocation.argv.into_iter().map(OsString::into_vec).collect(),
        }
        for (name, value) in invocation.env {
            match (name.to_str(), value.to_str()) {
                (Some(name), Some(value)) => drop(command.env.insert(name.into(), value.into())),
                _ => command.raw_env.push([name.as_bytes(), b"=", value.as_bytes()].concat()),
            }
        }
        match invocation.directory.unwrap_or_default().into_os_string().into_string() {
            Ok(directory) => command.directory = directory,
            Err(raw) => command.raw_directory = raw.into_vec(),
        }
        command
    }
}

impl v1::Command {
    /// The program and its arguments.
    pub fn words(&self) -> Vec<&OsStr> {
        if self.raw_argv.is_empty() {
            self.argv.iter().map(OsStr::new).collect()
        } else {
            self.raw_argv.iter().map(|word| OsStr::from_bytes(word)).collect()
        }
    }

    /// The file that its output goes to, if there is one.
    pub fn output_path(&self) -> Option<&str> {
        if let Some(v1::command::Output::OutputPath(path)) = &self.output { Some(path) } else { None }
    }

    /// Whether its worker has something to fetch before it can start.
    pub fn needs_preparation(&self) -> bool {
        self.snapshot.is_some() || self.container.is_some()
    }

    /// How long before its time limit it gets its stop signal.
    pub fn lead_ms(&self) -> u64 {
        self.stop_signal.map_or(0, |stop| stop.lead_ms)
    }

    /// This command, with what it leaves out taken from `base` and its variables added to that one's.
    pub fn on_top_of(&self, base: Option<&Self>) -> Self {
        let Some(base) = base else { return self.clone() };
        let place = if self.start_directory().is_empty() { base } else { self };
        let is_set_here = |pair: &&Vec<u8>| {
            self.env.keys().any(|name| pair.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")))
        };
        Self {
            env: base.env.clone().into_iter().chain(self.env.clone()).collect(),
            raw_env: base.raw_env.iter().filter(|pair| !is_set_here(pair)).chain(&self.raw_env).cloned().collect(),
            directory: place.directory.clone(),
            raw_directory: place.raw_directory.clone(),
            umask: self.umask.or(base.umask),
            soft_limits: base.soft_limits.clone().into_iter().chain(self.soft_limits.clone()).collect(),
            gpu_uuids: self.gpu_uuids || base.gpu_uuids,
            has_clean_env: self.has_clean_env || base.has_clean_env,
            grace_ms: self.grace_ms.or(base.grace_ms),
            stop_signal: self.stop_signal.or(base.stop_signal),
            named_variables: base.named_variables.iter().chain(&self.named_variables).cloned().collect(),
            time_limit_ms: if self.time_limit_ms == 0 { base.time_limit_ms } else { self.time_limit_ms },
            output: self.output.clone().or_else(|| base.output.clone()),
            ports: if self.ports.is_empty() { &base.ports } else { &self.ports }.clone(),
            restart: self.restart || base.restart,
            container: self.container.clone().or_else(|| base.container.clone()),
            snapshot: self.snapshot.clone().or_else(|| base.snapshot.clone()),
            health_path: if self.health_path.is_empty() { &base.health_path } else { &self.health_path }.clone(),
            health_timeout_ms: if self.health_timeout_ms == 0 {
                base.health_timeout_ms
            } else {
                self.health_timeout_ms
            },
            ..self.clone()
        }
    }

    /// Where it starts; empty if that is left to the worker.
    pub fn start_directory(&self) -> &OsStr {
        if self.raw_directory.is_empty() { OsStr::new(&self.directory) } else { OsStr::from_bytes(&self.raw_directory) }
    }
}

/// The variables of a command. Where a name comes twice, the later value counts.
fn variables(command: &v1::Command) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    let raw = command.raw_env.iter().filter_map(|pair| {
        let at = pair.iter().position(|byte| *byte == b'=')?;
        Some((OsStr::from_bytes(&pair[..at]), OsStr::from_bytes(&pair[at + 1..])))
    });
    command.env.iter().map(|(name, value)| (name.as_ref(), value.as_ref())).chain(raw)
}

impl TryFrom<&v1::Command> for Invocation {
    type Error = Invalid;

    fn try_from(command: &v1::Command) -> Result<Self, Invalid> {
        Self::check(command)?;
        Ok(Self {
            argv: command.words().into_iter().map(Into::into).collect(),
            env: variables(command).map(|(name, value)| (name.into(), value.into())).collect(),
            directory: Some(command.start_directory()).filter(|directory| !directory.is_empty()).map(Into::into),
        })
    }
}

impl Invocation {
    /// Fails unless a worker could start the command as it is described.
    pub fn check(command: &v1::Command) -> Result<(), Invalid> {
        let invalid = |problem: &str| Err(Invalid(problem.into()));
        if command.encoded_len() > MAX_COMMAND_BYTES {
            return invalid(&format!(
                "the command and its environment take {} bytes, more than the limit of {MAX_COMMAND_BYTES}; \
                 pass long lists in a file",
                command.encoded_len()
            ));
        }
        if !command.raw_env.iter().all(|pair| pair.contains(&b'=')) {
            return invalid("an entry of `raw_env` has no '='; write NAME=VALUE");
        }
        let (argv, directory) = (command.words(), command.start_directory());
        let texts = argv.iter().copied().chain(variables(command).flat_map(<[_; 2]>::from));
        command.stop_signal.iter().try_for_each(|stop| check_signal(stop.signal))?;
        command.check_server()?;
        command.container.iter().try_for_each(v1::Container::check)?;
        if argv.first().is_none_or(|program| program.is_empty()) {
            invalid("the command has no program; give one as its first word")
        } else if texts
            .chain([directory])
            .chain(command.output_path().map(OsStr::new))
            .any(|text| text.as_bytes().contains(&0))
        {
            invalid("the command has a NUL byte in it, which no program can be given; remove it")
        } else if variables(command).any(|(name, _)| name.is_empty() || name.as_bytes().contains(&b'=')) {
            invalid("the name of a variable is empty or has '=' in it; rename it")
        } else if command.output_path().is_some_and(|path| path.is_empty() || path.ends_with('/')) {
            invalid("the output path names no file; write one such as out/{task}.log, or none")
        } else if command.output_path().is_some_and(|path| path.len() > MAX_PATH_BYTES) {
            invalid("the output path is longer than any that Linux takes; shorten it")
        } else if (1..=command.lead_ms()).contains(&command.time_limit_ms) {
            invalid("the signal would be sent at the start; make the time after @ shorter than the time limit")
        } else if command.spark.is_some() && command.container.is_some() {
            invalid("a Spark process runs from its worker's own Spark; leave `container` out")
        } else if command.spark.as_ref().is_some_and(|spark| spark.role.is_none()) {
            invalid("`spark` has no role; set `executor` or `driver`")
        } else if command.snapshot.as_ref().is_some_and(|it| {
            !it.root.starts_with(b"/") || it.root.len() > MAX_PATH_BYTES || it.git_commit.len() > MAX_COMMIT_BYTES
        }) {
            invalid("the snapshot's `root` is no absolute path, or its `git_commit` is no commit; correct that")
        } else if !directory.is_empty() && !directory.as_bytes().starts_with(b"/") {
            invalid("the command's directory is relative; give an absolute path")
        } else {
            Ok(())
        }
    }
}

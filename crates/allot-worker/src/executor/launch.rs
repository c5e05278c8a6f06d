//! Runs one task, with no shell and nothing between fork and exec, so that `posix_spawn` is used.

pub(crate) mod environment;
mod grant_cache;
mod plan;
mod spark;
pub(crate) mod steps;
pub(crate) mod task_cgroup;
mod visibility;

use std::cell::{Cell, OnceCell};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use allot_core::{Exit, Mib, quoted};
use allot_proto::executor::v1::{SlotTask, Spec};
use allot_proto::v1::command::Output;
use allot_proto::{Invocation, fill, has_placeholder, v1};
use rustix::fs::{Access, Mode, OFlags, access, fcntl_setfl};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Notify;

use self::grant_cache::GrantCache;
use self::plan::Plan;
use self::task_cgroup::TaskCgroups;
use self::visibility::Visibility;
use super::process_tree::{Ending, ProcessTree};
use crate::disk::executor_dir::SCRATCH;
use crate::executor::stdio::pipes::{Pipes, Stream};
use crate::executor::stdio::terminal;
use crate::os::account::Account;
use crate::os::program::{advice, resolve};

/// Why a task did not start.
pub(crate) struct NotStarted {
    /// The cause and the way out.
    pub(crate) reason: String,
    /// Whether no other task of the same command would start here either.
    pub(crate) affects_all_tasks: bool,
}

/// What all tasks of one command have in common.
pub(crate) struct Launcher {
    invocation: Invocation,
    directory: PathBuf,
    /// Set once it has been looked up, unless it differs from task to task.
    program: OnceCell<PathBuf>,
    fills_arguments: bool,
    output: Option<Output>,
    time_limit: Option<Duration>,
    worker: String,
    spec: Spec,
    account: Account,
    /// What each task has reserved.
    memory: Mib,
    visibility: Visibility,
    grants: GrantCache,
    /// Those that the task before has left, or a terminal.
    pub(crate) pipes: Cell<Option<Pipes>>,
}

/// A task whose main process has started.
pub(crate) struct Started<'a> {
    launcher: &'a Launcher,
    pub(crate) pid: Pid,
    pipes: Pipes,
    file: Option<(PathBuf, File)>,
    cgroups: TaskCgroups,
    warning: Option<String>,
    /// For a command with a terminal, which is started in two steps: its name, and where the second says that it
    /// failed.
    exec_failure: Option<(String, PipeReader)>,
}

impl Launcher {
    /// Runs the launch steps. `stage` is the name of the command's stage, if it has one, and `memory` what each task
    /// has reserved. Fails with the cause and the way out.
    pub(crate) async fn prepare(
        spec: &Spec,
        command: v1::Command,
        stage: Option<&str>,
        memory: Mib,
    ) -> Result<Self, String> {
        let worker = spec.worker_id.clone();
        let mut account = Account::of(spec)?;
        let Plan { command, sees_all_gpus } = steps::prepare(spec, &account, command).await?;
        let mut invocation = Invocation::try_from(&command).map_err(|error| error.to_string())?;
        for (name, value) in &account.variables {
            invocation.env.entry(name.into()).or_insert_with(|| value.into());
        }
        environment::complete(&mut invocation.env, &spec.name.clone().unwrap_or_default(), stage);
        let mut visibility = Visibility::new(spec, command.gpu_uuids)?;
        visibility.sees_all = sees_all_gpus;
        if let Some(member) = command.gang.as_ref().filter(|_| stage.is_none()) {
            invocation.env.extend(environment::of_member(member, visibility.join(member)));
        }
        let directory = match invocation.directory.take() {
            Some(directory) => directory,
            None => (account.folder().map(|folder| folder.join(SCRATCH)))
                .and_then(|scratch| account.act(|| std::fs::create_dir_all(&scratch))?.map(|()| scratch))
                .map_err(|error| format!("cannot make a directory for it on worker {worker}: {error}"))?,
        };
        // With a slash at its end, the path of anything but a directory is an error too.
        account.act(|| access(directory.join(""), Access::EXEC_OK)).and_then(|it| Ok(it?)).map_err(|error| {
            let directory = quoted(&directory.to_string_lossy());
            let way = if stage.is_some_and(|name| !name.is_empty()) { "`directory`" } else { "--chdir" };
            format!("cannot start in {directory} on worker {worker}: {error}; choose a directory with {way}")
        })?;
        if let Some(mask) = command.umask {
            account.set_umask(Mode::from_raw_mode(mask & 0o777));
        }
        if let current @ Some(_) = spec.open_files_limit {
            let _ = setrlimit(Resource::Nofile, Rlimit { current, ..getrlimit(Resource::Nofile) });
        }
        Ok(Self {
            invocation,
            directory,
            program: OnceCell::new(),
            fills_arguments: stage.is_some(),
            output: command.output.clone().filter(|output| *output != Output::DiscardOutput(false)),
            time_limit: (command.time_limit_ms > 0).then(|| Duration::from_millis(command.time_limit_ms)),
            worker,
            account,
            spec: Spec { command: None, ..spec.clone() },
            memory,
            visibility,
            grants: GrantCache::default(),
            pipes: Cell::new(None),
        })
    }

    /// Whether what its tasks write is to be kept for `allot logs`.
    pub(crate) fn keeps_output(&self) -> bool {
        self.output.is_none()
    }

    fn find_program(&self, name: &OsStr, is_common: bool) -> Result<PathBuf, String> {
        let found = || resolve(name, &self.invocation.env[OsStr::new("PATH")], &self.directory);
        let program = self.program.get().cloned().or_else(found).ok_or_else(|| {
            let name = quoted(&name.to_string_lossy());
            let hint = match () {
                () if name.contains(' ') => "no shell is involved, so use sh -c '...'",
                () if name.contains('=') => "to set a variable, use --env",
                () => "give its full path",
            };
            format!("the program {name} was not found in the PATH on worker {}; {hint}", self.worker)
        })?;
        Ok(if is_common { self.program.get_or_init(|| program).clone() } else { program })
    }

    /// Only the first attempt empties the file. A later one adds to what those before it wrote.
    fn open_output(&self, task: &SlotTask) -> Result<Option<(PathBuf, File)>, NotStarted> {
        let Some(Output::OutputPath(pattern)) = &self.output else { return Ok(None) };
        let path = self.directory.join(OsString::from_vec(fill(pattern.as_bytes(), task.task, task.entry.as_deref())));
        let refusal = |error: io::Error, affects_all_tasks| {
            let (path, worker) = (quoted(&path.to_string_lossy()), &self.worker);
            NotStarted {
                reason: format!("cannot write {path} on worker {worker}: {error}; choose another output"),
                affects_all_tasks,
            }
        };
        let is_common =
            Path::new(pattern).parent().is_none_or(|folder| !has_placeholder(folder.as_os_str().as_bytes()));
        let is_common = is_common && path.parent() == self.directory.join(pattern).parent();
        path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(|error| refusal(error, is_common))?;
        let mut options = File::options();
        let is_first = task.attempt == 1;
        options.create(true).write(true).truncate(is_first).append(!is_first);
        // Waiting for the reader of a named pipe would leave nobody to hear a kill.
        let file = options.custom_flags(OFlags::NONBLOCK.bits() as i32).open(&path).and_then(|file| {
            fcntl_setfl(&file, if is_first { OFlags::empty() } else { OFlags::APPEND })?;
            Ok(file)
        });
        let is_closed = || path.parent().is_some_and(|folder| access(folder, Access::WRITE_OK).is_err());
        let file = file.map_err(|error| refusal(error, is_common && is_closed()))?;
        Ok(Some((path, file)))
    }

    pub(crate) fn start(&self, task: &SlotTask, stdin: Option<PipeReader>) -> Result<Started<'_>, NotStarted> {
        let only_this = |reason: String| NotStarted { reason, affects_all_tasks: false };
        let details =
            self.grants.of(task.grant.as_ref().unwrap_or(&v1::Grant::default()), &self.visibility, self.memory);
        let details = details.map_err(|it| only_this(it.to_string()))?;
        let filled = |word: &OsString| match self.fills_arguments {
            true => OsString::from_vec(fill(word.as_bytes(), task.task, task.entry.as_deref())),
            false => word.clone(),
        };
        let argv: Vec<_> = self.invocation.argv.iter().map(filled).collect();
        let is_common = argv[0] == self.invocation.argv[0];
        let prepare = || {
            let program = self
                .find_program(&argv[0], is_common)
                .map_err(|reason| NotStarted { reason, affects_all_tasks: is_common })?;
            let file = self.open_output(task)?;
            Ok((program, self.pipes.take().map_or_else(Pipes::open, Ok), file))
        };
        let prepared =
            stdin.iter().try_for_each(|pipe| self.account.give(pipe)).and_then(|()| self.account.act(prepare));
        let (program, pipes, file) =
            prepared.map_err(|error| only_this(format!("cannot change accounts: {error}")))??;
        let refusal = |error: io::Error| {
            let (name, advice) = (quoted(&argv[0].to_string_lossy()), advice(&error, &program));
            let is_long = Errno::from_io_error(&error) == Some(Errno::TOOBIG);
            let way =
                advice.unwrap_or(if is_long { "pass long lists in a file" } else { "try it by hand on that worker" });
            let reason = format!("cannot run {name} on worker {}: {error}; {way}", self.worker);
            NotStarted { reason, affects_all_tasks: is_common && advice.is_some() }
        };
        let pipes = pipes.map_err(refusal)?;
        let [stdout, mut stderr] = pipes.ends(file.is_some()).map_err(refusal)?;
        let mut exec_failure = None;
        if pipes.is_terminal {
            let reader;
            (reader, stderr) = io::pipe().map_err(refusal)?;
            exec_failure = Some((quoted(&argv[0].to_string_lossy()), reader));
        }
        let mut process = if pipes.is_terminal { terminal::command(&program) } else { Command::new(&program) };
        // Its own group, so that a script's `kill 0` does not take the executor with it. A terminal brings a session.
        if pipes.is_terminal {
            process.arg(&argv[0])
        } else {
            process.arg0(&argv[0]).process_group(0)
        };
        process.args(&argv[1..]).current_dir(&self.directory);
        process.env_clear().envs(&self.invocation.env).envs(environment::of_task(task));
        process.envs(details.variables.iter().map(|(name, value)| (name, value)));
        process.stdin(stdin.map_or_else(Stdio::null, Stdio::from)).stdout(stdout).stderr(stderr);
        let unconfined = |error: io::Error| NotStarted {
            reason: format!("cannot confine it on worker {}: {error}; see spark.allot.worker.enforce", self.worker),
            affects_all_tasks: true,
        };
        let name = || format!("task-{}-{}", std::process::id(), task.task);
        let known = details.is_confined.then_some(&self.visibility.known);
        let cgroups = TaskCgroups::build(&self.spec, name, known, &details.grant).map_err(unconfined)?;
        let pid = Pid::from_child(
            &cgroups.around(|| self.account.act(|| process.spawn())?).map_err(unconfined)?.map_err(refusal)?,
        );
        Ok(Started { launcher: self, pid, pipes, file, cgroups, warning: details.warning.clone(), exec_failure })
    }
}

impl Started<'_> {
    /// Returns once the task's last process is gone. `sink` sees all that it writes, wherever that is to go, and
    /// `main_ended` hears at once how its main process ended.
    pub(crate) async fn run_to_end(
        self,
        tree: &mut ProcessTree,
        stop: &Notify,
        sink: impl Fn(Stream, &[u8]),
        main_ended: impl FnMut(&Exit),
    ) -> Ending {
        let unwritten = OnceCell::new();
        let copy = |stream, bytes: &[u8]| {
            if let Some((path, file)) = &self.file
                && let Err(error) = self.launcher.account.act(|| { file }.write_all(bytes)).and_then(|written| written)
            {
                unwritten.get_or_init(|| format!("{}: {error}", quoted(&path.to_string_lossy())));
            }
            sink(stream, bytes);
        };
        let remark = |text: &str| copy(Stream::Stderr, format!("allot: {text}\n").as_bytes());
        if let Some(warning) = &self.warning {
            remark(&format!("warning: {warning}"));
        }
        let ending = tree.run_to_end(self.pid, stop, self.launcher.time_limit, main_ended);
        let (ending, pipes) = self.pipes.copy_during(ending, &copy).await;
        self.launcher.pipes.set(pipes);
        if let Some(limit) = self.cgroups.was_exceeded() {
            remark(&format!(
                "a process was killed for going over the {limit} of memory that are reserved; ask for more"
            ));
        }
        if let Some((name, reader)) = self.exec_failure
            && let Some(problem) = terminal::exec_failure(reader)
        {
            let reason = format!("cannot run {name} on worker {}: {problem}", self.launcher.worker);
            return Ending { exit: Exit::NotStarted(reason), ..ending };
        }
        match unwritten.into_inner() {
            Some(problem) if ending.exit == Exit::Code(0) => {
                let reason = format!("it succeeded, but part of its output could not be written to {problem}");
                Ending { exit: Exit::Failed(reason), ..ending }
            }
            _ => ending,
        }
    }
}

//! Runs one task, with no shell and no fork. The task inherits its account, limits and cgroups from its starter.

mod ask_worker;
mod beside;
pub(crate) mod container;
pub(crate) mod environment;
mod grant_cache;
mod limits;
mod overuse;
mod plan;
mod ports;
mod snapshot;
mod spark;
mod started;
pub(crate) mod steps;
pub(crate) mod task_cgroup;
mod visibility;

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use allot_core::{Mib, Request, quoted};
use allot_proto::executor::v1::{SlotTask, Spec};
use allot_proto::v1::command::Output;
use allot_proto::{Invocation, TaskValues, has_placeholder, v1};
use rustix::fs::{Access, Mode, OFlags, access, fcntl_setfl};
use rustix::io::Errno;
use rustix::process::Pid;

use self::container::Container;
use self::environment::Variables;
use self::grant_cache::{GrantCache, GrantDetails};
use self::limits::Limits;
use self::plan::{CopyInUse, Plan, Report};
use self::ports::Ports;
pub(crate) use self::started::{Started, Supervision};
use self::task_cgroup::Confinement;
use self::visibility::Visibility;
use crate::disk::executor_dir;
use crate::disk::executor_dir::SCRATCH;
use crate::executor::stdio::pipes::Pipes;
use crate::executor::stdio::terminal;
use crate::executor::stop_terms::StopTerms;
use crate::os::account::Account;
use crate::os::oom::{self, OomScore};
use crate::os::program::{advice, resolve};
use crate::os::spawn::Spawn;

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
    columns: Vec<String>,
    ports: Ports,
    container: Option<Container>,
    copy: Option<CopyInUse>,
    stop_terms: StopTerms,
    worker: String,
    spec: Spec,
    account: Account,
    /// What each task has reserved.
    memory: Mib,
    visibility: Visibility,
    /// Those of the launch steps.
    warnings: Vec<String>,
    grants: GrantCache,
    confinement: Confinement,
    limits: Limits,
    oom_score: OomScore,
    /// How many processes the kernel had killed for want of memory when that was last looked up.
    oom_kills: Cell<Option<i64>>,
    /// `/dev/null`, for the streams that a process does not use.
    null: File,
    /// Those that the task before has left, or a terminal.
    pub(crate) pipes: Cell<Option<Pipes>>,
}

impl Launcher {
    /// Runs the launch steps. `stage` is the name of the command's stage, if it has one, and `each` what each task
    /// has reserved. Fails with the cause and the way out.
    pub(crate) async fn prepare(
        spec: &Spec,
        command: v1::Command,
        stage: Option<&str>,
        each: &Request,
        report: Report<'_>,
    ) -> Result<Self, String> {
        let worker = spec.worker_id.clone();
        let mut account = Account::of(spec)?;
        let Plan { command, sees_all_gpus, mut warnings, copy, container } =
            steps::prepare(spec, &account, command, report).await?;
        let stop_terms = StopTerms::new(spec, &command, &mut warnings);
        let mut invocation = Invocation::try_from(&command).map_err(|error| error.to_string())?;
        let (mut variables, name) = (Variables(&mut invocation.env), spec.name.clone().unwrap_or_default());
        let brings_no_path = !variables.0.contains_key(OsStr::new("PATH"));
        variables.describe_machine(&account);
        if let Some(copy) = copy.as_ref().filter(|_| spec.spark.is_none()) {
            variables.describe_copy(&account, &copy.files, invocation.directory.as_deref(), brings_no_path);
        }
        if let Some(container) = &container {
            variables.describe_container(container.home(), &command.named_variables);
        }
        variables.describe_work(&name, stage, each);
        let mut visibility = Visibility::new(spec, command.gpu_uuids)?;
        visibility.sees_all = sees_all_gpus;
        if let Some(container) = &container {
            visibility.enter_container(container.hides_other_devices());
        }
        if let Some(member) = command.gang.as_ref().filter(|_| stage.is_none()) {
            variables.describe_member(&name.app_id, member, visibility.join(member));
        }
        let directory =
            container.as_ref().map_or(invocation.directory.take(), |it| it.directory_on_worker().map(Into::into));
        let directory = match directory {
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
        let executors_memory = Mib(spec.grant.as_ref().map_or(0, |grant| grant.memory_mib));
        let reserved = if each.memory > Mib(0) { each.memory } else { executors_memory };
        Ok(Self {
            copy,
            container,
            ports: Ports::new(&command, &invocation.env),
            invocation,
            directory,
            warnings,
            program: OnceCell::new(),
            fills_arguments: stage.is_some(),
            output: command.output.clone().filter(|output| *output != Output::DiscardOutput(false)),
            columns: command.columns.clone(),
            stop_terms,
            worker,
            account,
            spec: Spec { command: None, ..spec.clone() },
            memory: each.memory,
            visibility,
            grants: GrantCache::default(),
            confinement: Confinement::new(stage.is_some()),
            limits: Limits::new(&command.soft_limits, spec.open_files_limit),
            oom_score: OomScore::new(reserved, spec.machine_memory_mib),
            oom_kills: Cell::new(None),
            null: File::options()
                .read(true)
                .write(true)
                .open("/dev/null")
                .map_err(|error| format!("cannot open /dev/null on worker {}: {error}", spec.worker_id))?,
            pipes: Cell::new(None),
        })
    }

    /// Whether what its tasks write is to be kept for `allot logs`.
    pub(crate) fn keeps_output(&self) -> bool {
        self.output.is_none()
    }

    fn find_program(&self, name: &OsStr, is_common: bool) -> Result<PathBuf, String> {
        if self.container.is_some() {
            // The runtime looks for it in the image.
            return Ok(name.into());
        }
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

    /// Only the first attempt empties the file. All append, because one that was given up may still be writing.
    fn open_output(&self, task: &SlotTask, values: &TaskValues<'_>) -> Result<Option<(PathBuf, File)>, NotStarted> {
        let Some(Output::OutputPath(pattern)) = &self.output else { return Ok(None) };
        let path = self.directory.join(OsString::from_vec(values.fill(pattern.as_bytes())));
        let refusal = |error: io::Error, affects_all_tasks| {
            let (path, worker) = (quoted(&path.to_string_lossy()), &self.worker);
            NotStarted {
                reason: format!("cannot write {path} on worker {worker}: {error}; choose another output"),
                affects_all_tasks,
            }
        };
        let is_common = Path::new(pattern)
            .parent()
            .is_none_or(|folder| !has_placeholder(folder.as_os_str().as_bytes(), &self.columns));
        let is_common = is_common && path.parent() == self.directory.join(pattern).parent();
        path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(|error| refusal(error, is_common))?;
        let mut options = File::options();
        options.create(true).write(true).truncate(task.attempt == 1);
        // Waiting for the reader of a named pipe would leave nobody to hear a kill.
        let file = options.custom_flags(OFlags::NONBLOCK.bits() as i32).open(&path).and_then(|file| {
            fcntl_setfl(&file, OFlags::APPEND)?;
            Ok(file)
        });
        let is_closed = || path.parent().is_some_and(|folder| access(folder, Access::WRITE_OK).is_err());
        let file = file.map_err(|error| refusal(error, is_common && is_closed()))?;
        Ok(Some((path, file)))
    }

    fn variables<'a>(
        &'a self,
        task: &'a SlotTask,
        details: &'a GrantDetails,
    ) -> impl Iterator<Item = (OsString, OsString)> + 'a {
        let of_task = environment::of_task(task).map(|(name, value)| (name.into(), value));
        let of_grant = details.variables.iter().map(|(name, value)| (name.into(), value.into()));
        self.invocation.env.clone().into_iter().chain(of_task).chain(of_grant).chain(self.ports.variables(task))
    }

    /// A process with the task's directory and variables. It has a group of its own, so that a script's `kill 0` does not
    /// take the executor with it.
    fn process(&self, program: &Path, argv: Vec<OsString>, task: &SlotTask, details: &GrantDetails) -> Spawn {
        let variables = self.variables(task, details).collect();
        Spawn { program: program.into(), argv, variables, directory: self.directory.clone(), leads_group: true }
    }

    /// The same for a container's runtime, which has variables of its own. `more` follows its arguments.
    fn runtime_process(&self, runtime: &Command, more: &[OsString]) -> Spawn {
        let words = [runtime.get_program()].into_iter().chain(runtime.get_args());
        Spawn {
            program: runtime.get_program().into(),
            argv: words.map(Into::into).chain(more.iter().cloned()).collect(),
            variables: runtime.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect(),
            directory: self.directory.clone(),
            leads_group: true,
        }
    }

    fn container_name(&self, task: &SlotTask) -> String {
        format!("allot-{}-{}", executor_dir::key(&self.spec.name.clone().unwrap_or_default()), task.task)
    }

    fn in_container<'a>(&self, task: &SlotTask, details: &'a GrantDetails) -> container::Task<'a> {
        container::Task {
            name: self.container_name(task),
            variables: BTreeMap::from_iter(self.variables(task, details)),
            devices: &details.container_devices,
        }
    }

    /// The task's main process, but for its standard streams. To be made within its cgroups.
    fn main_process(
        &self,
        program: &Path,
        argv: &[OsString],
        task: &SlotTask,
        details: &GrantDetails,
        has_terminal: bool,
    ) -> Spawn {
        let process = match &self.container {
            Some(container) => {
                self.runtime_process(&self.limits.around(|| container.start(self.in_container(task, details))), argv)
            }
            None => self.process(program, argv.into(), task, details),
        };
        if has_terminal { terminal::around(process) } else { process }
    }

    /// Starts the process under the task's account and limits.
    fn spawn(&self, process: &Spawn, stdio: [BorrowedFd<'_>; 3]) -> io::Result<Pid> {
        self.oom_score.around(|| self.account.act(|| self.limits.around(|| process.start(stdio))))?
    }

    pub(crate) fn start<'a>(
        &'a self,
        task: &'a SlotTask,
        stdin: Option<PipeReader>,
    ) -> Result<Started<'a>, NotStarted> {
        let only_this = |reason: String| NotStarted { reason, affects_all_tasks: false };
        let details = self.grants.of(
            &self.spec,
            task.grant.as_ref().unwrap_or(&v1::Grant::default()),
            &self.visibility,
            self.memory,
        );
        let details = details.map_err(|it| only_this(it.to_string()))?;
        if let Some(problem) = self.account.first_forbidden(&details.device_files) {
            return Err(NotStarted {
                reason: format!("on worker {}, {problem}", self.worker),
                affects_all_tasks: true,
            });
        }
        let values = TaskValues::new(task.task, task.entry.as_deref(), &self.columns);
        let filled = |word: &OsString| match self.fills_arguments {
            true => OsString::from_vec(values.fill(self.ports.fill(word, task).as_bytes())),
            false => self.ports.fill(word, task),
        };
        let argv: Vec<_> = self.invocation.argv.iter().map(filled).collect();
        let is_common = argv[0] == self.invocation.argv[0];
        let prepare = || {
            let program = self
                .find_program(&argv[0], is_common)
                .map_err(|reason| NotStarted { reason, affects_all_tasks: is_common })?;
            let file = self.open_output(task, &values)?;
            Ok((program, self.pipes.take().map_or_else(Pipes::open, Ok), file))
        };
        let prepared =
            stdin.iter().try_for_each(|pipe| self.account.give(pipe)).and_then(|()| self.account.act(prepare));
        let (program, pipes, file) =
            prepared.map_err(|error| only_this(format!("cannot change accounts: {error}")))??;
        let refusal = |error: io::Error| {
            let (name, advice) = (quoted(&argv[0].to_string_lossy()), advice(&error, &program));
            let may_be_excluded = self.copy.is_some() && argv[0].as_bytes().starts_with(b".") && !program.exists();
            let is_long = Errno::from_io_error(&error) == Some(Errno::TOOBIG);
            let way = may_be_excluded
                .then_some("check the path, and that no .gitignore or .allotignore excludes it")
                .or(advice)
                .unwrap_or(if is_long { "pass long lists in a file" } else { "try it by hand on that worker" });
            let reason = format!("cannot run {name} on worker {}: {error}; {way}", self.worker);
            NotStarted { reason, affects_all_tasks: is_common && advice.is_some() }
        };
        let pipes = pipes.map_err(refusal)?;
        let [stdout, stderr] = pipes.ends(file.is_some());
        let (failure_reader, failure_writer) = pipes.is_terminal.then(io::pipe).transpose().map_err(refusal)?.unzip();
        let exec_failure = failure_reader.map(|reader| (quoted(&argv[0].to_string_lossy()), reader));
        let stdio = [
            stdin.as_ref().map_or(self.null.as_fd(), AsFd::as_fd),
            stdout,
            failure_writer.as_ref().map_or(stderr, AsFd::as_fd),
        ];
        let unconfined = |error: io::Error| NotStarted {
            reason: format!("cannot confine it on worker {}: {error}; see spark.allot.worker.enforce", self.worker),
            affects_all_tasks: true,
        };
        let spawn = || {
            let spawned = self.spawn(&self.main_process(&program, &argv, task, &details, pipes.is_terminal), stdio);
            if self.oom_kills.get().is_none() {
                // Only now, so that the task does not wait while the kernel adds up its counters.
                self.oom_kills.set(oom::kill_count());
            }
            spawned
        };
        let (spawned, cgroups) =
            self.confinement.around(&self.spec, &details.rules, task.task, spawn).map_err(unconfined)?;
        let pid = spawned.map_err(refusal)?;
        Ok(Started { launcher: self, pid, pipes, file, cgroups, details, task, exec_failure })
    }
}

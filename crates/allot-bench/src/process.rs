//! The processes that a benchmark starts, and what the kernel says about them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit};

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) fn raise_open_files_limit() -> anyhow::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

pub(crate) fn is_installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
}

/// Every contender gets the same three variables.
pub(crate) fn command(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("HOME", home).env("LANG", "C");
    command.current_dir(home).stdin(Stdio::null());
    command
}

/// Runs it to its end, and returns its stdout.
pub(crate) fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{:?} failed ({}): {complaint}", command.get_program(), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

pub(crate) fn unix_ms() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() * 1e3
}

pub(crate) fn own_cpu_seconds() -> anyhow::Result<f64> {
    Ok(Duration::from(nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?).as_secs_f64())
}

pub(crate) fn seconds(work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// Looks often at first, and then ever less, so that looking costs a hundredth of the wait at most.
pub(crate) fn wait_for<T>(what: &str, mut look: impl FnMut() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_micros(200).max(start.elapsed() / 100));
    }
}

/// Gives what came before a few seconds to settle.
pub(crate) fn wait_for_a_quiet_machine() {
    let ticks = || -> Option<(u64, u64)> {
        let stat = fs::read_to_string("/proc/stat").ok()?;
        let all: Vec<u64> = stat.lines().next()?.split_whitespace().filter_map(|it| it.parse().ok()).collect();
        Some((*all.get(3)?, all.iter().sum()))
    };
    let is_quiet = |_| {
        let before = ticks();
        std::thread::sleep(Duration::from_millis(200));
        before.zip(ticks()).is_some_and(|(before, after)| 10 * (after.0 - before.0) >= 9 * (after.1 - before.1))
    };
    if !(0..25).any(is_quiet) {
        println!("  warning: the machine is busy with something else");
    }
}

/// The sum of some lines of a file in `/proc/PID`.
pub(crate) fn mib(pid: u32, file: &str, names: &[&str]) -> anyhow::Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let kib = |name: &&str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.strip_suffix("kB"));
        Ok(value.with_context(|| format!("{file} has no {name}"))?.trim().parse::<f64>()? / 1024.0)
    };
    names.iter().map(kib).sum()
}

/// A process group that runs until this is dropped.
pub(crate) struct Daemon {
    pub(crate) child: Child,
    log: PathBuf,
}

impl Daemon {
    /// `name` is that of its log.
    pub(crate) fn start(command: &mut Command, name: &str) -> anyhow::Result<Self> {
        let log = command.get_current_dir().unwrap_or(Path::new(".")).join(format!("{name}.log"));
        let file = File::create(&log)?;
        let child = command.stdout(file.try_clone()?).stderr(file).process_group(0).spawn();
        Ok(Self { child: child.with_context(|| format!("cannot start {:?}", command.get_program()))?, log })
    }

    pub(crate) fn log(&self) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into())
    }

    /// Waits for these words in its log, and returns the word after them.
    pub(crate) fn word_after(&mut self, words: &str) -> anyhow::Result<String> {
        wait_for(&format!("{words:?} in {}", self.log.display()), || {
            let (has_ended, log) = (self.child.try_wait()?.is_some(), self.log()?);
            match log.split_once(words).and_then(|(_, rest)| rest.split_once('\n')) {
                Some((line, _)) => Ok(Some(line.split_whitespace().next().unwrap_or_default().into())),
                None if has_ended => bail!("it ended before it said {words:?}:\n{log}"),
                None => Ok(None),
            }
        })
    }

    pub(crate) fn resident_mib(&self) -> anyhow::Result<f64> {
        mib(self.child.id(), "status", &["VmRSS"])
    }

    pub(crate) fn peak_mib(&self) -> anyhow::Result<f64> {
        mib(self.child.id(), "status", &["VmHWM"])
    }

    /// To files and to sockets.
    pub(crate) fn written_mib(&self) -> anyhow::Result<f64> {
        let text = fs::read_to_string(format!("/proc/{}/io", self.child.id()))?;
        let bytes: f64 = text.lines().find_map(|line| line.strip_prefix("wchar: ")).context("no wchar")?.parse()?;
        Ok(bytes / f64::from(1 << 20))
    }

    /// Of all its threads, also those that have ended.
    pub(crate) fn cpu_seconds(&self) -> anyhow::Result<f64> {
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(self.child.id().try_into()?))?;
        Ok(Duration::from(clock.now()?).as_secs_f64())
    }

    pub(crate) fn first_child(&self) -> anyhow::Result<Option<u32>> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id()))?;
        let mut lists = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok());
        Ok(lists.find_map(|pids| pids.split(' ').next()?.parse().ok()))
    }

    pub(crate) fn kill(&mut self) {
        // Once it has been reaped, its number may be another's.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

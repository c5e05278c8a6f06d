//! A temporary folder in which the real binaries run, and which takes every process started in it along when it goes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::cgroups::{executor_cgroups, remove_cgroup};

pub(crate) const ALLOT: &str = env!("CARGO_BIN_EXE_allot");
pub(crate) const MASTER: &str = env!("CARGO_BIN_EXE_allot-master");
pub(crate) const WORKER: &str = env!("CARGO_BIN_EXE_allot-worker");

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
/// Inherited by everything that a sandbox starts, and by nothing else.
pub(crate) const MARK: &str = "ALLOT_TEST_SANDBOX";

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        let looked_at = Instant::now();
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        // Many looks start a process, which takes CPU time from what is being waited for.
        let pause = (start.elapsed() / 10).max(2 * looked_at.elapsed());
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(200)));
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// Whether the tool runs. If not, the test must return; that is said past the harness's capture, and is fatal in CI.
pub(crate) fn have(tool: &[&str]) -> bool {
    static KNOWN: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
    let runs = || Command::new(tool[0]).args(&tool[1..]).output().is_ok_and(|output| output.status.success());
    let found = *KNOWN.lock().unwrap().entry(tool.join(" ")).or_insert_with(runs);
    assert!(found || std::env::var("CI").as_deref() != Ok("true"), "{tool:?} does not run; scripts/test installs it");
    if !found {
        let notice = format!("\n*** SKIPPED: {tool:?} does not run; scripts/test installs it ***\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    found
}

/// Says that a test returns early for want of something that no installation could provide. Root in CI lacks nothing.
pub(crate) fn skip_where_not_permitted(what: &str) {
    let is_root_in_ci = rustix::process::geteuid().is_root() && std::env::var("CI").as_deref() == Ok("true");
    assert!(!is_root_in_ci, "root may not make {what} here, so this cannot be tested");
    std::io::stderr().write_all(format!("\n*** SKIPPED: this account may not make {what} ***\n").as_bytes()).unwrap();
}

pub(crate) fn is_alive(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub(crate) fn send(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// How a program ended. A signal N counts as status -N.
#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: i32,
    pub(crate) bytes: Vec<u8>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn says(&self, status: i32, parts: &[&str]) {
        assert_eq!(self.status, status, "{}", self.stderr);
        assert_has(&self.stderr, parts);
    }
}

/// A running program whose outputs go to files.
pub(crate) struct Process {
    pub(crate) child: Child,
    outputs: [PathBuf; 2],
}

impl Process {
    fn read(&self, output: usize) -> String {
        String::from_utf8_lossy(&fs::read(&self.outputs[output]).unwrap()).into()
    }

    #[track_caller]
    fn wait_for_output(&self, output: usize, text: &str) -> String {
        wait_for(&format!("{text:?} in {:?}", self.outputs[output]), || {
            Some(self.read(output)).filter(|it| it.contains(text))
        })
    }

    #[track_caller]
    pub(crate) fn wait_for_stdout(&self, text: &str) -> String {
        self.wait_for_output(0, text)
    }

    #[track_caller]
    pub(crate) fn wait_for_stderr(&self, text: &str) -> String {
        self.wait_for_output(1, text)
    }

    /// The word that follows `text` on stderr.
    #[track_caller]
    pub(crate) fn word_after(&self, text: &str) -> String {
        let word = || Some(self.read(1).split_once(text)?.1.split_once([' ', ',', '\n'])?.0.to_owned());
        wait_for(&format!("{text:?} in {:?}", self.outputs[1]), word)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send(self.child.id() as i32, signal);
    }

    #[track_caller]
    pub(crate) fn finish(&mut self) -> Ended {
        let status = wait_for(&format!("the end of {:?}", self.outputs[1]), || self.child.try_wait().unwrap());
        let status = status.code().or(status.signal().map(|signal| -signal)).unwrap();
        Ended { status, bytes: fs::read(&self.outputs[0]).unwrap(), stdout: self.read(0), stderr: self.read(1) }
    }

    #[track_caller]
    pub(crate) fn stop(&mut self, signal: Signal) -> Ended {
        self.signal(signal);
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) struct Sandbox {
    _folder: tempfile::TempDir,
    pub(crate) root: PathBuf,
    started: AtomicU32,
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join("tmp")).unwrap();
        Self { _folder: folder, root, started: AtomicU32::new(0) }
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.root.join(name).to_str().unwrap().into()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// Copied into place by another process. A file that this one has had open for writing may be open still in a
    /// child that another test is starting, and then cannot be executed.
    pub(crate) fn executable(&self, name: &str, content: &str) -> String {
        let draft = self.write(&format!("{name}.draft"), content);
        assert!(Command::new("install").args(["-m", "755", &draft, &self.path(name)]).status().unwrap().success());
        self.path(name)
    }

    /// The number that a task wrote into the file, once it has.
    #[track_caller]
    pub(crate) fn pid_in(&self, name: &str) -> i32 {
        wait_for(name, || fs::read_to_string(self.path(name)).ok()?.strip_suffix('\n')?.parse().ok())
    }

    pub(crate) fn command(&self, program: &str, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(program);
        command.args(args).env_clear().current_dir(&self.root).stdin(Stdio::null()).process_group(0);
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &self.root).env(MARK, &self.root);
        command.env("TMPDIR", self.path("tmp"));
        command
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> Process {
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let outputs = ["out", "err"].map(|kind| self.root.join(format!("{number}.{kind}")));
        command.stdout(File::create(&outputs[0]).unwrap()).stderr(File::create(&outputs[1]).unwrap());
        Process { child: command.spawn().unwrap(), outputs }
    }

    #[track_caller]
    pub(crate) fn run(&self, program: &str, args: &[&str]) -> Ended {
        self.spawn(&mut self.command(program, args)).finish()
    }

    /// The living processes that were started from this sandbox.
    pub(crate) fn processes(&self) -> Vec<i32> {
        let mark = format!("{MARK}={}", self.root.display());
        let is_ours = |pid: &i32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes())
        };
        fs::read_dir("/proc")
            .unwrap()
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok())
            .filter(is_ours)
            .collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let files = fs::read_dir(&self.root).unwrap().flatten().map(|entry| entry.path());
            for path in files.filter(|path| path.extension().is_some_and(|it| it == "err")) {
                let text = fs::read_to_string(&path).unwrap_or_default();
                // The first is Spark's log, not ours.
                let is_noise = |line: &&str| line.get(17..23) == Some(" INFO ") || line.starts_with("\tat ");
                text.lines()
                    .filter(|line| !is_noise(line))
                    .take(40)
                    .for_each(|line| eprintln!("{}: {line:.300}", path.display()));
            }
        }
        let mut cgroups = BTreeSet::new();
        wait_for("the sandbox's processes to end", || {
            let left = self.processes();
            cgroups.extend(left.iter().flat_map(|pid| executor_cgroups(*pid).into_values()));
            left.iter().filter_map(|pid| Pid::from_raw(*pid)).for_each(|pid| _ = kill_process(pid, Signal::KILL));
            left.is_empty().then_some(())
        });
        for cgroup in cgroups {
            remove_cgroup(&cgroup);
        }
    }
}

//! Running the site's fence script for lost workers that have work, until it says that their machine is off.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use allot_core::WorkerId;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::engine::{EngineSettings, FenceTarget, Handle};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(120);
const MOST_AT_ONCE: usize = 16;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// What has been tried for one lost worker.
struct Tries {
    pause: Duration,
    next: NextTry,
}

enum NextTry {
    At(Instant),
    Running(AbortHandle),
}

/// A script that is called off must not go on to power a machine off that is back.
impl Drop for Tries {
    fn drop(&mut self) {
        if let NextTry::Running(script) = &self.next {
            script.abort();
        }
    }
}

/// Returns only when the master stops. Dropping it ends the scripts that run.
pub(super) async fn run(engine: Handle, mut settings: watch::Receiver<EngineSettings>) {
    let (mut tries, mut running) = (BTreeMap::<WorkerId, Tries>::new(), FuturesUnordered::new());
    let mut script = None;
    loop {
        let chosen = settings.borrow_and_update().fence_script.clone();
        if chosen != script {
            script = chosen;
            warn_unless_executable(script.as_deref());
        }
        let Some(script) = &script else {
            tries.clear();
            running.clear();
            match settings.changed().await {
                Ok(()) => continue,
                Err(_) => return,
            }
        };
        let targets = engine.fence_targets().await.unwrap_or_default();
        tries.retain(|worker, _| targets.contains_key(worker));
        for (worker, target) in targets {
            let first = || Tries { pause: FIRST_PAUSE, next: NextTry::At(Instant::now()) };
            let tried = tries.entry(worker.clone()).or_insert_with(first);
            if running.len() < MOST_AT_ONCE && matches!(tried.next, NextTry::At(time) if time <= Instant::now()) {
                let (engine, script) = (engine.clone(), script.clone());
                let (fencing, handle) = abortable(async move {
                    fence(&engine, &script, &worker, target).await;
                    worker
                });
                running.push(fencing);
                tried.next = NextTry::Running(handle);
            }
        }
        tokio::select! {
            Some(ended) = running.next() => {
                if let Some(tried) = ended.ok().and_then(|worker| tries.get_mut(&worker)) {
                    tried.next = NextTry::At(Instant::now() + tried.pause);
                    tried.pause = (2 * tried.pause).min(LONGEST_PAUSE);
                }
            }
            () = sleep(LOOK_EVERY) => {}
        }
    }
}

/// Otherwise a mistake would show only when a machine has died.
fn warn_unless_executable(script: Option<&Path>) {
    if let Some(script) = script.filter(|it| !it.is_file() || access(*it, Access::EXEC_OK).is_err()) {
        tracing::warn!(
            "spark.allot.master.fenceScript is {}, which is not an executable file, so no worker can be fenced; \
             correct the path or its permissions",
            script.display()
        );
    }
}

async fn fence(engine: &Handle, script: &Path, worker: &WorkerId, target: FenceTarget) {
    match run_script(script, worker, &target.host).await {
        Ok(()) => engine.fenced(worker.clone(), target).await,
        Err(problem) => tracing::warn!(
            "the fence script {} {problem} for worker {worker}, so the work there is still awaited; it is tried again \
             (spark.allot.master.fenceScript)",
            script.display()
        ),
    }
}

/// A script, which is killed with its children if it has not been waited for.
struct Script(Child);

impl Drop for Script {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// What it prints goes to the master's stderr.
async fn run_script(script: &Path, worker: &WorkerId, host: &str) -> Result<(), String> {
    let mut command = Command::new(script);
    command.arg(host).env("ALLOT_WORKER_ID", worker.as_str());
    command.stdin(Stdio::null()).stdout(std::io::stderr()).process_group(0);
    let mut script = Script(command.spawn().map_err(|error| format!("could not be started ({error})"))?);
    match timeout(SCRIPT_TIMEOUT, script.0.wait()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("ended with {status}")),
        Ok(Err(error)) => Err(format!("could not be waited for ({error})")),
        Err(_) => Err(format!("took longer than {SCRIPT_TIMEOUT:?}")),
    }
}

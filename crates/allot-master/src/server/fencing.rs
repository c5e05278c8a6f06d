//! Running the site's fence script for lost workers that have work, until it says that their machine is off.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use allot_core::WorkerId;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinSet;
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
    /// None while the script runs.
    next_at: Option<Instant>,
}

/// Returns only when the master stops.
pub(super) async fn run(engine: Handle, mut settings: watch::Receiver<EngineSettings>) {
    let (mut tries, mut running) = (BTreeMap::<WorkerId, Tries>::new(), JoinSet::new());
    loop {
        let Ok(script) = settings.wait_for(|it| it.fence_script.is_some()).await.map(|it| it.fence_script.clone())
        else {
            return;
        };
        while let Some(Ok(worker)) = running.try_join_next() {
            if let Some(tried) = tries.get_mut(&worker) {
                tried.next_at = Some(Instant::now() + tried.pause);
                tried.pause = (2 * tried.pause).min(LONGEST_PAUSE);
            }
        }
        let targets = engine.fence_targets().await.unwrap_or_default();
        tries.retain(|worker, tried| tried.next_at.is_none() || targets.contains_key(worker));
        for (worker, target) in targets {
            let tried =
                tries.entry(worker.clone()).or_insert(Tries { pause: FIRST_PAUSE, next_at: Some(Instant::now()) });
            if running.len() < MOST_AT_ONCE && tried.next_at.take_if(|at| *at <= Instant::now()).is_some() {
                let (engine, script) = (engine.clone(), script.clone().unwrap_or_default());
                running.spawn(async move {
                    fence(&engine, &script, &worker, target).await;
                    worker
                });
            }
        }
        sleep(LOOK_EVERY).await;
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

/// What it prints goes to the master's stderr.
async fn run_script(script: &Path, worker: &WorkerId, host: &str) -> Result<(), String> {
    let mut command = Command::new(script);
    command.arg(host).env("ALLOT_WORKER_ID", worker.as_str());
    command.stdin(Stdio::null()).stdout(std::io::stderr()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| format!("could not be started ({error})"))?;
    match timeout(SCRIPT_TIMEOUT, child.wait()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("ended with {status}")),
        Ok(Err(error)) => Err(format!("could not be waited for ({error})")),
        Err(_) => {
            if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            Err(format!("took longer than {SCRIPT_TIMEOUT:?}"))
        }
    }
}

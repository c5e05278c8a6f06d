//! Running the site's fence script for lost workers that have work, until it says that their machine is off.

use std::collections::BTreeMap;
use std::path::Path;

use std::time::Duration;

use allot_core::WorkerId;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::script;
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
            script::warn_unless_executable(
                script.as_deref(),
                "spark.allot.master.fenceScript",
                "no worker can be fenced",
            );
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

async fn fence(engine: &Handle, script: &Path, worker: &WorkerId, target: FenceTarget) {
    let mut command = Command::new(script);
    command.arg(&target.host).env("ALLOT_WORKER_ID", worker.as_str());
    match script::run(&mut command, &[], SCRIPT_TIMEOUT).await {
        Ok(()) => engine.fenced(worker.clone(), target).await,
        Err(problem) => tracing::warn!(
            "the fence script {} {problem} for worker {worker}, so the work there is still awaited; it is tried again \
             (spark.allot.master.fenceScript)",
            script.display()
        ),
    }
}

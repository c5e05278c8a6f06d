//! Running the site's event script, once for each event and in their order.

use std::time::Duration;

use tokio::process::Command;
use tokio::sync::watch;

use super::script;
use crate::engine::EngineSettings;

const KEY: &str = "spark.allot.master.eventScript";
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns only when the master stops. Dropping it ends the script that runs.
pub(super) async fn run(mut settings: watch::Receiver<EngineSettings>) {
    let (events, mut script) = (settings.borrow().events.clone(), None);
    loop {
        let chosen = settings.borrow_and_update().event_script.clone();
        if chosen != script {
            script = chosen;
            script::warn_unless_executable(script.as_deref(), KEY, "no event is passed on");
        }
        let (line, dropped) = tokio::select! {
            biased;
            changed = settings.changed() => match changed {
                Ok(()) => continue,
                Err(_) => return,
            },
            next = events.next() => next,
        };
        if dropped > 0 {
            tracing::warn!("{dropped} events were dropped, because the event script does not keep up ({KEY})");
        }
        if let Some(path) = &script
            && let Err(problem) = script::run(&mut Command::new(path), line.as_bytes(), SCRIPT_TIMEOUT).await
        {
            tracing::warn!("the event script {} {problem}, so an event was not passed on ({KEY})", path.display());
        }
    }
}

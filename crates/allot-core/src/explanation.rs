//! Why an application waits, in words.

mod driven;
mod gang;
mod job;
mod shortage;
mod turn;

use std::fmt;

pub(crate) use self::shortage::Shortages;
use crate::application::{AppState, Application, Demand, Executor, ExecutorState, Exit, OnWorkerLost};
use crate::cluster::Cluster;
use crate::workers::{Presence, Worker};

/// One line that says what an application is doing or waiting for, and a few that give the numbers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Explanation {
    /// Stands on its own.
    pub summary: String,
    /// Mostly one line for each of the workers that come closest.
    pub details: Vec<String>,
}

impl From<String> for Explanation {
    fn from(summary: String) -> Self {
        Self { summary, details: Vec::new() }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        // Someone's words in a line must not pass for another line.
        self.details.iter().try_for_each(|line| write!(f, "\n  {}", line.replace('\n', "\\n")))
    }
}

impl Cluster {
    /// What the application is doing, or what it waits for.
    pub fn explain(&self, app: &Application) -> Explanation {
        if let Some((job, progress)) = app.job() {
            return self.explain_job(app, job, progress);
        } else if let Some(driving) = &app.driving {
            return self.explain_driven(app, driving);
        } else if let Demand::Gang(request, size) = &app.demand {
            return self.explain_gang(app, request, *size);
        }
        match (app.state, app.executors.last(), &app.exit) {
            (AppState::Killed, _, Some(exit)) => format!("killed: {exit}").into(),
            (_, _, Some(exit)) => exit.to_string().into(),
            (AppState::Running, Some(executor), _) => {
                let mut summary = self.progress(app, executor);
                if let [.., Executor { state: ExecutorState::Ended(exit), .. }, _] = &app.executors[..]
                    && exit.is_failure()
                {
                    summary += &format!(" (attempt {}; the one before {exit})", app.executors.len());
                }
                summary.into()
            }
            _ => self.why_waiting(app),
        }
    }

    fn progress(&self, app: &Application, executor: &Executor) -> String {
        let worker = &executor.worker;
        let doing = match executor.state {
            ExecutorState::Launching => format!("starting on {worker}"),
            ExecutorState::Stopping => format!("waiting for its last process on {worker} to end"),
            ExecutorState::Running | ExecutorState::Ended(_) => format!("running on {worker}"),
        };
        match self.fleet.get(worker).map(Worker::presence) {
            Some(Presence::Disconnected) => {
                format!("{doing}; that worker is not connected at the moment")
            }
            Some(Presence::Lost) if app.on_worker_lost != OnWorkerLost::Wait => format!("{doing}; that worker is lost"),
            Some(Presence::Lost) => {
                format!("{doing}; that worker is lost, and this waits for it to return or for `allot forget`")
            }
            _ => doing,
        }
    }

    fn why_waiting(&self, app: &Application) -> Explanation {
        let mut explanation = self.why_not_now(app, &app.demand.request(), 1);
        if let Some(earlier) = app.executors.last() {
            let cause = match &earlier.state {
                ExecutorState::Ended(exit) if exit.is_failure() => "failed",
                ExecutorState::Ended(Exit::Cancelled) => "could not start",
                _ => "was lost",
            };
            explanation.details.push(format!("it is to start again, because it {cause} on {}", earlier.worker));
        }
        explanation
    }
}

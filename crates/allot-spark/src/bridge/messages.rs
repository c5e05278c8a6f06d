//! What the plug-in and the bridge say to each other, one JSON object a line.
//!
//! An installed plug-in may be older than the bridge, so a message never changes its meaning, and new fields are
//! optional.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub(super) const PROTOCOL: u32 = 1;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Hello {
    pub(super) protocol: u32,
    /// Set if an earlier bridge has submitted the application.
    pub(super) app_id: Option<String>,
    pub(super) master: String,
    pub(super) name: String,
    pub(super) conf: BTreeMap<String, String>,
    pub(super) is_dynamic: bool,
    pub(super) home: String,
    pub(super) version: String,
    pub(super) scala_version: String,
    pub(super) java_home: String,
    pub(super) driver_url: String,
    pub(super) java_options: Vec<String>,
    pub(super) class_path: String,
    pub(super) library_path: String,
    pub(super) env: BTreeMap<String, String>,
    pub(super) ui_url: String,
    pub(super) driver_resources: Vec<String>,
}

/// What a profile leaves out is as in the default one, except for resources.
#[derive(Deserialize)]
pub(super) struct Profile {
    pub(super) id: u32,
    pub(super) count: u32,
    pub(super) cores: Option<i64>,
    pub(super) memory_mib: Option<i64>,
    pub(super) resources: BTreeMap<String, i64>,
}

/// Executor ids are text to Spark, and a user may pass any text to `killExecutors`.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum FromDriver {
    Hello(Box<Hello>),
    Targets {
        profiles: Vec<Profile>,
    },
    Ready {
        executor: String,
    },
    Stop {
        executor: String,
    },
    /// Its connection has closed. The driver waits to be told why.
    Gone {
        executor: String,
    },
    /// The executors are about to be told to exit.
    Closing,
    /// The context is stopped, and the program goes on. `End` follows when it exits.
    Stopped,
    End(Verdict),
    /// How many executors of the default profile a barrier stage needs at once; 0 if there is none.
    Together {
        executors: u32,
    },
    /// For `allot why`.
    Remark {
        text: String,
    },
    /// Which executors have no task. Only a preemptible application says so.
    Idle {
        executors: Vec<String>,
    },
}

/// How the driver's program has ended.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Verdict {
    pub(super) status: i32,
    pub(super) failure: Option<String>,
    pub(super) is_killed: bool,
    pub(super) remark: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Placed {
    pub(super) executor: u32,
    /// The shuffle service that it uses.
    pub(super) service: Option<u32>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ToDriver {
    Started {
        app_id: String,
    },
    Note {
        text: String,
    },
    Warning {
        text: String,
    },
    /// All that were placed together come in one message.
    Placed {
        executors: Vec<Placed>,
    },
    /// This shuffle service should go when its files are no longer needed.
    ServiceLeave {
        executor: u32,
    },
    /// This shuffle service has gone, and its files with it.
    ServiceLost {
        executor: u32,
        text: String,
    },
    /// The executor should finish its tasks and go.
    Leave {
        executor: u32,
        text: String,
    },
    /// `counts` is whether its tasks are to blame.
    Lost {
        executor: u32,
        status: Option<i32>,
        counts: bool,
        text: String,
    },
    /// The stages that need this profile cannot run, or only those that need so many executors together.
    Hopeless {
        profile: u32,
        together: u32,
        text: String,
    },
    /// The application cannot start or go on.
    Ended {
        text: String,
    },
}

/// The messages on stdin, until it ends. One that is not understood comes as an error without its text.
pub(super) fn inbox() -> mpsc::Receiver<Result<FromDriver, String>> {
    let (sender, inbox) = mpsc::channel(64);
    std::thread::spawn(move || {
        let read = |line: Vec<u8>| {
            let problem = |error: serde_json::Error| {
                format!("a message from the plug-in is not understood at byte {}", error.column())
            };
            serde_json::from_slice(&line).map_err(problem)
        };
        io::stdin().lock().split(b'\n').map_while(Result::ok).try_for_each(|line| sender.blocking_send(read(line)).ok())
    });
    inbox
}

/// Writes to stdout on a thread of its own, so that a driver which is suspended does not stop the heartbeats. What
/// waits there grows only with what happens to the executors.
#[derive(Clone)]
pub(super) struct Outbox(std::sync::mpsc::Sender<Result<ToDriver, tokio::sync::oneshot::Sender<()>>>);

impl Outbox {
    pub(super) fn open() -> Self {
        let (sender, queue) = std::sync::mpsc::channel();
        let outbox = Self(sender);
        std::thread::spawn(move || {
            for message in queue {
                match message {
                    Ok(message) => drop(writeln!(io::stdout(), "{}", serde_json::json!(message))),
                    Err(flushed) => _ = flushed.send(()),
                }
            }
        });
        outbox
    }

    pub(super) fn send(&self, message: ToDriver) {
        let _ = self.0.send(Ok(message));
    }

    pub(super) fn warn(&self, text: impl Into<String>) {
        self.send(ToDriver::Warning { text: text.into() });
    }

    pub(super) async fn flush(&self) {
        let (flushed, done) = tokio::sync::oneshot::channel();
        let _ = self.0.send(Err(flushed));
        let _ = done.await;
    }
}

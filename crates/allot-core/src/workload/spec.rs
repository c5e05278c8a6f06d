//! What was submitted, as far as scheduling needs it.

use std::sync::Arc;
use std::time::Duration;

use crate::attempt::{OnWorkerLost, Restart, RetryOn};
use crate::ids::User;
use crate::pauses::Signature;
use crate::placement::DrivenDemand;
use crate::resources::Request;
use crate::workload::Job;

/// What an application asks of the cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Demand {
    /// This many executors at once, with one command each. The application ends when all have, or one has failed.
    Gang { request: Arc<Request>, size: u32 },
    /// Executors that are sized to its waiting tasks. The application ends when its stages have.
    Job(Arc<Job>),
    /// The executors that its driver asks for, placed by Spark's rules. This is profile 0 as it was at first.
    Driven(Box<DrivenDemand>),
}

impl Demand {
    /// A single command, packed best fit.
    pub fn command(request: Request) -> Self {
        Self::Gang { request: request.into(), size: 1 }
    }

    /// The least that one executor needs; for a job, one of its first stage.
    pub fn request(&self) -> Request {
        match self {
            Self::Gang { request, .. } => Request::clone(request),
            Self::Job(job) => job.stages()[0].profile.smallest_executor(),
            Self::Driven(driven) => driven.smallest_executor(),
        }
    }
}

/// One submission. Its application keeps it whole.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AppSpec {
    pub demand: Demand,
    pub user: User,
    /// Higher goes first.
    pub priority: i32,
    /// Whether an administrator has given it that priority, which then counts against other users however high it is.
    pub is_priority_granted: bool,
    /// Whether it may run above its team's quota, and may be stopped for other work.
    pub is_preemptible: bool,
    /// For a job, how long a task runs at most, if every stage has a limit.
    pub task_time_limit: Option<Duration>,
    /// For a command or a gang, how long an attempt runs at most.
    pub time_limit: Option<Duration>,
    /// For a command or a gang, how often it is run again if it fails.
    pub retries: u32,
    /// Which failures are retried, in every kind of work.
    pub retry_on: RetryOn,
    /// For a command or a gang, when it starts again without using a retry.
    pub restart: Restart,
    /// How many ports each executor gets. A job has that in its stages.
    pub ports: u8,
    /// Whether rank 0 gets one more, at which the members of its gang meet.
    pub has_rendezvous_port: bool,
    /// For a command or a gang, which other commands are the same work.
    pub signature: Signature,
    pub on_worker_lost: OnWorkerLost,
    /// Whether to queue it even if no known worker could ever hold it.
    pub wait_for_workers: bool,
}

impl From<Demand> for AppSpec {
    fn from(demand: Demand) -> Self {
        Self {
            demand,
            user: User::default(),
            priority: 0,
            is_priority_granted: false,
            is_preemptible: false,
            task_time_limit: None,
            time_limit: None,
            retries: 0,
            retry_on: RetryOn::default(),
            restart: Restart::Never,
            ports: 0,
            has_rendezvous_port: false,
            signature: Signature::default(),
            on_worker_lost: OnWorkerLost::default(),
            wait_for_workers: false,
        }
    }
}

//! The life cycle that all work shares: one record of an attempt, one cause of ending, and one policy for what follows.

mod ending;
mod executor;
mod record;
mod retry_policy;
mod used;

pub use self::ending::{Cause, Exit};
pub(crate) use self::ending::{Ending, Processes, QUICK};
pub use self::executor::{Executor, ExecutorState, Readiness, Served};
pub use self::record::{Attempt, FailedStart, FailedStarts};
pub(crate) use self::retry_policy::{Next, RetryPolicy, RunAgain, WAIT_FOR_ANOTHER_PLACE};
pub use self::retry_policy::{OnWorkerLost, Restart, RetryOn};
pub use self::used::Used;

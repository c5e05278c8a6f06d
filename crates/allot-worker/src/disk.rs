//! The work directory, and the files that a worker and its executors share.

pub(crate) mod cache;
pub(crate) mod capped_log;
pub(crate) mod executor_dir;
mod fingerprint;
pub(crate) mod journal;
pub(crate) mod kept_output;
pub(crate) mod private_copy;
pub(crate) mod records;
pub(crate) mod results;
pub(crate) mod space;
pub(crate) mod task_log;
pub(crate) mod usage_series;
pub(crate) mod work_dir;

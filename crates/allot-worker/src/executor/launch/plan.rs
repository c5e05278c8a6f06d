//! What the launch steps work on.

use allot_proto::v1::Command;

/// What is to be started. Each step may change it.
pub(super) struct Plan {
    pub(super) command: Command,
    /// Whether the work goes by the real numbers of its GPUs, so that none may be hidden from it.
    pub(super) sees_all_gpus: bool,
    /// For the work's stderr.
    pub(super) warnings: Vec<String>,
}

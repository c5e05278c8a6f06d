//! What the launch steps work on.

use std::path::PathBuf;

use allot_proto::v1::Command;

use super::container::Container;
use crate::disk::private_copy::Use;

/// What is to be started. Each step may change it.
pub(super) struct Plan {
    pub(super) command: Command,
    /// Whether the work goes by the real numbers of its GPUs, so that none may be hidden from it.
    pub(super) sees_all_gpus: bool,
    /// For the work's stderr.
    pub(super) warnings: Vec<String>,
    pub(super) copy: Option<CopyInUse>,
    pub(super) container: Option<Container>,
}

/// The work's private copy of its snapshot.
pub(super) struct CopyInUse {
    pub(super) files: PathBuf,
    pub(super) _use: Use,
}

/// Hears what a step is doing, for the work's owner.
pub(crate) type Report<'a> = &'a dyn Fn(&str);

//! The options that say where work gets its code from.

use std::path::PathBuf;

use allot_client::{BadInput, Submission};
use clap::Args;

#[derive(Debug, Args)]
#[command(next_help_heading = "Code")]
pub(super) struct CodeOptions {
    /// Send the directory as it is now, less what .gitignore and .allotignore exclude, and start in a private copy
    #[arg(long, value_name = "DIR", require_equals = true)]
    snapshot: Option<Option<PathBuf>>,
}

impl CodeOptions {
    /// They win over what a job file has said. `has_chdir` says whether the directory to start in was chosen.
    pub(super) fn apply(&self, submission: &mut Submission, has_chdir: bool) -> Result<(), BadInput> {
        if let Some(directory) = &self.snapshot {
            let directory = directory.clone().unwrap_or_else(|| submission.environment.directory().into());
            submission.set_snapshot(&directory, has_chdir)?;
        }
        Ok(())
    }
}

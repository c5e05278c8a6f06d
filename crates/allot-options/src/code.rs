//! The options that say where work gets its code from.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use allot_client::{BadInput, Submission, parse_image, parse_mount};
use clap::Args;

#[derive(Debug, Args)]
#[command(next_help_heading = "Code")]
pub(crate) struct CodeOptions {
    /// Send the directory as it is now, less what .gitignore and .allotignore exclude, and start in a private copy
    #[arg(long, value_name = "DIR", require_equals = true)]
    snapshot: Option<Option<PathBuf>>,
    /// Run it in this container image, through the worker's podman or Apptainer
    #[arg(long)]
    image: Option<String>,
    /// With an image: let the container see this path of the worker's; may repeat
    #[arg(long, value_name = "SRC[:DST][:ro]")]
    mount: Vec<String>,
}

/// As in `--snapshot DIR -- COMMAND`.
fn begins_with_folder(argv: &[OsString], start: &Path) -> bool {
    matches!(argv, [first, second, ..] if second == "--" && start.join(first).is_dir())
}

impl CodeOptions {
    /// The directory that `--snapshot` alone means, unless the user may well have meant another.
    fn unnamed_snapshot(&self, submission: &mut Submission, here: &Path, has_chdir: bool) -> Result<PathBuf, BadInput> {
        let start = PathBuf::from(submission.environment.directory());
        let commands = submission.work.commands_mut();
        if let Some(command) = commands.iter().find(|command| begins_with_folder(&command.argv, &start)) {
            let folder = command.argv[0].display();
            Err(BadInput(format!("{folder} is a directory, and no program; to send it, write --snapshot={folder}")))
        } else if has_chdir && self.image.is_some() && !start.starts_with(here) {
            Err(BadInput(
                "--chdir may name a directory of the image, so say which one to send, as in --snapshot=.".into(),
            ))
        } else {
            Ok(start)
        }
    }

    /// They win over what a job file has said. `has_chdir` says whether the directory to start in was chosen.
    pub(crate) fn apply(&self, submission: &mut Submission, has_chdir: bool) -> Result<(), BadInput> {
        let here = std::env::current_dir().unwrap_or_default();
        if let Some(named) = &self.snapshot {
            let directory = named.clone().map_or_else(|| self.unnamed_snapshot(submission, &here, has_chdir), Ok)?;
            submission.set_snapshot(&directory, has_chdir)?;
        }
        let mounts =
            self.mount.iter().map(|text| parse_mount(text, &here)).collect::<Result<Vec<_>, _>>().map_err(BadInput)?;
        let mut has_container = false;
        for command in submission.work.commands_mut() {
            if let Some(image) = &self.image {
                command.container.get_or_insert_default().image = parse_image(image, &here);
            }
            if let Some(container) = &mut command.container {
                container.mounts.extend(mounts.clone());
                container.has_chosen_directory = has_chdir || command.directory.is_some();
                has_container = true;
            }
        }
        if !mounts.is_empty() && !has_container {
            return Err(BadInput("--mount is for a container; add --image, or leave it out".into()));
        }
        Ok(())
    }
}

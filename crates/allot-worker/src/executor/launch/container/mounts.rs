//! What a container sees of its worker's files, and where it starts.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use allot_proto::v1;
use allot_snapshot::shown;
use rustix::fs::Access;

use super::on_worker;
use crate::executor::launch::plan::Plan;
use crate::os::account::Account;

/// The image has its own, which the worker's must not hide.
const SYSTEM_TREES: [&str; 9] = ["/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"];
const SYSTEM_DIRECTORIES: [&str; 4] = ["/", "/opt", "/run", "/var"];

struct Mount {
    source: PathBuf,
    destination: PathBuf,
    is_read_only: bool,
}

impl Mount {
    fn in_place(path: &Path) -> Self {
        Self { source: path.into(), destination: path.into(), is_read_only: false }
    }

    /// Both runtimes read this as a line of CSV.
    fn option(&self) -> OsString {
        let field = |key: &str, path: &Path| {
            let escaped =
                path.as_os_str().as_bytes().split(|byte| *byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
            [b",\"", key.as_bytes(), b"=", &escaped, b"\""].concat()
        };
        let (source, destination) = (field("source", &self.source), field("destination", &self.destination));
        let mode: &[u8] = if self.is_read_only { b",ro" } else { b"" };
        OsString::from_vec([b"--mount=type=bind", &source[..], &destination, mode].concat())
    }
}

pub(super) struct Mounts {
    all: Vec<Mount>,
    /// Where it starts in the container, unless that is left to the image.
    pub(super) directory: Option<PathBuf>,
    pub(super) directory_on_worker: Option<PathBuf>,
    /// An empty one, so that what is installed in the account's own does not get into the image's programs.
    pub(super) home: PathBuf,
}

fn belongs_to_the_image(directory: &Path) -> bool {
    SYSTEM_TREES.iter().any(|tree| directory.starts_with(tree))
        || SYSTEM_DIRECTORIES.iter().any(|it| directory == OsStr::new(it))
}

impl Mounts {
    /// Fails with the cause and the way out.
    pub(super) fn choose(wanted: &v1::Container, account: &Account, plan: &mut Plan) -> Result<Self, String> {
        let mut all = Vec::new();
        for v1::Mount { source, destination, read_only } in &wanted.mounts {
            let source = on_worker(source.as_ref(), account, plan)
                .map_err(|error| format!("it cannot mount {error}; check the path"))?;
            all.push(Mount { source, destination: destination.into(), is_read_only: *read_only });
        }
        let home = account.stand_in_home().map_err(|error| format!("its home cannot be made: {error}"))?;
        all.extend(
            [&home].into_iter().chain(plan.copy.as_ref().map(|copy| &copy.files)).map(|path| Mount::in_place(path)),
        );

        let start = Path::new(plan.command.start_directory());
        let is_open = |path: &Path| account.may(Access::EXEC_OK, &path.join(""));
        let covering = all.iter().filter(|mount| start.starts_with(&mount.destination));
        let (directory, directory_on_worker) = match covering.max_by_key(|mount| &mount.destination) {
            Some(mount) => {
                (Some(start), start.strip_prefix(&mount.destination).ok().map(|rest| mount.source.join(rest)))
            }
            None if start.is_absolute() && !belongs_to_the_image(start) && is_open(start) => {
                all.push(Mount::in_place(start));
                (Some(start), Some(start.into()))
            }
            None if wanted.has_chosen_directory => (Some(start), None),
            None => {
                if start.is_absolute() && !belongs_to_the_image(start) {
                    let start = shown(start);
                    plan.warnings.push(format!("the worker has no {start}, so it starts in the image's own directory; --snapshot would send yours"));
                }
                (None, None)
            }
        };
        // Each comes after those that it is within.
        all.sort_by(|one, other| one.destination.cmp(&other.destination));
        Ok(Self { all, directory: directory.map(Into::into), directory_on_worker, home })
    }

    pub(super) fn options(&self) -> impl Iterator<Item = OsString> {
        self.all.iter().map(Mount::option)
    }

    pub(super) fn has(&self, destination: &str) -> bool {
        self.all.iter().any(|mount| mount.destination == Path::new(destination))
    }
}

//! Keeps the cgroups that root's podman makes below the task's. Left alone, it makes them at the top of each hierarchy.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use allot_proto::executor::v1::Spec;
use procfs::ProcessCGroups;

use crate::os::cgroup::{self, Cgroup};
use crate::os::proc_file;

const ROOT: &str = "/sys/fs/cgroup";
/// Where version 2 is on a machine that has both.
const HYBRID_ROOT: &str = "/sys/fs/cgroup/unified";

/// For `--cgroup-parent`, in a process that is in the task's cgroups.
///
/// runc takes a relative path from its own cgroup in each hierarchy of version 1, and from the top in that of version 2.
pub(super) fn parent() -> PathBuf {
    let own = cgroup::mounted(None);
    let below = |root: &str| own.iter().find_map(|own| own.strip_prefix(root).ok());
    match (below(HYBRID_ROOT), below(ROOT)) {
        (Some(relative), _) => Path::new(".").join(relative),
        (None, Some(relative)) => Path::new("/").join(relative),
        (None, None) => ".".into(),
    }
}

/// Removes what that has left in the hierarchies of version 1, if the executor with this folder has run containers.
pub(crate) fn remove(spec: &Spec, folder: &Path) {
    let Ok(relative) = Path::new(OsStr::from_bytes(&spec.cgroup)).strip_prefix(HYBRID_ROOT) else { return };
    let own = super::has_leftovers(folder).then(|| proc_file::read::<ProcessCGroups>("self", "cgroup")).flatten();
    for group in own.into_iter().flatten().filter(|group| !group.controllers.is_empty()) {
        let hierarchy = Path::new(ROOT).join(group.controllers.join(",").trim_start_matches("name="));
        Cgroup(hierarchy.join(group.pathname.trim_start_matches('/')).join(relative)).remove();
    }
}

//! The Unix account that a root worker's work runs under.
//!
//! The executor process stays root, and its folder stays closed, so work can forge no record and no result. It becomes
//! the account, on its one thread, for whatever it does on the work's behalf: looking at directories, opening outputs,
//! and starting processes. Only the saved id is root meanwhile, and `exec` drops that.

use std::ffi::{CString, OsStr};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use allot_core::quoted;
use allot_proto::executor::v1::{Accounts, Spec};
use nix::unistd::{Group, User, getgrouplist};
use rustix::fs::{Access, Mode, access};
use rustix::io::Errno;
use rustix::process::{Gid, Uid, umask};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

#[derive(Debug, Clone)]
struct Ids {
    /// Whoever has this id can signal the process.
    real: Uid,
    user: Uid,
    group: Gid,
    groups: Vec<Gid>,
}

impl Ids {
    fn assume(&self) -> io::Result<()> {
        set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.group, self.group, self.group)?;
        Ok(set_thread_res_uid(self.real, self.user, Uid::ROOT)?)
    }
}

/// The default is the process's own.
#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    ids: Option<Ids>,
    /// `HOME`, `USER` and `LOGNAME`.
    pub(crate) variables: Vec<(&'static str, PathBuf)>,
    /// The folder that the work may write in, if not the executor's.
    home: Option<PathBuf>,
    umask: Option<Mode>,
}

/// None if there is no such account. Fails with the cause and the way out.
pub(crate) fn look_up(name: &str, allow_root: bool) -> Result<Option<User>, String> {
    let found = (!name.is_empty()).then(|| User::from_name(name)).transpose();
    match found.map_err(|error| format!("cannot look up the account {}: {error}", quoted(name)))?.flatten() {
        Some(user) if user.uid.is_root() && !allow_root => {
            Err(format!("the account {} is root; use another, or set spark.allot.worker.allowRoot", quoted(name)))
        }
        found => Ok(found),
    }
}

impl Account {
    /// Fails with the cause and the way out.
    pub(crate) fn of(spec: &Spec) -> Result<Self, String> {
        let Some(accounts) = &spec.accounts else { return Ok(Self::default()) };
        Self::choose(accounts).map_err(|problem| format!("on worker {}, {problem}", spec.worker_id))
    }

    /// Fails likewise.
    pub(crate) fn choose(Accounts { wanted, fallback, allow_root, home }: &Accounts) -> Result<Self, String> {
        let user = match (look_up(wanted, *allow_root)?, fallback.as_str()) {
            (Some(user), _) => user,
            (None, "") if *allow_root => return Ok(Self::default()),
            (None, _) => look_up(fallback, *allow_root)?.ok_or_else(|| {
                let lack = if wanted.is_empty() {
                    "its user has no account".into()
                } else {
                    format!("there is no account {}", quoted(wanted))
                };
                if fallback.is_empty() {
                    format!("{lack}; use a token with --account, or set spark.allot.worker.defaultAccount there")
                } else {
                    format!(
                        "{lack}, and the account {} of spark.allot.worker.defaultAccount is missing",
                        quoted(fallback)
                    )
                }
            })?,
        };
        if user.uid.is_root() {
            return Ok(Self::default());
        }
        let groups = CString::new(&*user.name).ok().and_then(|name| getgrouplist(&name, user.gid).ok());
        let groups = groups.ok_or_else(|| format!("the groups of {} cannot be looked up", quoted(&user.name)))?;
        let ids = Ids {
            real: Uid::from_raw(user.uid.as_raw()),
            user: Uid::from_raw(user.uid.as_raw()),
            group: Gid::from_raw(user.gid.as_raw()),
            groups: groups.iter().map(|group| Gid::from_raw(group.as_raw())).collect(),
        };
        let variables = vec![("HOME", user.dir), ("USER", (&user.name).into()), ("LOGNAME", user.name.into())];
        let account = Self { ids: Some(ids), variables, home: Some(OsStr::from_bytes(home).into()), umask: None };
        account.act(|| ()).map_err(|error| format!("the worker cannot change accounts: {error}"))?;
        Ok(account)
    }

    /// The one that this folder was made for, as far as files go. It must start no process.
    pub(crate) fn owning(home: &Path) -> io::Result<Self> {
        let found = fs::symlink_metadata(home)?;
        let ids = Ids {
            real: Uid::ROOT,
            user: Uid::from_raw(found.uid()),
            group: Gid::from_raw(found.gid()),
            groups: Vec::new(),
        };
        Ok(Self { ids: Some(ids), ..Self::default() })
    }

    /// The work's mask is never that of what root makes for it.
    pub(crate) fn set_umask(&mut self, mask: Mode) {
        if self.ids.is_some() { self.umask = Some(mask) } else { _ = umask(mask) }
    }

    /// Does this as the account, or not at all. Threads that `work` starts would stay the account's.
    pub(crate) fn act<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let Some(ids) = &self.ids else { return Ok(work()) };
        let roots = self.umask.map(umask);
        let result = ids.assume().map(|()| work());
        roots.map(umask);
        Ids { real: Uid::ROOT, user: Uid::ROOT, group: Gid::ROOT, groups: Vec::new() }.assume().and(result)
    }

    /// Whether the account has this kind of access to the path.
    pub(crate) fn may(&self, kind: Access, path: &Path) -> bool {
        matches!(self.act(|| access(path, kind)), Ok(Ok(())))
    }

    /// As [`Self::act`], for every step of something that waits.
    pub(crate) async fn act_throughout<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|context| match self.act(|| work.as_mut().poll(context)) {
            Ok(step) => step.map(Ok),
            Err(error) => std::task::Poll::Ready(Err(error)),
        })
        .await
    }

    /// If the account lacks the permission to use one of these device files: which, and the way out.
    pub(crate) fn first_forbidden(&self, files: &[String]) -> Option<String> {
        let is_forbidden =
            |file: &&String| access(file.as_str(), Access::READ_OK | Access::WRITE_OK) == Err(Errno::ACCESS);
        let file = if files.is_empty() { None } else { self.act(|| files.iter().find(is_forbidden)).ok()? }?;
        let uid = self.ids.as_ref().map_or_else(rustix::process::getuid, |ids| ids.user).as_raw();
        let user = User::from_uid(uid.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
        let group = fs::metadata(file).ok().filter(|found| found.gid() != 0 && found.mode() & 0o060 == 0o060);
        let way_out = match group.and_then(|found| Group::from_gid(found.gid().into()).ok()?) {
            Some(group) => format!("add it to the group {}", group.name),
            None => "give that file a group of the account's, with a udev rule".into(),
        };
        Some(format!("the account {user} may not open {file}; {way_out}"))
    }

    /// So that the work can open it again, as `/dev/stdin` does.
    pub(crate) fn give(&self, pipe: impl std::os::fd::AsFd) -> io::Result<()> {
        self.ids.as_ref().map_or(Ok(()), |ids| Ok(rustix::fs::fchown(pipe, Some(ids.user), Some(ids.group))?))
    }

    /// The folder that the work may write in, which is made if need be. Only root can change what has its name.
    pub(crate) fn folder(&self) -> io::Result<PathBuf> {
        let Some(home) = &self.home else { return std::env::current_dir() };
        DirBuilder::new().recursive(true).mode(0o700).create(home)?;
        self.give(fs::File::open(home)?).map(|()| home.clone())
    }

    /// A folder in that one, for work that has no home of its own.
    pub(crate) fn stand_in_home(&self) -> io::Result<PathBuf> {
        let home = self.folder()?.join("home");
        self.act(|| fs::create_dir_all(&home))?.map(|()| home)
    }
}

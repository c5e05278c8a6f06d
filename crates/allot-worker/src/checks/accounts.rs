//! Whether there is an account for work to run under, and whether it can use the devices.

use allot_config::WorkerSettings;
use allot_core::{Inventory, quoted};
use allot_proto::executor::v1::Accounts;
use rustix::fs::{Access, access};

use super::Diagnosis;
use crate::devices::inventory::files_to_open;
use crate::error::WorkerError;
use crate::os::account::{self, Account};

const SUBJECT: &str = "accounts";

/// None for a worker that can run work only under its own account. Fails if the worker must not start.
pub(crate) fn policy(settings: &WorkerSettings) -> Result<Option<Accounts>, WorkerError> {
    let (fallback, allow_root) = (settings.default_account.clone().unwrap_or_default(), settings.allow_root);
    if !rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    match account::look_up(&fallback, allow_root).map_err(WorkerError::Account)? {
        None if !fallback.is_empty() => {
            Err(WorkerError::Account(format!("there is no account {}; make it", quoted(&fallback))))
        }
        None if !allow_root && !settings.has_users => Err(WorkerError::Root),
        _ => Ok(Some(Accounts { fallback, allow_root, ..Accounts::default() })),
    }
}

pub(super) fn can_run_work(settings: &WorkerSettings) -> Diagnosis {
    const OWN: &str = "work runs under its user's account, or else";
    match (policy(settings), &settings.default_account) {
        (Err(error), _) => Diagnosis::problem(SUBJECT, error),
        (Ok(None), None) => Diagnosis::ok(SUBJECT, "all work runs under the worker's own account"),
        (Ok(None), Some(_)) => Diagnosis::warning(
            SUBJECT,
            "spark.allot.worker.defaultAccount has no effect: this worker is not root; run it as root, or leave that out",
        ),
        (Ok(Some(_)), Some(fallback)) => Diagnosis::ok(SUBJECT, format_args!("{OWN} under {fallback}")),
        (Ok(Some(_)), None) if settings.allow_root => Diagnosis::ok(SUBJECT, format_args!("{OWN} as root")),
        (Ok(Some(_)), None) => Diagnosis::warning(
            SUBJECT,
            "this worker runs as root and has no account to drop to for admin.token or for users who have none here, \
             so their work will fail; set spark.allot.worker.defaultAccount, or spark.allot.worker.allowRoot=true",
        ),
    }
}

/// Users' own accounts are not known here. Their work says so when it cannot start.
pub(super) fn can_open_devices(settings: &WorkerSettings, inventory: &Inventory) -> Option<Diagnosis> {
    let files: Vec<_> = inventory.devices().flat_map(|(_, device)| files_to_open(device)).collect();
    let account = match policy(settings).ok().filter(|_| !files.is_empty())? {
        Some(accounts) => Account::choose(&accounts).ok()?,
        None => Account::default(),
    };
    let failure = |file: &String| Some((file.clone(), access(file.as_str(), Access::READ_OK).err()?));
    Some(match (account.first_forbidden(&files), files.iter().find_map(failure)) {
        (Some(problem), _) => Diagnosis::problem("access", problem),
        (None, Some((file, error))) => Diagnosis::warning(
            "access",
            format_args!("{file} cannot be opened: {error}; check the driver, or pass that file into this container"),
        ),
        (None, None) => Diagnosis::ok("access", "the default account for work may open every device"),
    })
}

//! Gives a stopped cluster a new key, so that nothing in an earlier backup is of use any more.

use std::path::Path;

use allot_config::{MasterSettings, Recovery};
use allot_core::Outcome;

use crate::clock;
use crate::offline::{OfflineError, blocking, with_lead};
use crate::state::identity::Identity;
use crate::state::tokens::{ADMIN, WORKER};
use crate::store::sqlite::{self, Sqlite};
use crate::store::{Store, records};

fn no_key(place: impl std::fmt::Display) -> OfflineError {
    OfflineError(format!("there is no store with a key at {place}; give the master's own settings"))
}

fn replace_in(store: &mut dyn Store, settings: &MasterSettings, place: String) -> Result<Vec<String>, OfflineError> {
    let (mut state, mut recorder) = records::restore(store.load()?, settings.policy.clone())?;
    if state.tokens.identity.is_none() {
        return Err(no_key(place));
    }
    let mut changes = recorder.changes(&mut state, &Outcome::default());
    // Every token names the certificate that its holder trusts, and whoever has the old key could pose as that.
    let names = std::mem::take(&mut state.tokens.records).into_keys().collect();
    let identity = Identity::generate();
    changes.push(records::identity(&identity.record));
    state.tokens.initialise(clock::wall(), identity);
    changes.extend(records::tokens(&state, &names));
    store.commit(&changes)?;
    Ok(names.into_iter().filter(|name| ![ADMIN, WORKER].contains(&name.as_str())).collect())
}

fn replace_in_folder(folder: &Path, settings: &MasterSettings) -> Result<Vec<String>, OfflineError> {
    if !sqlite::is_in(folder) {
        return Err(no_key(folder.display()));
    }
    replace_in(&mut Sqlite::open(folder)?, settings, folder.display().to_string())
}

/// Revokes every token too. Returns the names of those that were not the master's own.
pub async fn replace_key(settings: MasterSettings) -> Result<Vec<String>, OfflineError> {
    match settings.recovery.clone() {
        Recovery::Directory(folder) => blocking(move || replace_in_folder(&folder, &settings)).await,
        Recovery::Etcd(etcd) => {
            let place = format!("{} in etcd", etcd.prefix);
            let busy = OfflineError(format!("a master leads at {place}; stop all masters first"));
            with_lead(&etcd, move |log| replace_in(log, &settings, place)).await?.ok_or(busy)
        }
        Recovery::None => Err(OfflineError(
            "spark.deploy.recoveryMode is NONE, so the key is the file master.key; stop the master and delete that"
                .into(),
        )),
    }
}

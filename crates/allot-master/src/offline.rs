//! What the commands share that work on a store from outside a running master.

use allot_config::EtcdSettings;

use crate::store::etcd::{Etcd, EtcdError, Term};
use crate::store::{Store, StoreError};

/// Why a backup was not made or not restored, or the key not replaced. Nothing was changed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OfflineError(pub(crate) String);

impl From<StoreError> for OfflineError {
    fn from(error: StoreError) -> Self {
        Self(error.to_string())
    }
}

impl From<EtcdError> for OfflineError {
    fn from(error: EtcdError) -> Self {
        Self(error.to_string())
    }
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("a store does not panic")
}

/// Does the work on the store in etcd as its leader. Returns none if a master leads.
pub(crate) async fn with_lead<T: Send + 'static>(
    settings: &EtcdSettings,
    work: impl FnOnce(&mut dyn Store) -> Result<T, OfflineError> + Send + 'static,
) -> Result<Option<T>, OfflineError> {
    let (client, mut lease) = (Etcd::new(settings)?, None);
    client.leader().await?;
    let lead = async {
        let Some(term) = Term::acquire(&client, "", &mut lease).await? else { return Ok(None) };
        let mut log = term.log();
        tokio::select! {
            done = blocking(move || work(&mut log)) => done.map(Some),
            reason = term.keep_alive() => Err(OfflineError(reason)),
        }
    };
    let result = lead.await;
    Term::resign(&client, &mut lease).await;
    result
}

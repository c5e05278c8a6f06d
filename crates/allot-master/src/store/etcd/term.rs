//! One master's time as the leader: its lease, and its use of etcd while that lasts.

use std::time::Duration;

use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::wire::{Call, Compare, Done, Grant, KeyValue, Operation, Range, Renew, Revoke, Txn};
use super::{Etcd, EtcdError};
use crate::store::etcd::log::{Kv, Log, Sizes, leader_key};
use crate::store::{StoreError, StoreHealth};

/// For a call that carries next to nothing.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);
/// For one that may carry much. A member that hangs is noticed sooner, by the renewals.
const LONG_TIMEOUT: Duration = Duration::from_secs(60);
/// For a call that keeps failing while renewals succeed.
const PATIENCE: Duration = Duration::from_secs(15);
const RENEWALS_PER_LEASE: u32 = 6;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

pub(crate) struct Term {
    etcd: Etcd,
    lease: i64,
    /// The revision that made the leader's key.
    fence: i64,
    /// Counted from when a renewal was sent, so it never lies behind the lease's end in etcd.
    valid_until: watch::Sender<Instant>,
    /// What is to be said if the lease runs out now, which is why its last renewal failed if it did.
    trouble: watch::Sender<EtcdError>,
}

impl Term {
    /// Takes the lead if nobody has it. `lease` is set from the moment at which there is one to give back.
    pub(crate) async fn acquire(
        etcd: &Etcd,
        address: &str,
        lease: &mut Option<i64>,
    ) -> Result<Option<Self>, EtcdError> {
        let asked_at = Instant::now();
        let granted = etcd.call(Grant { seconds: etcd.settings.lease.as_secs() as i64 }, etcd.settings.lease).await?;
        *lease = Some(granted.id);
        let key = leader_key(&etcd.settings.prefix);
        let success = vec![Operation::put(&key, address.into(), granted.id)];
        let done = etcd.call(Txn { compare: vec![Compare::created_at(&key, 0)], success }, etcd.settings.lease).await?;
        let valid_until = watch::Sender::new(asked_at + Duration::from_secs(granted.seconds.unsigned_abs()));
        let fence = done.header.filter(|_| done.succeeded).map(|header| header.revision);
        let trouble = watch::Sender::new(EtcdError::NoLease);
        Ok(fence.map(|fence| Self { etcd: etcd.clone(), lease: granted.id, fence, valid_until, trouble }))
    }

    /// Deletes the leader's key with the lease, so that the next leader need not wait.
    pub(crate) async fn resign(etcd: &Etcd, lease: &mut Option<i64>) {
        if let Some(id) = *lease
            && matches!(etcd.call(Revoke { lease: id }, SHORT_TIMEOUT).await, Ok(()) | Err(EtcdError::NoLease))
        {
            *lease = None;
        }
    }

    /// Renews the lease, and returns why it could not.
    pub(crate) async fn keep_alive(&self) -> String {
        let interval = self.etcd.settings.lease / RENEWALS_PER_LEASE;
        let mut raft_term = None;
        loop {
            let (sent_at, valid_until) = (Instant::now(), *self.valid_until.borrow());
            let renewed = tokio::select! {
                biased;
                () = sleep_until(valid_until) => break,
                renewed = self.etcd.call(Renew { lease: self.lease }, (2 * interval).max(SHORT_TIMEOUT)) => renewed,
            };
            match renewed {
                Ok(lease) if lease.seconds > 0 => {
                    self.valid_until.send_replace(sent_at + Duration::from_secs(lease.seconds.unsigned_abs()));
                    self.trouble.send_replace(EtcdError::NoLease);
                    let latest = lease.header.map_or(0, |header| header.raft_term);
                    // A write that was on its way to etcd's last leader would wait for etcd's own timeout, 7 s by default.
                    if raft_term.replace(latest).is_some_and(|earlier| earlier != latest) {
                        self.etcd.abandon_calls();
                    }
                    sleep_until(sent_at + interval).await;
                }
                Ok(_) => break,
                Err(error) => {
                    self.trouble.send_replace(error);
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
        self.valid_until.send_replace(Instant::now());
        self.trouble.borrow().to_string()
    }

    /// To be used on a thread that may block.
    pub(crate) fn log(&self) -> Log<Leased> {
        let (etcd, valid_until) = (self.etcd.clone(), self.valid_until.subscribe());
        let trouble = self.trouble.subscribe();
        let kv = Leased { etcd, valid_until, trouble, runtime: tokio::runtime::Handle::current(), revision: 0 };
        Log::new(kv, &self.etcd.settings.prefix, self.fence, Sizes::default())
    }
}

impl Etcd {
    /// The address of the leader, if there is one.
    pub(crate) async fn leader(&self) -> Result<Option<String>, EtcdError> {
        let key = Range::new(&leader_key(&self.settings.prefix), "");
        let found = self.call_any(key, SHORT_TIMEOUT).await?.keys.pop();
        Ok(found.map(|key| String::from_utf8_lossy(&key.value).replace(char::is_control, "?")))
    }

    /// The log for someone who holds no lease, and so can only read it.
    pub(crate) fn reader(&self) -> Log<Leased> {
        let valid_until = watch::Sender::new(Instant::now() + LONG_TIMEOUT);
        Term { etcd: self.clone(), lease: 0, fence: -1, valid_until, trouble: watch::Sender::new(EtcdError::NoLease) }
            .log()
    }
}

/// etcd for as long as the lease lasts.
pub(crate) struct Leased {
    etcd: Etcd,
    valid_until: watch::Receiver<Instant>,
    trouble: watch::Receiver<EtcdError>,
    runtime: tokio::runtime::Handle,
    /// Of the latest write.
    revision: i64,
}

impl Leased {
    fn call_with_retries<C: Call>(&self, call: C) -> Result<C::Response, StoreError> {
        let patient_until = Instant::now() + PATIENCE;
        let tries = async {
            loop {
                match self.etcd.call(call.clone(), LONG_TIMEOUT).await {
                    Err(error) if error.is_of_one_member() && Instant::now() < patient_until => {
                        sleep(PAUSE_AFTER_FAILURE).await
                    }
                    answer => return answer,
                }
            }
        };
        let expiry = async {
            while self.check().is_ok() {
                let valid_until = *self.valid_until.borrow();
                sleep_until(valid_until).await;
            }
        };
        let answer = self.runtime.block_on(async {
            tokio::select! {
                answer = tries => answer,
                () = expiry => Err(self.trouble.borrow().clone()),
            }
        });
        answer.map_err(|error| StoreError::Deposed(error.to_string()))
    }
}

impl Kv for Leased {
    fn range(&mut self, first: &str, end: &str) -> Result<Vec<KeyValue>, StoreError> {
        Ok(self.call_with_retries(Range::new(first, end))?.keys)
    }

    fn keys(&mut self, first: &str, end: &str) -> Result<Vec<KeyValue>, StoreError> {
        Ok(self.call_with_retries(Range::new(first, end).without_values())?.keys)
    }

    fn txn(&mut self, txn: Txn) -> Result<bool, StoreError> {
        let bytes = txn.encoded_len() as u64;
        self.etcd.usage.send_modify(|usage| usage.written_bytes += bytes);
        let Done { header, succeeded } = self.call_with_retries(txn)?;
        self.revision = header.map_or(0, |header| header.revision);
        Ok(succeeded)
    }

    fn check(&self) -> Result<(), StoreError> {
        match Instant::now() < *self.valid_until.borrow() {
            true => Ok(()),
            false => Err(StoreError::Deposed(self.trouble.borrow().to_string())),
        }
    }

    fn note_deletion(&mut self) {
        self.etcd.usage.send_modify(|usage| usage.deleted_at = Some(self.revision));
    }

    fn measure(&mut self) {
        self.runtime.block_on(self.etcd.measure());
    }

    fn health(&self) -> StoreHealth {
        self.etcd.usage.borrow().health()
    }
}

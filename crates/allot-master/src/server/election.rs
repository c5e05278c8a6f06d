//! A master among several: it stands by while the leader's key exists, and leads if it is the one to make it.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::watch;

use crate::clock::Clock;
use crate::engine::run_loop::{self, TermEnd};
use crate::engine::{Engine, EngineSettings, Leadership};
use crate::rejection::Standby;
use crate::store::etcd::{Etcd, EtcdError, Term};
use crate::store::{StoreError, records};

/// Asking is as prompt as a watch here, and also shows whether etcd is there.
const LOOK_AGAIN: Duration = Duration::from_millis(200);
const FREE_AGAIN: Duration = Duration::from_secs(60);

pub(crate) struct Candidate {
    pub(crate) etcd: Etcd,
    /// Where clients reach this master.
    pub(crate) address: String,
    pub(crate) engine_settings: watch::Receiver<EngineSettings>,
}

/// A master that has handed over lets the others win the elections that follow, so that each gets its turn.
struct Yielding {
    leader: Option<String>,
    since: Instant,
}

impl Yielding {
    fn new() -> Self {
        Self { leader: None, since: Instant::now() }
    }

    /// It ends when one master has kept the lead, or none has taken it, for longer than a turn.
    fn after_seeing(self, leader: &Option<String>, longest_turn: Duration) -> Option<Self> {
        if *leader != self.leader {
            return Some(Self { leader: leader.clone(), since: Instant::now() });
        }
        (self.since.elapsed() < longest_turn).then_some(self)
    }
}

fn stand_by(leadership: &watch::Sender<Leadership>, standby: Standby) {
    // With etcd away, each try has another member to complain of.
    let is_same = |was: &Standby| match (was, &standby) {
        (Standby::Leaderless(was), Standby::Leaderless(is)) => was.split(" at ").next() == is.split(" at ").next(),
        _ => *was == standby,
    };
    if !matches!(&*leadership.borrow(), Leadership::Standby(was) if is_same(was)) {
        match standby {
            Standby::Behind(_) => tracing::info!("{standby}"),
            Standby::Leaderless(_) => tracing::warn!("{standby}"),
        }
    }
    leadership.send_replace(Leadership::Standby(standby));
}

impl Candidate {
    /// Fails only if the store is one that no master of this release could use.
    pub(crate) async fn run(
        self,
        leadership: &watch::Sender<Leadership>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), StoreError> {
        let (stop, mut lease, mut yielding, mut freed_at) = (stop.shared(), None, None, None);
        let result = loop {
            let term = tokio::select! {
                biased;
                () = stop.clone() => break Ok(()),
                term = self.campaign(leadership, &mut lease, yielding.take(), &mut freed_at) => term,
            };
            let reason = match self.serve(&term, leadership, stop.clone()).await {
                Ok(TermEnd::Stopped) => continue,
                Ok(TermEnd::HandedOver) => {
                    yielding = Some(Yielding::new());
                    "no worker can reach it, so it hands over to a standby".into()
                }
                Err(StoreError::Deposed(reason)) => reason,
                Err(error) => break Err(error),
            };
            tracing::warn!("no longer the leader: {reason}; running work goes on");
            leadership.send_replace(Leadership::Standby(Standby::Leaderless(reason)));
            Term::resign(&self.etcd, &mut lease).await;
            // The others go first, in case the trouble is this master's.
            tokio::time::sleep(2 * LOOK_AGAIN).await;
        };
        Term::resign(&self.etcd, &mut lease).await;
        result
    }

    async fn campaign(
        &self,
        leadership: &watch::Sender<Leadership>,
        lease: &mut Option<i64>,
        mut yielding: Option<Yielding>,
        freed_at: &mut Option<Instant>,
    ) -> Term {
        loop {
            Term::resign(&self.etcd, lease).await;
            let leader = self.etcd.leader().await;
            if let Ok(leader) = &leader {
                yielding = yielding.and_then(|it| it.after_seeing(leader, self.longest_turn(leader)));
            }
            let standby = match leader {
                Ok(Some(leader)) if leader != self.address => Standby::Behind(leader),
                Ok(Some(_)) => Standby::Leaderless("the last one's lease has yet to run out".into()),
                Ok(None) if yielding.is_some() => {
                    Standby::Leaderless("no worker could reach this one, so the others go first".into())
                }
                Ok(None) => match Term::acquire(&self.etcd, &self.address, lease).await {
                    Ok(Some(term)) => return term,
                    Ok(None) => continue,
                    Err(EtcdError::Full)
                        if self.etcd.settings.compact && freed_at.is_none_or(|it| it.elapsed() > FREE_AGAIN) =>
                    {
                        tracing::warn!("etcd is full, so it is being compacted and defragmented");
                        if let Err(error) = self.etcd.free_space().await {
                            tracing::warn!("cannot free etcd's space: {error}");
                        }
                        *freed_at = Some(Instant::now());
                        continue;
                    }
                    Err(error) => Standby::Leaderless(error.to_string()),
                },
                Err(error) => Standby::Leaderless(error.to_string()),
            };
            stand_by(leadership, standby);
            self.learn_identity().await;
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    /// For how long a standby may take to notice that nobody leads, or a leader to find that no worker reaches it.
    fn longest_turn(&self, leader: &Option<String>) -> Duration {
        let lease = self.etcd.settings.lease;
        if leader.is_some() { lease + 2 * self.engine_settings.borrow().worker_timeout } else { lease }
    }

    /// A standby needs the cluster's identity to tell anyone who leads. It is there once a master has led.
    async fn learn_identity(&self) {
        let EngineSettings { keyring, policy, .. } = self.engine_settings.borrow().clone();
        let Some(keyring) = keyring.filter(|it| it.certified_key().is_none()) else { return };
        if self.etcd.leader().await.is_ok() {
            let mut log = self.etcd.reader();
            let load = move || {
                if let Ok(state) =
                    log.read_records().and_then(|records| records::restore(records, policy)).map(|(state, _)| state)
                {
                    keyring.write_files_or_warn(&state.tokens);
                    keyring.load(&state);
                }
            };
            let _ = tokio::task::spawn_blocking(load).await;
        }
    }

    async fn serve(
        &self,
        term: &Term,
        leadership: &watch::Sender<Leadership>,
        stop: impl Future<Output = ()>,
    ) -> Result<TermEnd, StoreError> {
        leadership.send_replace(Leadership::Standby(Standby::Leaderless("this one is taking over".into())));
        let engine_settings = self.engine_settings.borrow().clone();
        let log = engine_settings.meters.timed(term.log());
        let starting = tokio::task::spawn_blocking(|| Engine::start(log, engine_settings, Clock::new().read()));
        let (mut held, mut stop, mut lost) = (std::pin::pin!(term.keep_alive()), std::pin::pin!(stop), None);
        let engine = tokio::select! {
            engine = starting => engine.expect("the engine does not panic")?,
            reason = &mut held => return Err(StoreError::Deposed(reason)),
            () = &mut stop => return Ok(TermEnd::Stopped),
        };
        if let Some(keyring) = &self.engine_settings.borrow().keyring {
            keyring.write_files_or_warn(&engine.state().tokens);
        }
        tracing::info!("leading in epoch {}", engine.state().header.epoch);
        let next = async {
            tokio::select! {
                reason = held => lost = Some(reason),
                () = stop => {}
                never = self.etcd.maintain() => match never {},
            }
            Leadership::Standby(Standby::deposed())
        };
        let ended = run_loop::lead(leadership, engine, next).await;
        lost.map_or(ended, |reason| Err(StoreError::Deposed(reason)))
    }
}

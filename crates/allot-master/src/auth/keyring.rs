//! The committed tokens, where calls and handshakes can see them.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use allot_config::{AccessSettings, Token};
use allot_core::{AppId, Application};
use allot_proto::v1::{self, Role};
use allot_spark::driver_id;
use ring::hmac;
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use super::token_files;
use crate::auth::caller::{Caller, STANDBY};
use crate::state::State;
use crate::state::identity::{Identity, certified_key, hash};
use crate::state::tokens::{ADMIN, Tokens, WORKER};
use crate::submissions::Owner;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Holder {
    Named(String),
    /// The Spark driver that is the application with this number.
    Driver(u64),
    Standby,
}

#[derive(Default)]
struct Entries {
    key: Option<Arc<CertifiedKey>>,
    site_key: Option<Arc<CertifiedKey>>,
    signing_key: Option<hmac::Key>,
    driver_id_key: Option<hmac::Key>,
    own: Option<[Token; 2]>,
    standby: Option<Token>,
    hashes: HashMap<Holder, Vec<u8>>,
    callers: HashMap<Vec<u8>, Caller>,
}

impl Entries {
    /// Ends the calls of the token that the holder had, unless it is the same.
    fn set(&mut self, holder: Holder, entry: Option<(Vec<u8>, Caller)>) {
        if self.hashes.get(&holder) == entry.as_ref().map(|(hash, _)| hash) {
            return;
        }
        if let Some(caller) = self.hashes.remove(&holder).and_then(|hash| self.callers.remove(&hash)) {
            caller.revoke();
        }
        if let Some((hash, caller)) = entry {
            self.hashes.insert(holder, hash.clone());
            self.callers.insert(hash, caller);
        }
    }
}

/// A driver on a worker gets a token of its own, with its user's name, for as long as its application lasts.
pub(crate) fn driver_token(state: &State, app: &Application) -> Option<Token> {
    let identity = state.tokens.identity.as_ref().filter(|_| !app.state.has_ended())?;
    state.submissions.is_spark_driver(app.id.number()).then(|| identity.derived_token(&format!("driver {}", app.id)))
}

/// The id that is told to the submitter of a Spark driver, and to nobody else.
pub(crate) fn secret_driver_id(keyring: Option<&Keyring>, app_id: &str) -> String {
    driver_id::of(app_id, keyring.and_then(|keyring| keyring.driver_secret(app_id)))
}

#[derive(Clone)]
pub(crate) struct Keyring {
    settings: watch::Sender<Arc<AccessSettings>>,
    /// Whether the master has no store to keep its identity in.
    is_storeless: bool,
    entries: Arc<RwLock<Entries>>,
}

impl Keyring {
    /// Fails with what is wrong with the site's certificate.
    pub(crate) fn new(settings: AccessSettings, is_storeless: bool) -> Result<Self, String> {
        let keyring =
            Self { settings: watch::Sender::new(settings.clone().into()), is_storeless, entries: Arc::default() };
        keyring.renew(settings).map(|()| keyring)
    }

    /// Takes all but the folder. Fails likewise.
    pub(crate) fn renew(&self, mut settings: AccessSettings) -> Result<(), String> {
        let site_key = settings
            .site_certificate
            .as_ref()
            .map(|(chain, key)| certified_key(chain, key.reveal(), &allot_client::crypto::ring()));
        self.write().site_key = site_key.transpose()?;
        settings.folder.clone_from(&self.settings().folder);
        self.settings.send_replace(settings.into());
        Ok(())
    }

    pub(crate) fn settings(&self) -> Arc<AccessSettings> {
        self.settings.borrow().clone()
    }

    pub(crate) fn site_key(&self) -> Option<Arc<CertifiedKey>> {
        self.read().site_key.clone()
    }

    /// The holder of the token with this name, the token's hash, and the key that sessions are signed with.
    pub(super) fn named(&self, name: &str) -> Option<(Caller, Vec<u8>, hmac::Key)> {
        let entries = self.read();
        let hash = entries.hashes.get(&Holder::Named(name.into()))?;
        Some((entries.callers.get(hash)?.clone(), hash.clone(), entries.signing_key.clone()?))
    }

    fn read(&self) -> RwLockReadGuard<'_, Entries> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Entries> {
        self.entries.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// None until a store has been read.
    pub(crate) fn certified_key(&self) -> Option<Arc<CertifiedKey>> {
        self.read().key.clone()
    }

    /// The administrators' token and the workers'.
    pub(crate) fn own_tokens(&self) -> Option<[Token; 2]> {
        self.read().own.clone()
    }

    /// The one that this master calls the leader with.
    pub(crate) fn standby_token(&self) -> Option<Token> {
        self.read().standby.clone()
    }

    pub(crate) fn find(&self, token: &Token) -> Option<Caller> {
        self.read().callers.get(&hash(&token.reveal())).cloned()
    }

    /// The end of the id that is told to the submitter of this Spark driver. Any master of the cluster can work it out.
    fn driver_secret(&self, app_id: &str) -> Option<u128> {
        let tag = hmac::sign(self.read().driver_id_key.as_ref()?, app_id.as_bytes());
        Some(u128::from_be_bytes(std::array::from_fn(|at| tag.as_ref()[at])))
    }

    /// Whether this is the whole id that the submitter of a Spark driver was told.
    pub(crate) fn knows_driver_id(&self, id: &str) -> bool {
        let app_id = driver_id::application_id(id);
        // Hashes are compared, so that the time that it takes tells nothing.
        self.driver_secret(&app_id).is_some_and(|secret| hash(&driver_id::of(&app_id, Some(secret))) == hash(id))
    }

    /// For a cluster that has none.
    pub(crate) fn new_identity(&self) -> Identity {
        let folder = self.settings().folder.clone().filter(|_| self.is_storeless);
        folder.as_deref().and_then(token_files::kept_identity).unwrap_or_else(Identity::generate)
    }

    pub(crate) fn write_files(&self, tokens: &Tokens) -> io::Result<()> {
        match &self.settings().folder {
            Some(folder) => token_files::publish(folder, tokens, self.is_storeless),
            None => Ok(()),
        }
    }

    /// For a master that is serving, which a folder that cannot be written must not stop.
    pub(crate) fn write_files_or_warn(&self, tokens: &Tokens) {
        if let Err(error) = self.write_files(tokens) {
            tracing::warn!("cannot write admin.token and worker.token: {error}; see spark.deploy.recoveryDirectory");
        }
    }

    /// Takes over everything that the state has, and drops what it does not.
    pub(crate) fn load(&self, state: &State) {
        let (mut names, mut apps) = (BTreeSet::from_iter(state.tokens.records.keys().cloned()), BTreeSet::new());
        for holder in self.read().hashes.keys() {
            match holder {
                Holder::Named(name) => names.insert(name.clone()),
                Holder::Driver(number) => apps.insert(*number),
                Holder::Standby => false,
            };
        }
        let numbers = state.cluster.applications(0).map(|app| app.id.number());
        apps.extend(numbers.filter(|number| state.submissions.is_spark_driver(*number)));
        self.update(state, &names, apps);
    }

    /// Takes over what a commit has changed.
    pub(crate) fn follow(&self, state: &State, names: &BTreeSet<String>, apps: &BTreeSet<AppId>) {
        let is_driver = |number: &u64| state.submissions.is_spark_driver(*number);
        let drivers: BTreeSet<_> = apps.iter().map(AppId::number).filter(is_driver).collect();
        if names.contains(ADMIN) || names.contains(WORKER) {
            self.write_files_or_warn(&state.tokens);
        }
        if !(names.is_empty() && drivers.is_empty()) {
            self.update(state, names, drivers);
        }
    }

    fn update(&self, state: &State, names: &BTreeSet<String>, drivers: BTreeSet<u64>) {
        let tokens = &state.tokens;
        let mut entries = self.write();
        entries.key = tokens.identity.as_ref().map(|identity| identity.key.clone());
        let key_for = |purpose| {
            let secret = tokens.identity.as_ref()?.derived_token(purpose).reveal();
            Some(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
        };
        (entries.signing_key, entries.driver_id_key) = (key_for("passes"), key_for("ids of drivers"));
        entries.own = tokens.own(ADMIN).zip(tokens.own(WORKER)).map(Into::into);
        entries.standby = tokens.identity.as_ref().map(|identity| identity.derived_token(STANDBY));
        let standby =
            v1::Token { name: STANDBY.into(), role: Role::Worker.into(), user: STANDBY.into(), ..Default::default() };
        let standby = entries.standby.as_ref().map(|token| (hash(&token.reveal()), Caller::new(standby, None)));
        entries.set(Holder::Standby, standby);
        for name in names {
            let record = tokens.records.get(name);
            let entry = record.map(|it| (it.hash.clone(), Caller::new(it.token.clone(), None)));
            entries.set(Holder::Named(name.clone()), entry);
        }
        for number in drivers {
            let entry = state.cluster.application(number).and_then(|app| {
                let Owner { user, account } = state.submission(app).owner.clone();
                let token = v1::Token {
                    name: app.id.to_string(),
                    role: Role::User.into(),
                    user,
                    account,
                    ..Default::default()
                };
                let granted = if app.spec.is_priority_granted { app.spec.priority } else { i32::MIN };
                Some((hash(&driver_token(state, app)?.reveal()), Caller::new(token, Some(granted))))
            });
            entries.set(Holder::Driver(number), entry);
        }
    }
}

//! Who is calling, and what of the applications is theirs.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_core::Application;
use allot_proto::v1::{self, Role};
use tokio_util::sync::CancellationToken;

use crate::rejection::Rejection;
use crate::state::State;
use crate::state::entry::Entry;
use crate::submissions::{Owner, Submission};

/// The clock may be set, or the machine suspended, so a long wait for an expiry is made in parts.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The name of the token that masters call each other with. No other can have a space in its name.
pub(super) const STANDBY: &str = "standby master";

#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub(crate) token: Arc<v1::Token>,
    /// Set for a Spark driver, whose token is named after its application: the highest priority that it may pass on to its
    /// executors as an administrator's.
    pub(crate) driver_priority: Option<i32>,
    revoked: CancellationToken,
}

/// For the log.
impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&*self.token.user, &*self.token.name) {
            ("", _) => f.write_str("a caller without a token"),
            (user, name) if user == name => f.write_str(user),
            (user, name) => write!(f, "{user} (token {name})"),
        }
    }
}

impl Caller {
    pub(crate) fn new(token: v1::Token, driver_priority: Option<i32>) -> Self {
        Self { token: token.into(), driver_priority, revoked: CancellationToken::new() }
    }

    /// Whoever calls a master that takes no tokens.
    pub(crate) fn anyone() -> Self {
        Self::new(v1::Token { role: Role::Admin.into(), ..Default::default() }, None)
    }

    /// The one that the authoriser has admitted.
    pub(crate) fn of<T>(request: &tonic::Request<T>) -> Result<Self, Rejection> {
        request.extensions().get().cloned().ok_or(Rejection::NoToken)
    }

    pub(crate) fn revoke(&self) {
        self.revoked.cancel();
    }

    fn time_left(&self) -> Option<Duration> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Some(Duration::from_millis(self.token.expires_unix_ms?).saturating_sub(now))
    }

    pub(crate) fn check_validity(&self) -> Result<(), Rejection> {
        match self.time_left() {
            _ if self.revoked.is_cancelled() => Err(Rejection::TokenEnded(self.token.name.clone(), "been revoked")),
            Some(Duration::ZERO) => Err(Rejection::TokenEnded(self.token.name.clone(), "expired")),
            _ => Ok(()),
        }
    }

    /// Fails unless its token is still valid and has one of the roles. `call` names what it wants to do, for the log.
    pub(crate) fn require(&self, roles: &'static [Role], call: &str) -> Result<(), Rejection> {
        self.check_validity()?;
        // The caller of a master that takes no tokens has no name, and is also its workers.
        if roles.contains(&self.token.role()) || (self.is_admin() && self.token.name.is_empty()) {
            return Ok(());
        }
        tracing::info!("{self} was refused {}", allot_core::quoted(call));
        Err(Rejection::WrongRole { token: self.token.name.clone(), role: self.token.role(), roles })
    }

    /// Completes when the token is revoked or expires.
    pub(crate) async fn token_end(self) -> Rejection {
        loop {
            if let Err(rejection) = self.check_validity() {
                return rejection;
            }
            match self.time_left() {
                Some(left) => drop(tokio::time::timeout(left.min(LONGEST_SLEEP), self.revoked.cancelled()).await),
                None => self.revoked.cancelled().await,
            }
        }
    }

    pub(crate) fn owner(&self) -> Owner {
        Owner { user: self.token.user.clone(), account: self.token.account.clone() }
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.token.role() == Role::Admin
    }

    /// Whether a priority that it gives counts against other users however high it is.
    pub(crate) fn may_grant(&self, priority: i32) -> bool {
        self.is_admin() || self.driver_priority.is_some_and(|granted| priority <= granted)
    }

    pub(crate) fn controls(&self, user: &str) -> bool {
        self.is_admin() || (self.token.role() == Role::User && self.token.user == user)
    }

    pub(crate) fn sees(&self, user: &str) -> bool {
        self.controls(user) || self.token.role() == Role::Viewer
    }

    /// Fails unless it may change the application, and read its output.
    pub(crate) fn check_own(&self, entry: Entry<'_>) -> Result<(), Rejection> {
        let app = entry.app();
        let is_own = self.controls(&app.spec.user) && self.may_handle(&entry.submission());
        if is_own { Ok(()) } else { Err(Rejection::NotYours(app.id.to_string())) }
    }

    /// Such an application in the engine.
    pub(crate) fn own<'a>(&self, state: &'a State, id: &str) -> Result<&'a Application, Rejection> {
        let app = state.find(id)?;
        self.check_own(Entry::Live(state, app)).map(|()| app)
    }

    /// A driver's token outlasts the one that it was submitted with, so it is good only for the driver's executors.
    pub(crate) fn may_handle(&self, submission: &Submission) -> bool {
        self.driver_priority.is_none()
            || (submission.driver() == Some(&self.token.name) && !submission.is_spark_driver())
    }

    /// Fails unless it may know of the application.
    pub(crate) fn check_visible(&self, app: &Application) -> Result<(), Rejection> {
        if self.sees(&app.spec.user) { Ok(()) } else { Err(Rejection::NotYours(app.id.to_string())) }
    }

    /// The one user whose applications it sees, unless it sees everyone's.
    pub(crate) fn only_user(&self) -> Option<String> {
        (!self.is_admin() && self.token.role() != Role::Viewer).then(|| self.token.user.clone())
    }

    /// Fails unless it is another master of this cluster, or there are no tokens.
    pub(crate) fn require_master(&self, call: &str) -> Result<(), Rejection> {
        if self.token.name == STANDBY { Ok(()) } else { self.require(&[], call) }
    }

    /// Takes out what a viewer may not see: command lines and output can hold secrets.
    pub(crate) fn screen(&self, mut app: v1::Application) -> v1::Application {
        if !self.controls(&app.user) {
            (app.argv, app.directory, app.output, app.snapshot, app.image) = Default::default();
            if let Some(job) = &mut app.job {
                for stage in &mut job.stages {
                    (stage.output, stage.argv, stage.image) = Default::default();
                }
                for failure in &mut job.failures {
                    failure.entry = None;
                    if let Some(last) = &mut failure.last {
                        last.stderr.clear();
                    }
                }
            }
        }
        app
    }
}

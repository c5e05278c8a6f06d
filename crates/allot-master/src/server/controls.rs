//! What the program around a running master can ask of it.

use allot_config::{MasterSettings, WebSettings};
use tokio::sync::watch;

use crate::MasterError;
use crate::engine::EngineSettings;
use crate::engine::run_loop::Handle;

/// A handle on a master that stays good while it runs.
#[derive(Clone)]
pub struct Controls {
    pub(crate) engine: Handle,
    pub(crate) rules: watch::Sender<EngineSettings>,
    pub(crate) web: watch::Sender<Option<WebSettings>>,
}

impl Controls {
    /// Completes once the engine has answered, and at once on a standby. So it does not while the store hangs.
    pub async fn ping(&self) {
        let _ = self.engine.query(|_| Ok(())).await;
    }

    /// Takes over those of the settings that can change without a restart: all of those, or after an error none.
    pub fn reload(&self, settings: MasterSettings) -> Result<(), MasterError> {
        let keyring = self.rules.borrow().keyring.clone();
        if let Some((keyring, access)) = keyring.zip(settings.access) {
            keyring.renew(access).map_err(MasterError::Certificate)?;
        }
        self.rules.send_modify(|rules| (rules.policy, rules.outage_grace) = (settings.policy, settings.outage_grace));
        self.web.send_replace(settings.web);
        Ok(())
    }

    /// Passes each change on to the engine, also to one that was starting when it came.
    pub(crate) async fn forward_settings(mut self) {
        let mut rules = self.rules.subscribe();
        while tokio::select! { it = rules.changed() => it.is_ok(), it = self.engine.0.changed() => it.is_ok() } {
            let latest = rules.borrow().clone();
            self.engine.tell(|engine| engine.set_rules(latest)).await;
        }
    }
}

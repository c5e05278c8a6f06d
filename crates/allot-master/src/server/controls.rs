//! What the program around a running master can ask of it.

use allot_config::{MasterSettings, WebSettings};
use tokio::sync::watch;

use crate::MasterError;
use crate::engine::{EngineSettings, Handle};

/// A handle on a master that stays good while it runs.
#[derive(Clone)]
pub struct Controls {
    pub(crate) engine: Handle,
    pub(crate) engine_settings: watch::Sender<EngineSettings>,
    pub(crate) web: watch::Sender<Option<WebSettings>>,
}

impl Controls {
    /// Completes once the engine has answered, and at once on a standby. So it does not while the store hangs.
    pub async fn ping(&self) {
        let _ = self.engine.query(|_| Ok(())).await;
    }

    /// Takes over those of the settings that can change without a restart: all of those, or after an error none.
    pub fn reload(&self, settings: MasterSettings) -> Result<(), MasterError> {
        let keyring = self.engine_settings.borrow().keyring.clone();
        if let Some((keyring, access)) = keyring.zip(settings.access) {
            keyring.renew(access).map_err(MasterError::Certificate)?;
        }
        self.engine_settings.send_modify(|engine_settings| {
            engine_settings.archives.reconfigure(settings.history);
            engine_settings.policy = settings.policy;
            engine_settings.time_limits = settings.time_limits;
            engine_settings.forget_after = settings.forget_after;
            engine_settings.outage_grace = settings.outage_grace;
            engine_settings.on_worker_lost = settings.on_worker_lost;
            engine_settings.fence_script = settings.fence_script.map(|script| script.value);
            engine_settings.event_script = settings.event_script.map(|script| script.value);
        });
        self.web.send_replace(settings.web);
        Ok(())
    }

    /// Passes each change on to the engine, also to one that was starting when it came.
    pub(crate) async fn forward_settings(mut self) {
        let mut engine_settings = self.engine_settings.subscribe();
        while tokio::select! { it = engine_settings.changed() => it.is_ok(), is_open = self.engine.changed() => is_open }
        {
            let latest = engine_settings.borrow().clone();
            self.engine.reconfigure(latest).await;
        }
    }
}

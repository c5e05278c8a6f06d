//! What is said of work that leaves its GPUs idle.

use super::{Explainer, rough_time};
use crate::Application;

impl Explainer<'_> {
    /// For how long its GPUs have been idle, if it is flagged for that.
    pub fn idle_time(self, app: &Application) -> Option<std::time::Duration> {
        self.view
            .idleness
            .flagged_at(&app.id)
            .filter(|_| app.killed_by.is_none())
            .map(|_| self.view.idleness.idle_time(app))
    }

    pub fn idle_warning(self, app: &Application) -> Option<String> {
        let idle = format!("its GPUs have been idle for {}", rough_time(self.idle_time(app)?));
        Some(match self.view.policy.idleness.timeout {
            Some(timeout) => {
                format!("{idle}, and it is killed after {} (spark.allot.scheduler.idleTimeout)", rough_time(timeout))
            }
            None => idle,
        })
    }
}

//! Applications that must end before another starts.

use super::AppState;
use crate::ids::AppId;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dependency {
    pub app: AppId,
    /// Whether it must finish, and not only end.
    pub needs_success: bool,
    /// Its final state, once it has one.
    pub ended_as: Option<AppState>,
}

impl Dependency {
    pub(crate) fn is_met(&self) -> bool {
        self.ended_as.is_some_and(|state| state == AppState::Finished || !self.needs_success)
    }

    /// Why the application that depends on it can never start, if that is so.
    pub(crate) fn failure(&self) -> Option<String> {
        let how = match self.ended_as.filter(|_| !self.is_met())? {
            AppState::Killed => "was killed",
            _ => "failed",
        };
        Some(format!("it never started, because its dependency {} {how}", self.app))
    }
}

/// What keeps a new application from starting, apart from room.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StartConditions {
    pub is_held: bool,
    /// Those that have not ended must be in the cluster.
    pub dependencies: Vec<Dependency>,
}

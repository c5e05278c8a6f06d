//! One application as queries see it, whether it is in the engine or in the archive.

use std::borrow::Cow;

use allot_core::{AppId, AppState, Application, Explanation};

use super::State;
use super::extras::Extras;
use crate::submissions::Submission;

pub(crate) struct Archived {
    pub(crate) app: Application,
    pub(crate) submission: Submission,
    pub(crate) extras: Extras,
    /// As it stood when it left the engine.
    pub(crate) reason: Explanation,
    pub(crate) cluster_id: String,
    /// Its user's at that time; empty for none.
    pub(crate) team: String,
}

#[derive(Clone, Copy)]
pub(crate) enum Entry<'a> {
    Live(&'a State, &'a Application),
    Archived(&'a Archived),
}

/// Whether the text is the application's whole id, or the number at its end.
pub(crate) fn is_named(id: &AppId, text: &str) -> bool {
    id.as_str() == text || !text.contains('-')
}

/// Whether the text has the form of an id, or of the number at the end of one. Any other text is a name.
pub(crate) fn is_id(text: &str) -> bool {
    let id = allot_spark::driver_id::application_id(text);
    let parts: Vec<_> = id.split('-').collect();
    let is_number = |part: &&str| part.bytes().all(|byte| byte.is_ascii_digit());
    matches!(parts[..], [_] | ["app", _, _]) && parts.iter().skip(usize::from(parts.len() > 1)).all(is_number)
}

/// Whether its environment and its lines may go. They are kept for a rerun of a job that did not finish, and of a
/// command or a gang that failed. Spark's processes and terminal sessions are never run again.
pub(crate) fn is_spent(app: &Application, is_never_rerun: bool) -> bool {
    match app.state {
        AppState::Waiting | AppState::Running => false,
        AppState::Finished => true,
        AppState::Killed => app.job().is_none(),
        AppState::Failed => is_never_rerun || app.driving().is_some(),
    }
}

impl<'a> Entry<'a> {
    pub(crate) fn app(self) -> &'a Application {
        match self {
            Self::Live(_, app) => app,
            Self::Archived(archived) => &archived.app,
        }
    }

    pub(crate) fn submission(self) -> Cow<'a, Submission> {
        match self {
            Self::Live(state, app) => state.submission(app),
            Self::Archived(archived) => Cow::Borrowed(&archived.submission),
        }
    }

    pub(crate) fn extras(self) -> &'a Extras {
        match self {
            Self::Live(state, app) => state.extras_of(app.id.number()),
            Self::Archived(archived) => &archived.extras,
        }
    }

    /// The one that the executor was placed under.
    pub(crate) fn cluster_id_of(self, executor: u32) -> &'a str {
        self.extras().inherited_id(executor).unwrap_or(match self {
            Self::Live(state, _) => &state.header.cluster_id,
            Self::Archived(archived) => &archived.cluster_id,
        })
    }
}

//! The options that pick applications.

use allot_client::{BadInput, Client};
use allot_proto::v1::{self, ApplicationState};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

use crate::output::times::parse_time;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum State {
    Waiting,
    Running,
    Finished,
    Failed,
    Killed,
}

impl From<State> for ApplicationState {
    fn from(state: State) -> Self {
        match state {
            State::Waiting => Self::Waiting,
            State::Running => Self::Running,
            State::Finished => Self::Finished,
            State::Failed => Self::Failed,
            State::Killed => Self::Killed,
        }
    }
}

#[derive(Debug, Default, Args)]
pub(super) struct SelectionArgs {
    /// Ids, the numbers at their ends, or names; a name is your latest application of that name
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    apps: Vec<String>,
    /// Only your own
    #[arg(long, conflicts_with = "user", help_heading = "Selection")]
    mine: bool,
    /// Only this user's
    #[arg(long, value_name = "NAME", help_heading = "Selection", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// Only those in these states
    #[arg(long, value_name = "STATE", value_delimiter = ',', help_heading = "Selection")]
    state: Vec<State>,
    /// All those with exactly this name
    #[arg(long, help_heading = "Selection")]
    name: Option<String>,
    /// Only those submitted from this time on, or in the history those that ended since: 2026-01-31,
    /// "2026-01-31 14:00", or 12h for 12 hours ago
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Selection")]
    since: Option<u64>,
}

impl SelectionArgs {
    pub(super) fn of(id: &str) -> Self {
        Self { apps: vec![id.into()], ..Self::default() }
    }

    /// Whether it narrows by more than whose they are.
    pub(super) fn has_filter(&self) -> bool {
        !self.state.is_empty() || self.name.is_some() || self.since.is_some()
    }

    fn has_options(&self) -> bool {
        self.mine || self.user.is_some() || self.has_filter()
    }

    /// The one application that it names, if that is all that it says.
    pub(super) fn only(&self) -> Option<&str> {
        if let ([only], false) = (self.apps.as_slice(), self.has_options()) { Some(only) } else { None }
    }

    /// A forgotten argument, or a variable that is empty, must not stand for everything.
    pub(super) fn require_any(&self) -> Result<(), BadInput> {
        if self.apps.is_empty() && !self.has_options() {
            return Err(BadInput(
                "no application is selected; give an id or a name, or --mine for all of yours".into(),
            ));
        }
        Ok(())
    }

    pub(super) async fn resolve(&self, client: &Client) -> anyhow::Result<v1::Selection> {
        Ok(v1::Selection {
            apps: self.apps.clone(),
            user: if self.mine { Some(client.caller().await?.user) } else { self.user.clone() },
            states: self.state.iter().map(|state| ApplicationState::from(*state).into()).collect(),
            name: self.name.clone(),
            since_unix_ms: self.since.unwrap_or(0),
        })
    }
}

/// The applications that it names, as far as they match the rest of it.
pub(super) async fn named(client: &Client, selection: &v1::Selection) -> anyhow::Result<Vec<v1::Application>> {
    let mut apps = Vec::new();
    for id in &selection.apps {
        apps.push(client.awaited_application(id).await?);
    }
    apps.retain(|app| matches(selection, app));
    Ok(apps)
}

pub(super) fn matches(selection: &v1::Selection, app: &v1::Application) -> bool {
    (selection.states.is_empty() || selection.states.contains(&app.state))
        && selection.user.as_ref().is_none_or(|user| *user == app.user)
        && selection.name.as_ref().is_none_or(|name| *name == app.name)
        && app.ended_unix_ms.is_none_or(|end| end >= selection.since_unix_ms)
}

pub(super) fn list_request(selection: &v1::Selection) -> v1::ListApplicationsRequest {
    let v1::Selection { user, states, name, since_unix_ms, apps: _ } = selection.clone();
    v1::ListApplicationsRequest { user, states, name, since_unix_ms, ..Default::default() }
}

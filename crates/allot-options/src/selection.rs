//! The options that pick applications.

use allot_client::{BadInput, Client, ClientError, Listing};
use allot_proto::v1::{self, ApplicationState};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

use crate::times::{parse_end, parse_time};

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
pub struct SelectionOptions {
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

impl SelectionOptions {
    pub fn of(id: &str) -> Self {
        Self { apps: vec![id.into()], ..Self::default() }
    }

    /// Whether it narrows by more than whose they are.
    pub fn has_filter(&self) -> bool {
        !self.state.is_empty() || self.name.is_some() || self.since.is_some()
    }

    fn has_options(&self) -> bool {
        self.mine || self.user.is_some() || self.has_filter()
    }

    /// The one application that it names, if that is all that it says.
    pub fn only(&self) -> Option<&str> {
        if let ([only], false) = (self.apps.as_slice(), self.has_options()) { Some(only) } else { None }
    }

    /// A forgotten argument, or a variable that is empty, must not stand for everything.
    pub fn require_any(&self) -> Result<(), BadInput> {
        if self.apps.is_empty() && !self.has_options() {
            return Err(BadInput(
                "no application is selected; give an id or a name, or --mine for all of yours".into(),
            ));
        }
        Ok(())
    }

    pub async fn resolve(&self, client: &Client) -> Result<v1::Selection, ClientError> {
        Ok(v1::Selection {
            apps: self.apps.clone(),
            user: if self.mine { Some(client.caller().await?.user) } else { self.user.clone() },
            states: self.state.iter().map(|state| ApplicationState::from(*state).into()).collect(),
            name: self.name.clone(),
            since_unix_ms: self.since.unwrap_or(0),
        })
    }
}

#[derive(Debug, Args)]
pub struct ListOptions {
    #[command(flatten)]
    selection: SelectionOptions,

    /// Leave out those that were submitted after this day, or from this time on
    #[arg(long, value_name = "TIME", value_parser = parse_end, help_heading = "Selection")]
    until: Option<u64>,
    /// Only the latest N, up to 100000 [default: 30 at a terminal; otherwise all that have not ended, and the latest
    /// 10000 that have]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000), allow_negative_numbers = true)]
    pub limit: Option<u32>,
}

impl ListOptions {
    /// The latest `limit` that match, or all that the master lists without one. The oldest comes first.
    pub async fn list(
        &self,
        client: &Client,
        limit: Option<u32>,
        is_brief: bool,
    ) -> Result<Vec<v1::Application>, ClientError> {
        let selection = self.selection.resolve(client).await?;
        if self.until.is_some_and(|until| until < selection.since_unix_ms) {
            return Err(ClientError::BadRequest("--until is before --since; swap them".into()));
        }
        client.check_visible(&selection).await?;
        let listing = Listing { until_unix_ms: self.until, ended_limit: limit.unwrap_or(0), is_brief };
        let mut apps = client.find(&selection, &listing).await?;
        apps.drain(..limit.map_or(0, |limit| apps.len().saturating_sub(limit as usize)));
        Ok(apps)
    }
}

//! Finding the applications that a selection stands for.

use allot_proto::v1;

use crate::rpc::{Client, ClientError};

/// What a list of applications is to have, beyond its selection.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// Only those that were submitted before this time.
    pub until_unix_ms: Option<u64>,
    /// At most this many that have ended; 0 leaves that to the master.
    pub ended_limit: u32,
    /// Whether what a table shows of each is enough.
    pub is_brief: bool,
}

fn matches(selection: &v1::Selection, app: &v1::Application) -> bool {
    (selection.states.is_empty() || selection.states.contains(&app.state))
        && selection.user.as_ref().is_none_or(|user| *user == app.user)
        && selection.name.as_ref().is_none_or(|name| *name == app.name)
        && app.ended_unix_ms.is_none_or(|end| end >= selection.since_unix_ms)
}

impl Client {
    /// Those that the selection names, in its order, or else all that match it, oldest first.
    pub async fn find(
        &self,
        selection: &v1::Selection,
        listing: &Listing,
    ) -> Result<Vec<v1::Application>, ClientError> {
        let v1::Selection { user, states, name, since_unix_ms, apps: named } = selection.clone();
        let Listing { until_unix_ms, ended_limit, is_brief: brief } = *listing;
        let mut apps = Vec::new();
        if named.is_empty() {
            let request = v1::ListApplicationsRequest {
                user,
                states,
                name,
                since_unix_ms,
                until_unix_ms,
                ended_limit,
                brief,
                ..Default::default()
            };
            apps = self.select(&request).await?;
        }
        for id in &named {
            apps.push(self.awaited_application(id).await?);
        }
        // A master of an earlier release sends them all, and the list may be on its way to `allot kill`.
        apps.retain(|app| matches(selection, app) && until_unix_ms.is_none_or(|until| app.submitted_unix_ms < until));
        Ok(apps)
    }

    /// Fails if the selection is of another user's applications, which the caller would be shown none of.
    pub async fn check_visible(&self, selection: &v1::Selection) -> Result<(), ClientError> {
        let Some(user) = &selection.user else { return Ok(()) };
        let caller = self.caller().await?;
        if caller.role() == v1::Role::User && *user != caller.user {
            return Err(ClientError::BadRequest(format!(
                "this token shows only the applications of {}; use a viewer's, or `allot ps`",
                caller.user
            )));
        }
        Ok(())
    }
}

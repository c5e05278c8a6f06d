//! Device-hours by team, by user and by application.

use std::collections::BTreeMap;

use allot_proto::v1::{ListUsageRequest, Role, UsageRow};

use crate::rpc::{Client, ClientError};

/// Teams are by name, and the others have the largest first.
#[derive(Debug)]
pub struct UsageReport {
    /// Empty unless the report covers every user.
    pub teams: Vec<UsageRow>,
    /// One for each user.
    pub users: Vec<UsageRow>,
    /// One for each application.
    pub applications: Vec<UsageRow>,
}

/// The users' rows added up, by the teams that they are in now.
fn by_team(users: &[UsageRow]) -> Vec<UsageRow> {
    let mut teams = BTreeMap::<_, UsageRow>::new();
    for user in users.iter().filter(|row| !row.team.is_empty()) {
        let sum = teams.entry(&user.team).or_insert_with(|| UsageRow { team: user.team.clone(), ..Default::default() });
        for (name, hours) in &user.device_hours {
            *sum.device_hours.entry(name.clone()).or_default() += hours;
        }
        sum.core_hours += user.core_hours;
        sum.past_use += user.past_use;
        sum.used = sum
            .used
            .into_iter()
            .chain(user.used)
            .map(allot_core::Used::from)
            .reduce(allot_core::Used::plus)
            .map(Into::into);
    }
    teams.into_values().collect()
}

impl Client {
    async fn largest_usage_first(&self, request: ListUsageRequest) -> Result<Vec<UsageRow>, ClientError> {
        let mut rows = self.usage(&request).await?;
        let total = |row: &UsageRow| row.device_hours.values().sum::<f64>();
        rows.sort_by(|a, b| total(b).total_cmp(&total(a)));
        Ok(rows)
    }

    /// The usage in the request's period, of its user or of all that the caller may see.
    pub async fn usage_report(&self, request: &ListUsageRequest) -> Result<UsageReport, ClientError> {
        let caller = self.caller().await?;
        let sees_others = caller.role() != Role::User;
        if !sees_others && request.user.as_ref().is_some_and(|user| *user != caller.user) {
            let problem = format!("this token shows only the usage of {}; use a viewer's", caller.user);
            return Err(ClientError::BadRequest(problem));
        }
        let rows = |by_application| self.largest_usage_first(ListUsageRequest { by_application, ..request.clone() });
        // In this order, so that no user has less than their applications.
        let applications = rows(true).await?;
        let users = rows(false).await?;
        let teams = if sees_others && request.user.is_none() { by_team(&users) } else { Vec::new() };
        Ok(UsageReport { teams, users, applications })
    }
}

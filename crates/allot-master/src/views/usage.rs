//! Usage as clients see them, by user or by application.

use std::collections::BTreeMap;

use std::ops::Range;

use allot_core::{Consumption, Timestamp};
use allot_proto::v1;

use super::paging::page;
use crate::auth::caller::Caller;
use crate::state::State;
use crate::state::entry::Entry;
use crate::state::usage::{DAY_MS, period};

const HOUR_MS: f64 = 3_600_000.;

fn row(user: &str, Consumption { device_ms, core_ms, used }: Consumption) -> v1::UsageRow {
    v1::UsageRow {
        user: user.into(),
        device_hours: device_ms.into_iter().map(|(name, ms)| (name.to_string(), ms as f64 / HOUR_MS)).collect(),
        core_hours: core_ms as f64 / HOUR_MS,
        used: used.map(Into::into),
        ..Default::default()
    }
}

pub(crate) fn days(request: &v1::ListUsageRequest) -> Range<u64> {
    request.since_unix_ms / DAY_MS..request.until_unix_ms.unwrap_or(u64::MAX) / DAY_MS + 1
}

/// None if it held no device in the period.
pub(crate) fn of_application(entry: Entry<'_>, period: &Range<Timestamp>, now: Timestamp) -> Option<v1::UsageRow> {
    let app = entry.app();
    let held = Some(app.consumption(period, now)).filter(|held| !held.device_ms.is_empty())?;
    let (app_id, app_name) = (app.id.to_string(), entry.submission().display_name());
    Some(v1::UsageRow { app_id, app_name, ..row(&app.spec.user, held) })
}

pub(crate) fn by_user(
    state: &State,
    caller: &Caller,
    request: &v1::ListUsageRequest,
    now: Timestamp,
) -> v1::ListUsageResponse {
    let days = days(request);
    let is_wanted = |user: &str| caller.sees(user) && request.user.as_ref().is_none_or(|only| only == user);
    let mut users = BTreeMap::<&str, Consumption>::new();
    for app in state.cluster.applications(0).filter(|app| !app.executors.is_empty() && is_wanted(&app.spec.user)) {
        let held = app.consumption(&period(days.clone()), now);
        if !held.device_ms.is_empty() {
            users.entry(&app.spec.user).or_default().add(&held);
        }
    }
    let summed = state.usage.0.range((days.start, String::new())..).take_while(|((day, _), _)| *day < days.end);
    for ((_, user), held) in summed.filter(|((_, user), _)| is_wanted(user)) {
        users.entry(user).or_default().add(held);
    }
    let users = users.split_off(request.page_token.as_str());
    let (rows, next_page_token) = page(
        request.page_size,
        users.into_iter().map(|(user, held)| {
            (
                user,
                v1::UsageRow {
                    team: state.team_of(user),
                    past_use: state.cluster.share_of(user).past_use,
                    ..row(user, held)
                },
            )
        }),
    );
    v1::ListUsageResponse { rows, next_page_token }
}

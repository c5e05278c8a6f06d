//! The options that say whose usage is wanted, and for which days.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_client::BadInput;
use allot_proto::v1::ListUsageRequest;
use clap::Args;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Args)]
pub struct UsageOptions {
    /// Count from this day in UTC, such as 2026-01-01, or 30d for 30 days ago [default: all that is kept]
    #[arg(long, value_name = "DAY", value_parser = parse_day)]
    since: Option<u64>,
    /// Count to the end of this day [default: now]
    #[arg(long, value_name = "DAY", value_parser = parse_day)]
    until: Option<u64>,
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

/// The start of a day in UTC, in milliseconds since 1970.
fn parse_day(text: &str) -> Result<u64, String> {
    let ago = |days: u32| SystemTime::now().checked_sub(DAY * days).unwrap_or(UNIX_EPOCH);
    let moment = text.strip_suffix('d').and_then(|days| days.parse().ok()).map(ago);
    let moment = moment.or_else(|| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok());
    let moment = moment.ok_or("write a date such as 2026-01-31, or a number of days ago such as 30d")?;
    Ok(moment.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / DAY.as_secs() * DAY.as_secs() * 1000)
}

impl UsageOptions {
    pub fn request(self) -> Result<ListUsageRequest, BadInput> {
        let Self { since, until, user } = self;
        if since.zip(until).is_some_and(|(since, until)| until < since) {
            return Err(BadInput("--until is before --since; swap them".into()));
        }
        Ok(ListUsageRequest { since_unix_ms: since.unwrap_or(0), until_unix_ms: until, user, ..Default::default() })
    }
}

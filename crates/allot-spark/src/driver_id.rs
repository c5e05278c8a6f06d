//! A driver's id as Spark's tools expect it: `driver-TIME-NUMBER` for the application `app-TIME-NUMBER`.
//!
//! The one that its submitter is told goes on with a secret. That is in digits, since Airflow reads nothing else.

use std::borrow::Cow;

/// The id of the driver that is this application.
pub fn of(app_id: &str, secret: Option<u128>) -> String {
    let id = app_id.replacen("app-", "driver-", 1);
    secret.map_or_else(|| id.clone(), |secret| format!("{id}-{secret}"))
}

/// The application that a driver's id names, with or without its secret. Any other text stays as it is.
pub fn application_id(text: &str) -> Cow<'_, str> {
    match text.splitn(4, '-').collect::<Vec<_>>()[..] {
        ["driver", time, number, ..] => format!("app-{time}-{number}").into(),
        _ => text.into(),
    }
}

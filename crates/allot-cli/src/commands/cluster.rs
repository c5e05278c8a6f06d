//! `allot status`, `devices` and `ui`.

use allot_client::Client;
use serde::Serialize;

use crate::output::{Format, console, json, tables};

#[derive(Serialize)]
struct LinkJson<'a> {
    url: &'a str,
}

pub(super) async fn status(client: &Client, format: Format) -> anyhow::Result<()> {
    let status = client.status().await?;
    Ok(format.print(|| json::Status::from(&status), || tables::status(&status))?)
}

pub(super) async fn devices(client: &Client, format: Format) -> anyhow::Result<()> {
    let devices = client.devices().await?;
    Ok(format.print(|| json::list::<_, json::Device>(&devices), || tables::devices(&devices))?)
}

pub(super) async fn web_link(client: &Client, format: Format) -> anyhow::Result<()> {
    let url = client.web_link().await?;
    if url.contains('?') && !format.json {
        console::say("whoever opens this within ten minutes is signed in as you, for a week");
    }
    Ok(format.print(|| LinkJson { url: &url }, || console::plain(&url))?)
}

//! The cluster itself: its workers, devices, usage, teams and tokens.

use allot_client::json;
use allot_core::Amounts;
use allot_options::{TokenOptions, UsageOptions};
use allot_proto::v1;
use pyo3::prelude::*;

use crate::call::{Call, to_json};
use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::flags::{Flags, parse};
use crate::messages::log_warnings;

#[pyfunction]
pub(crate) fn status(connection: &Connection) -> PyResult<Call> {
    connection.call(|client| async move { Ok(to_json(json::Status::from(&client.status().await?))) })
}

#[pyfunction]
pub(crate) fn workers(connection: &Connection) -> PyResult<Call> {
    connection.call(|client| async move { Ok(to_json(json::list::<_, json::Worker>(&client.workers().await?))) })
}

#[pyfunction]
pub(crate) fn devices(connection: &Connection) -> PyResult<Call> {
    connection.call(|client| async move { Ok(to_json(json::list::<_, json::Device>(&client.devices().await?))) })
}

#[pyfunction]
pub(crate) fn usage(connection: &Connection, flags: Flags) -> PyResult<Call> {
    let request = parse::<UsageOptions>(flags)?.request().map_err(Error::from)?;
    connection.call(|client| async move { Ok(to_json(json::UsageReport::from(&client.usage_report(&request).await?))) })
}

#[pyfunction]
pub(crate) fn web_link(connection: &Connection) -> PyResult<Call> {
    connection.call(|client| async move { Ok(client.web_link().await?) })
}

#[pyfunction]
pub(crate) fn drain(connection: &Connection, worker: String, waits: bool) -> PyResult<Call> {
    connection.call(|client| async move {
        let mut worker = client.drain(&worker).await?;
        if waits {
            worker = client.wait_until_empty(worker).await?;
        }
        Ok(to_json(json::Worker::from(&worker)))
    })
}

/// `device` is a resource and an address, which are empty for the whole worker.
#[pyfunction]
pub(crate) fn cordon(
    connection: &Connection,
    worker: String,
    device: (String, String),
    reason: String,
) -> PyResult<Call> {
    let request = v1::CordonRequest { worker, resource: device.0, address: device.1, reason };
    connection.call(|client| async move {
        client.cordon(&request).await?;
        Ok(())
    })
}

#[pyfunction]
pub(crate) fn uncordon(connection: &Connection, worker: String, device: (String, String)) -> PyResult<Call> {
    let request = v1::UncordonRequest { worker, resource: device.0, address: device.1 };
    connection.call(|client| async move {
        client.uncordon(&request).await?;
        Ok(())
    })
}

#[pyfunction]
pub(crate) fn forget(connection: &Connection, worker: String, force: bool) -> PyResult<Call> {
    connection.call(|client| async move { Ok(to_json(json::Worker::from(&client.forget(&worker, force).await?))) })
}

#[pyfunction]
pub(crate) fn teams(connection: &Connection) -> PyResult<Call> {
    connection.call(|client| async move {
        let list = client.teams().await?;
        log_warnings(list.warnings);
        Ok(to_json(json::list::<_, json::Team>(&list.teams)))
    })
}

fn amounts(keyword: &str, text: Option<&str>) -> Result<Option<String>> {
    let read = text.map(str::parse::<Amounts>).transpose();
    Ok(read.map_err(|problem| Error::bad_request(format!("{keyword}: {problem}")))?.map(|it| it.to_string()))
}

#[pyfunction]
pub(crate) fn set_team(
    connection: &Connection,
    name: String,
    quota: Option<&str>,
    limit: Option<&str>,
    weight: Option<u32>,
    add_members: Vec<String>,
    remove_members: Vec<String>,
) -> PyResult<Call> {
    let (quota, limit) = (amounts("quota", quota)?, amounts("limit", limit)?);
    let request = v1::SetTeamRequest { name, quota, limit, weight, add_members, remove_members };
    connection.call(|client| async move {
        let response = client.set_team(request).await?;
        log_warnings(response.warnings);
        Ok(to_json(json::Team::from(&response.team.unwrap_or_default())))
    })
}

#[pyfunction]
pub(crate) fn remove_team(connection: &Connection, name: String) -> PyResult<Call> {
    connection.call(|client| async move {
        Ok(to_json(json::Team::from(&client.remove_team(&name).await?.team.unwrap_or_default())))
    })
}

#[pyfunction]
pub(crate) fn tokens(connection: &Connection) -> PyResult<Call> {
    connection.call(|client| async move { Ok(to_json(json::list::<_, json::Token>(&client.tokens().await?))) })
}

#[pyfunction]
pub(crate) fn create_token(connection: &Connection, flags: Flags) -> PyResult<Call> {
    let request = parse::<TokenOptions>(flags)?.request();
    connection.call(|client| async move { Ok(to_json(json::Token::from(&client.create_token(request).await?))) })
}

#[pyfunction]
pub(crate) fn revoke_token(connection: &Connection, name: String) -> PyResult<Call> {
    connection.call(|client| async move {
        Ok(to_json(json::Token::from(&client.revoke_token(&name).await?.token.unwrap_or_default())))
    })
}

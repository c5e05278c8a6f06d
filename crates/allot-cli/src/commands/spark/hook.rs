//! Stands in for Spark's own `spark-submit` where that would speak to a master, and otherwise lets it go on.

use std::ffi::OsString;
use std::time::Duration;

use allot_client::{Client, ClientError};
use allot_config::{MasterAddress, Masters, Role};
use allot_spark::reply::{KILL, Reply, STATUS};
use allot_spark::{Arguments, PLUGIN_CLASS, Submit, probe, resume_spark_class};

use crate::attach::{NewWork, StatusForm};
use crate::commands::global_options::{GlobalOptions, connect};
use crate::commands::sending::FollowOptions;
use crate::output::console;

const SUBMIT_CLASS: &str = "org.apache.spark.deploy.SparkSubmit";
/// With these first, the launcher starts a shell, which runs `spark-submit` again.
const SHELLS: [&str; 2] = ["pyspark-shell-main", "sparkr-shell-main"];
/// It must stay the first argument.
const EXAMPLE: &str = "run-example";

fn resume(words: Vec<OsString>) -> anyhow::Result<u8> {
    Err(resume_spark_class(words).into())
}

/// `words` are those of `spark-class`: a class and its arguments.
pub(super) async fn run(words: Vec<OsString>, global: &GlobalOptions) -> anyhow::Result<u8> {
    let (front, arguments) = match &words[..] {
        [class, kill, master, id] if class != SUBMIT_CLASS && kill == "kill" => {
            (&words[..0], Arguments::parse(["--master".into(), master.clone(), "--kill".into(), id.clone()])?)
        }
        [class, first, ..] if class == SUBMIT_CLASS && !SHELLS.iter().any(|shell| first == shell) => {
            let (front, rest) = words.split_at(if first == EXAMPLE { 2 } else { 1 });
            (front, Arguments::parse_known(rest))
        }
        _ => return resume(words),
    };
    let is_for_another = arguments.value("--master").is_some_and(|url| !url.starts_with("spark"));
    let runs_here = arguments.value("--deploy-mode") != Some("cluster") && !front.is_empty();
    let submit = match Submit::read(arguments) {
        Ok(submit) => submit,
        // Spark may still be able to read the settings, and the master may not be ours.
        Err(_) if is_for_another => return resume(words),
        Err(error) => {
            console::warn(error);
            let plugin = ["--conf".into(), format!("spark.plugins.defaultList={PLUGIN_CLASS}").into()];
            return resume([front, if runs_here { &plugin } else { &[] }, &words[front.len()..]].concat());
        }
    };
    let (arguments, url) = (submit.arguments(), submit.master_setting());
    let is_cluster_mode = submit.is_cluster_mode().unwrap_or(false);
    if !(is_cluster_mode || arguments.has("--status") || arguments.has("--kill")) {
        let is_allots = match url.filter(|_| submit.depends_on_master()) {
            Some(url) => probe::masters(url, Duration::ZERO, drop).await.ok().map(|masters| masters.is_some()),
            None => None,
        };
        return resume([front, &submit.words_for_hook(is_allots)?].concat());
    }
    let is_for_spark = front.len() > 1 || arguments.has("--help") || arguments.has("--version");
    match probe::masters(url.filter(|_| !is_for_spark).unwrap_or_default(), probe::PATIENCE, console::warn).await? {
        Some(addresses) => call_master(&submit, addresses, global).await,
        None => resume(words),
    }
}

async fn call_master(submit: &Submit, addresses: Vec<MasterAddress>, global: &GlobalOptions) -> anyhow::Result<u8> {
    let masters = Masters { addresses, ..submit.masters(global.sources(&[Role::Client]))? };
    let client = connect(&masters).await?;
    if let Some(id) = submit.arguments().value("--status") {
        let app = client.awaited_application(id).await;
        return print(STATUS, id, app.map(|app| Reply::status(id, &app)));
    }
    if let Some(id) = submit.arguments().value("--kill") {
        return print(KILL, id, kill(&client, id).await);
    }
    let (mut request, stays) = submit.for_cluster()?;
    super::upload(&client, &mut request).await?;
    request.idempotency_key = uuid::Uuid::new_v4().to_string();
    let response = client.submit_for_response(request.clone()).await?;
    // First, since Airflow takes the first thing that looks like a driver's id.
    console::print(Reply::created(&response.spark_driver_id, &response.application.unwrap_or_default()))?;
    console::warn_all(&submit.warnings(&masters.addresses));
    if !stays {
        return Ok(0);
    }
    // With the same key, this attaches to what has just been submitted.
    let follow = FollowOptions { detach: false, tag: false };
    follow.send(&client, NewWork::Submit(request.into()), StatusForm::PassedOn).await
}

async fn kill(client: &Client, id: &str) -> Result<Reply, ClientError> {
    let had_ended = client.application(id).await?.exit.is_some();
    Ok(Reply::killed(id, &client.kill(id).await?, had_ended))
}

fn print(action: &str, id: &str, reply: Result<Reply, ClientError>) -> anyhow::Result<u8> {
    let (reply, status) = match reply {
        Ok(reply) => (reply, 0),
        Err(ClientError::BadRequest(why) | ClientError::Denied(why)) => (Reply::refusal(action, Some(id), why), 1),
        Err(error) => return Err(error.into()),
    };
    console::print(reply)?;
    Ok(status)
}

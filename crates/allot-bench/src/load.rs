//! Submissions over the API.

use std::collections::HashSet;

use allot_client::Client;
use allot_config::Credentials;
use allot_proto::v1::{ApplicationState, Command, CreateTokenRequest, Driven, Request, Role, SubmitRequest};
use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::site::Site;

const SUBMITTED_AT_ONCE: usize = 256;
const WIDTH: usize = 100;
const DRIVEN_AT_ONCE: usize = 32;
/// Half as many again as the worker has room for.
const RUN_AT_ONCE: usize = 48;

pub(crate) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, work)
}

pub(crate) fn client(site: &Site) -> anyhow::Result<Client> {
    Ok(Client::new(&site.for_clients()?, |notice| println!("  warning: {notice}")))
}

pub(crate) fn submission(command: Command, gpus: &str) -> SubmitRequest {
    let request = Request { cores: 1, resources: [("gpu".into(), gpus.into())].into(), ..Request::default() };
    SubmitRequest { command: Some(command), request: Some(request), ..SubmitRequest::default() }
}

/// As from a loop in a shell: the same 30 variables of 1.5 KiB in all, and other arguments for each.
pub(crate) fn one_of_a_sweep(number: usize) -> SubmitRequest {
    let env = (0..30).map(|it| (format!("VARIABLE_{it}"), format!("/opt/software/{it:020}/lib64"))).collect();
    let argv = ["python3", "train.py", "--seed", &number.to_string()].map(String::from).into();
    submission(Command { argv, env, directory: "/srv/projects/sweep".into(), ..Command::default() }, "1")
}

pub(crate) fn client_with(site: &Site, token: &str) -> anyhow::Result<Client> {
    let mut masters = site.for_clients()?;
    masters.credentials = Some(Credentials::new(token.parse()?));
    Ok(Client::new(&masters, |notice| println!("  warning: {notice}")))
}

pub(crate) async fn new_token(admin: &Client, user: String) -> anyhow::Result<String> {
    let request = CreateTokenRequest { name: user, role: Role::User.into(), ..Default::default() };
    Ok(admin.create_token(request).await?.secret)
}

/// Submits commands that want one GPU each, and returns when the last has been acknowledged.
pub(crate) async fn submit_sweep(client: &Client, count: usize) -> anyhow::Result<()> {
    let submit = async |number| client.submit(one_of_a_sweep(number)).await.map(drop);
    Ok(stream::iter(0..count).map(Ok).try_for_each_concurrent(SUBMITTED_AT_ONCE, submit).await?)
}

/// Submits driven applications of [`WIDTH`] executors with one GPU each. Returns their ids when each driver has heard of
/// all its executors.
pub(crate) async fn drive_wide(client: &Client, executors: usize) -> anyhow::Result<Vec<String>> {
    let drive = async |first: usize| {
        let (mut submission, count) = (one_of_a_sweep(first), WIDTH.min(executors - first));
        submission.driven =
            Some(Driven { request: submission.request.take(), count: Some(count as u32), ..Driven::default() });
        let id = client.submit(submission).await?.id;
        let (mut driver, mut heard_of) = (client.drive(&id), HashSet::new());
        while heard_of.len() < count {
            heard_of.extend(driver.next().await?.executors.iter().map(|it| it.index));
        }
        Ok(id)
    };
    stream::iter((0..executors).step_by(WIDTH)).map(drive).buffer_unordered(DRIVEN_AT_ONCE).try_collect().await
}

/// Returns when they have ended.
pub(crate) async fn kill_all(client: &Client, ids: &[String]) -> anyhow::Result<()> {
    let kill = async |id: &String| {
        let (mut app, mut watch) = (client.kill(id).await?, client.watch(id));
        while app.exit.is_none() {
            app = watch.next().await?;
        }
        Ok(())
    };
    stream::iter(ids).map(Ok).try_for_each_concurrent(DRIVEN_AT_ONCE, kill).await
}

/// Runs the program so often, each time as an application of its own.
pub(crate) fn run_commands(site: &Site, count: usize, program: &str) -> anyhow::Result<()> {
    let client = client(site)?;
    let run = async |_| {
        let mut app =
            client.submit(submission(Command { argv: vec![program.into()], ..Command::default() }, "0.25")).await?;
        let mut watch = client.watch(&app.id);
        while app.exit.is_none() {
            app = watch.next().await?;
        }
        ensure!(app.state() == ApplicationState::Finished, "{} did not finish: {:?}", app.id, app.reason);
        Ok(())
    };
    block_on(stream::iter(0..count).map(Ok).try_for_each_concurrent(RUN_AT_ONCE, run))
}

/// Fails unless the master counts so many applications as waiting and as running.
pub(crate) async fn expect(client: &Client, waiting: usize, running: usize) -> anyhow::Result<()> {
    let counts = client.status().await?.applications;
    let is_right = [("waiting", waiting), ("running", running)].iter().all(|(state, n)| counts[*state] == *n as u64);
    ensure!(is_right, "{waiting} should be waiting and {running} running, but the master has {counts:?}");
    Ok(())
}

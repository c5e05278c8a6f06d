//! Submissions over the API.

use allot_client::Client;
use allot_proto::v1::{ApplicationState, Command, Request, SubmitRequest};
use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::site::Site;

const SUBMITTED_AT_ONCE: usize = 256;
/// Half as many again as the worker has room for.
const RUN_AT_ONCE: usize = 48;

pub(crate) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, work)
}

pub(crate) fn client(site: &Site) -> anyhow::Result<Client> {
    Ok(Client::new(&site.for_clients()?, |notice| println!("  warning: {notice}")))
}

fn submission(command: Command, gpus: &str) -> SubmitRequest {
    let request = Request { cores: 1, resources: [("gpu".into(), gpus.into())].into(), ..Request::default() };
    SubmitRequest { command: Some(command), request: Some(request), ..SubmitRequest::default() }
}

/// As from a loop in a shell: the same 30 variables of 1.5 KiB in all, and other arguments for each.
fn one_of_a_sweep(number: usize) -> SubmitRequest {
    let env = (0..30).map(|it| (format!("VARIABLE_{it}"), format!("/opt/software/{it:020}/lib64"))).collect();
    let argv = ["python3", "train.py", "--seed", &number.to_string()].map(String::from).into();
    submission(Command { argv, env, directory: "/srv/projects/sweep".into(), ..Command::default() }, "1")
}

/// Submits commands that want one GPU each, and returns when the last has been acknowledged.
pub(crate) async fn submit_sweep(client: &Client, count: usize) -> anyhow::Result<()> {
    let submit = async |number| client.submit(one_of_a_sweep(number)).await.map(drop);
    Ok(stream::iter(0..count).map(Ok).try_for_each_concurrent(SUBMITTED_AT_ONCE, submit).await?)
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

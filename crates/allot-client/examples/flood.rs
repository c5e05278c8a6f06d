//! `flood HOST:PORT COUNT` runs `echo` that many times, each as an application of its own, a few dozen at once.

use allot_client::Client;
use allot_config::{Role, Settings, Sources};
use allot_proto::v1::{ApplicationState, Command, Request, SubmitRequest};
use futures_util::{StreamExt, TryStreamExt, stream};

const AT_ONCE: usize = 48;

type Outcome = Result<(), Box<dyn std::error::Error>>;

async fn run_one(client: &Client) -> Outcome {
    let command = Command { argv: vec!["/bin/echo".into(), "hello".into()], ..Command::default() };
    let request = Request { cores: 1, resources: [("gpu".into(), "0.25".into())].into(), ..Request::default() };
    let submission = SubmitRequest { command: Some(command), request: Some(request), ..SubmitRequest::default() };
    let mut app = client.submit(submission).await?;
    let mut watch = client.watch(&app.id);
    while app.exit.is_none() {
        app = watch.next().await?;
    }
    match app.state() {
        ApplicationState::Finished => Ok(()),
        _ => Err(format!("{} did not finish: {:?}", app.id, app.reason).into()),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let word = |index| std::env::args().nth(index).unwrap_or_default();
    let sources = Sources::new(&[Role::Client]).environment(None).master_argument(Some(&word(1)));
    let client = Client::connect(&Settings::load(&sources)?.masters()?, |notice| eprintln!("{notice}")).await?;
    stream::iter(0..word(2).parse::<u64>()?).map(Ok).try_for_each_concurrent(AT_ONCE, |_| run_one(&client)).await
}

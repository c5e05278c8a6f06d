//! Carries one TCP connection between a client and a named port of its work.

use allot_core::{Stage, quoted};
use allot_proto::v1::forward_request::Message as Request;
use allot_proto::v1::forward_response::Message as Response;
use allot_proto::v1::relay_request::Message as Answer;
use allot_proto::v1::relay_response::Call;
use allot_proto::v1::{ForwardRequest, ForwardResponse, ForwardStart};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tonic::Streaming;

use super::relay::Relays;
use crate::auth::caller::Caller;
use crate::engine::{Handle, RelayTarget};
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::views::{self, ports};

/// The executor that has the port at the moment, and the port's number. The inner error says why none has.
fn find(
    caller: &Caller,
    entry: Entry<'_>,
    start: &ForwardStart,
) -> Result<Result<(RelayTarget, u32), String>, Rejection> {
    caller.check_own(entry)?;
    let (app, submission) = (entry.app(), entry.submission());
    if !submission.all_port_names().contains(&start.port) {
        let (id, name) = (&app.id, quoted(&start.port));
        return Err(Rejection::Invalid(format!("{id} has no port {name}; `allot show {id}` lists those that it has")));
    }
    let state = match entry {
        Entry::Live(state, app) if !app.state.has_ended() => state,
        _ => return Err(Rejection::Unchangeable(app.id.to_string(), "reached", "it has ended".into())),
    };
    if let Some((job, _)) = app.job() {
        let has_it = |(index, stage): (usize, &Stage)| {
            (start.stage.is_empty() || start.stage == stage.name)
                && start.task.is_none_or(|task| stage.tasks.contains(task) || task < stage.gang_size)
                && submission.port_names(index).contains(&start.port)
        };
        if !job.stages().iter().enumerate().any(has_it) {
            let (id, name) = (&app.id, quoted(&start.port));
            return Err(Rejection::Invalid(format!(
                "{id} has no such task with the port {name}; check --task and --stage"
            )));
        }
    }
    let is_chosen = |listener: &ports::Listener<'_>| {
        start.task.is_none_or(|task| task == listener.task) && (start.stage.is_empty() || start.stage == listener.stage)
    };
    let found = ports::listeners(state, app, &submission).into_iter().filter(is_chosen).find_map(|listener| {
        let port = listener.ports.iter().find(|port| port.name == start.port)?.port;
        Some((RelayTarget { app_id: listener.app.id.to_string(), index: Some(listener.executor) }, port))
    });
    Ok(found.ok_or_else(|| format!("nothing that has the port runs: {}", views::explain(state, app).summary)))
}

/// Dropping the responses closes the connection.
pub(super) async fn open(
    engine: &Handle,
    relays: &Relays,
    caller: Caller,
    start: ForwardStart,
    requests: Streaming<ForwardRequest>,
) -> Result<BoxStream<'static, Result<ForwardResponse, Rejection>>, Rejection> {
    let (who, app_id) = (caller.clone(), engine.resolve(&caller, start.app_id.clone()).await?);
    let (target, port) = match engine.look_up(&app_id, move |entry: Entry<'_>| find(&who, entry, &start)).await? {
        Ok(found) => found,
        Err(why) => {
            return Ok(stream::iter([Ok(ForwardResponse { message: Some(Response::NotListening(why)) })]).boxed());
        }
    };
    let executor = engine.locate(caller, target, None).await?;
    let close = ForwardRequest { message: Some(Request::Close(true)) };
    let calls = requests.chain(stream::iter([Ok(close)])).map_ok(Call::Forward);
    let answers = relays.join(engine, &executor, Call::Connect(port), calls).await?;
    Ok(answers
        .try_filter_map(async |answer| Ok(if let Answer::Forward(it) = answer { Some(it) } else { None }))
        .boxed())
}

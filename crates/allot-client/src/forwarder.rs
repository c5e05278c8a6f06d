//! Listens on this machine, and carries each connection to a port of running work.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use allot_core::quoted;
use allot_proto::v1::{Application, ForwardStart};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::bad_input::BadInput;
use crate::follow::reason;
use crate::part::Part;
use crate::rpc::{Client, ClientError};

const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(200);
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// The number to listen on, which is 0 for any, and the name of the port.
fn ports(app: &Application, given: Option<&str>) -> Result<(u16, String), BadInput> {
    let Some(first) = app.port_names.first() else {
        return Err(BadInput(format!("{} has no port; submit it with --port NAME", app.id)));
    };
    let given = given.unwrap_or(first);
    let (local, name) = given.split_once(':').unwrap_or(("0", given));
    match local.parse() {
        Ok(local) if app.port_names.iter().any(|known| known == name) => Ok((local, name.into())),
        _ => {
            let (id, given, names) = (&app.id, quoted(given), app.port_names.join(", "));
            Err(BadInput(format!(
                "{given} is no port of {id}, which has {names}; write {first}, or 8888:{first} to listen on 8888"
            )))
        }
    }
}

/// A port on the loopback interface. Dropping it closes the port and its connections.
pub struct Forwarder {
    client: Client,
    listener: TcpListener,
    address: SocketAddr,
    start: ForwardStart,
}

impl Client {
    /// Begins to listen. `port` is written `[LOCAL:]NAME`, and is by default the application's first.
    pub async fn forwarder(&self, id: &str, port: Option<&str>, part: Part) -> Result<Forwarder, ClientError> {
        let app = self.application(id).await?;
        let (local, port) = ports(&app, port)?;
        part.check(&app)?;
        if app.exit.is_some() {
            return Err(ClientError::BadRequest(format!("{} has ended: {}", app.id, reason(&app).summary)));
        }
        let cannot_listen = |error| {
            BadInput(format!("cannot listen on 127.0.0.1:{local}: {error}; choose another number, or leave it out"))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let start = ForwardStart { app_id: app.id, port, task: part.task, stage: part.stage.unwrap_or_default() };
        Ok(Forwarder { client: self.clone(), listener, address, start })
    }
}

impl Forwarder {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where its connections go.
    pub fn start(&self) -> &ForwardStart {
        &self.start
    }

    /// Carries connections until the application has ended, and returns that.
    pub async fn serve(self) -> Result<Application, ClientError> {
        let Self { client, listener, start, address: _ } = self;
        let (mut connections, mut ended) = (JoinSet::new(), std::pin::pin!(client.wait(&start.app_id)));
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((socket, _)) => {
                        let (client, start) = (client.clone(), start.clone());
                        let _ = socket.set_nodelay(true);
                        connections.spawn(async move { client.forward(&start, socket).await });
                    }
                    Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
                },
                Some(Ok(result)) = connections.join_next() => match result {
                    Ok(_) => {}
                    Err(error @ (ClientError::Denied(_) | ClientError::BadRequest(_))) => return Err(error),
                    Err(error) => client.say(&format!("warning: a connection was dropped: {error}")),
                },
                app = &mut ended => {
                    // Its last answers may still be on their way.
                    let _ = tokio::time::timeout(LAST_ANSWERS, connections.join_all()).await;
                    return app;
                }
            }
        }
    }
}

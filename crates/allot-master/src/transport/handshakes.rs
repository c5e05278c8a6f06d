//! The costly step of a TLS handshake, which is the answer to the client's hello.
//!
//! A whole cluster dials at once when its master starts. If all handshakes shared the cores, all would run out of time
//! together and begin again. So a few threads answer one hello after another, the newest first: its client is the least
//! likely to give up before the end, and may be a person at a terminal.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio_rustls::{Accept, StartHandshake};

type Hello = (StartHandshake<TcpStream>, oneshot::Sender<Box<Accept<TcpStream>>>);

struct Waiting {
    hellos: VecDeque<Box<Hello>>,
    idle_threads: usize,
}

#[derive(Clone)]
pub(crate) struct Handshakes {
    config: Arc<ServerConfig>,
    waiting: Arc<Mutex<Waiting>>,
}

fn has_hung_up(tcp: &TcpStream) -> bool {
    poll(&mut [PollFd::new(tcp, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}

impl Handshakes {
    /// They get half of the cores.
    pub(super) fn new(config: ServerConfig) -> Self {
        let idle_threads = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2);
        Self { config: config.into(), waiting: Mutex::new(Waiting { hellos: VecDeque::new(), idle_threads }).into() }
    }

    fn waiting(&self) -> std::sync::MutexGuard<'_, Waiting> {
        self.waiting.lock().expect("a panic is the end of the master")
    }

    /// The result brings the rest of the handshake, or closes if the client has gone by its turn.
    pub(super) fn answer(&self, hello: StartHandshake<TcpStream>) -> oneshot::Receiver<Box<Accept<TcpStream>>> {
        let ((reply, rest), mut waiting) = (oneshot::channel(), self.waiting());
        while waiting.hellos.front().is_some_and(|oldest| oldest.1.is_closed()) {
            waiting.hellos.pop_front();
        }
        waiting.hellos.push_back((hello, reply).into());
        if let Some(others) = waiting.idle_threads.checked_sub(1) {
            waiting.idle_threads = others;
            let this = self.clone();
            tokio::task::spawn_blocking(move || this.answer_all());
        }
        rest
    }

    fn answer_all(&self) {
        let newest = || {
            let mut waiting = self.waiting();
            waiting.idle_threads += usize::from(waiting.hellos.is_empty());
            waiting.hellos.pop_back().map(|hello| *hello)
        };
        for (hello, reply) in std::iter::from_fn(newest) {
            if !reply.is_closed() && !has_hung_up(&hello.io) {
                let _ = reply.send(hello.into_stream(self.config.clone()).into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use allot_client::crypto::provider;
    use rustls::server::{ClientHello, ResolvesServerCert};
    use rustls::sign::CertifiedKey;
    use rustls::{ClientConfig, ClientConnection, RootCertStore};
    use tokio_rustls::LazyConfigAcceptor;

    use super::*;

    /// The names of the hellos that were answered.
    #[derive(Debug, Default)]
    struct Answered(Mutex<Vec<String>>);

    impl ResolvesServerCert for Answered {
        fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
            self.0.lock().unwrap().extend(hello.server_name().map(String::from));
            None
        }
    }

    #[tokio::test]
    async fn the_newest_hello_is_answered_first_and_none_that_nobody_waits_for() {
        let answered = Arc::new(Answered::default());
        let server = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions();
        let handshakes = Handshakes::new(server.unwrap().with_no_client_auth().with_cert_resolver(answered.clone()));
        let client = ClientConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions();
        let client = Arc::new(client.unwrap().with_root_certificates(RootCertStore::empty()).with_no_client_auth());
        let (listener, mut kept) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Vec::new());
        handshakes.waiting().idle_threads = 0;
        for name in ["oldest", "gone", "late", "newest"] {
            let mut tcp = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            ClientConnection::new(client.clone(), name.try_into().unwrap()).unwrap().write_tls(&mut tcp).unwrap();
            let hello = LazyConfigAcceptor::new(Default::default(), listener.accept().await.unwrap().0).await.unwrap();
            if name == "gone" {
                tcp.shutdown(std::net::Shutdown::Both).unwrap();
                while hello.io.peek(&mut [0]).await.unwrap() > 0 {}
            }
            kept.push((tcp, Some(handshakes.answer(hello)).filter(|_| name != "late")));
        }
        handshakes.answer_all();
        assert_eq!(*answered.0.lock().unwrap(), ["newest", "oldest"]);
        assert_eq!(handshakes.waiting().idle_threads, 1);
    }
}

//! What a master serves over HTTP: the pages, `/json/`, `/metrics` and the health routes. Nothing here changes the cluster.

mod device_counts;
mod history;
mod metrics;
mod pages;
mod sign_in;
mod spark_json;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use allot_config::WebSettings;
use axum::extract::State as Shared;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Router, middleware};
use tokio::sync::{Semaphore, watch};

use self::device_counts::CountsCache;
use self::history::History;
use crate::api::relay::Relays;
use crate::engine::Handle;
use crate::engine::meters::Meters;
use crate::transport::acceptor::{Acceptor, Peer};
use crate::transport::authoriser::Authoriser;

pub(crate) struct WebServer {
    engine: Handle,
    authoriser: Authoriser,
    relays: Relays,
    meters: Meters,
    settings: watch::Receiver<Option<WebSettings>>,
    grpc_address: SocketAddr,
    device_counts: CountsCache,
    history: History,
    /// A large cluster's `/json/` takes much memory.
    turns_to_report: Semaphore,
    colours: pages::Colours,
}

/// Only a leader that can write its store is ready, so that a load balancer finds it.
async fn ready(Shared(server): Shared<Arc<WebServer>>) -> (StatusCode, String) {
    match server.engine.query(|state| Ok(state.transient.store_trouble.is_some())).await {
        Ok(false) => (StatusCode::OK, "ready\n".into()),
        Ok(true) => (StatusCode::SERVICE_UNAVAILABLE, "the master cannot write its store\n".into()),
        Err(rejection) => (StatusCode::SERVICE_UNAVAILABLE, format!("{rejection}\n")),
    }
}

impl WebServer {
    pub(crate) fn new(
        engine: Handle,
        authoriser: Authoriser,
        relays: Relays,
        meters: Meters,
        settings: watch::Receiver<Option<WebSettings>>,
        grpc_address: SocketAddr,
    ) -> Self {
        let (device_counts, history, colours) = Default::default();
        Self {
            engine,
            authoriser,
            relays,
            meters,
            settings,
            grpc_address,
            device_counts,
            history,
            colours,
            turns_to_report: Semaphore::new(2),
        }
    }

    pub(crate) async fn serve(self, acceptor: Acceptor) -> io::Result<()> {
        let server = Arc::new(self);
        let asset = |kind, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
        let script = |text| asset("text/javascript; charset=utf-8", text);
        let routes = Router::new()
            .route("/", get(pages::cluster))
            .route("/workers/{id}", get(pages::worker))
            .route("/teams", get(pages::teams))
            .route("/apps", get(pages::applications))
            .route("/apps/{id}", get(pages::application))
            .route("/apps/{id}/logs", get(pages::logs))
            .route("/sign-in", get(sign_in::follow_link).post(sign_in::take_token))
            .route("/json", get(spark_json::master))
            .route("/json/", get(spark_json::master))
            .route("/json/{field}", get(spark_json::master))
            .route("/metrics", get(metrics::scrape))
            .route("/healthz", get(async || "alive\n"))
            .route("/readyz", get(ready))
            .route("/static/style.css", asset("text/css; charset=utf-8", include_str!("web/static/style.css")))
            .route("/static/live.js", script(include_str!("web/static/live.js")))
            .route("/static/loader.js", script(include_str!("web/static/loader.js")))
            .route("/static/session.js", script(include_str!("web/static/session.js")))
            .route("/static/icon.svg", asset("image/svg+xml", include_str!("web/static/icon.svg")))
            .fallback(async || pages::notice(StatusCode::NOT_FOUND, "there is no such page"))
            .layer(middleware::from_fn_with_state(server.clone(), sign_in::guard))
            .with_state(server.clone());
        tokio::select! {
            served = axum::serve(acceptor, routes.into_make_service_with_connect_info::<Peer>()) => served,
            never = server.history.sample_forever(&server) => match never {},
        }
    }
}

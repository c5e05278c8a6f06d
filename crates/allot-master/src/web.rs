//! What a master serves over HTTP: the pages with their actions, `/json/`, `/metrics` and the health routes.

mod actions;
mod assets;
mod cache;
mod chart_store;
mod device_counts;
mod guard;
mod metrics;
mod output;
mod pages;
mod refusal;
mod sampling;
mod sign_in;
mod spark_json;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use allot_config::WebSettings;
use axum::extract::State as Shared;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use tokio::sync::{Semaphore, watch};

use self::cache::Cache;
use self::chart_store::ChartStore;
use self::device_counts::CountsByResource;
use crate::api::relay::Relays;
use crate::auth::caller::Caller;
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
    device_counts: Cache<CountsByResource>,
    queue: pages::QueueCache,
    charts: ChartStore,
    kept_series: pages::KeptSeries,
    /// A large cluster's `/json/` takes much memory.
    turns_to_report: Semaphore,
    /// Drawing output takes a core.
    turns_to_draw: Arc<Semaphore>,
    colours: pages::Colours,
}

/// The first arguments of a handler: the server, and who is asking.
type Context = (Shared<Arc<WebServer>>, Extension<Caller>);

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
        Self {
            engine,
            authoriser,
            relays,
            meters,
            settings,
            grpc_address,
            device_counts: Cache::default(),
            queue: pages::QueueCache::default(),
            charts: ChartStore::default(),
            kept_series: pages::KeptSeries::default(),
            colours: pages::Colours::default(),
            turns_to_report: Semaphore::new(2),
            turns_to_draw: Semaphore::new(2).into(),
        }
    }

    fn has_actions(&self) -> bool {
        self.settings.borrow().as_ref().is_some_and(|settings| settings.has_actions)
    }

    /// A route answers only once `rules::for_web` names it.
    pub(crate) async fn serve(self, acceptor: Acceptor) -> io::Result<()> {
        let server = Arc::new(self);
        let routes = Router::new()
            .route("/", get(pages::cluster))
            .route("/workers/{id}", get(pages::worker))
            .route("/workers/{id}/cordon", post(actions::cordon))
            .route("/workers/{id}/uncordon", post(actions::uncordon))
            .route("/workers/{id}/drain", post(actions::drain))
            .route("/queue", get(pages::queue))
            .route("/teams", get(pages::teams))
            .route("/apps", get(pages::applications))
            .route("/apps/{id}", get(pages::application))
            .route("/apps/{id}/tasks", get(pages::tasks))
            .route("/apps/{id}/logs", get(pages::logs))
            .route("/apps/{id}/logs/read", post(output::read_more))
            .route("/apps/{id}/logs/download", get(output::download).post(output::download_link))
            .route("/apps/{id}/kill", post(actions::kill))
            .route("/apps/{id}/hold", post(actions::hold))
            .route("/apps/{id}/release", post(actions::release))
            .route("/apps/{id}/requeue", post(actions::requeue))
            .route("/apps/{id}/update", post(actions::update))
            .route("/sign-in", get(sign_in::follow_link).post(sign_in::take_token))
            .route("/json", get(spark_json::master))
            .route("/json/", get(spark_json::master))
            .route("/json/{field}", get(spark_json::master))
            .route("/metrics", get(metrics::scrape))
            .route("/healthz", get(async || "alive\n"))
            .route("/readyz", get(ready))
            .route("/static/{version}/{name}", get(assets::serve))
            .layer(middleware::from_fn_with_state(server.clone(), guard::guard))
            .with_state(server.clone());
        tokio::select! {
            served = axum::serve(acceptor, routes.into_make_service_with_connect_info::<Peer>()) => served,
            never = sampling::run(&server) => match never {},
        }
    }
}

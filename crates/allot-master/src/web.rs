//! What a master serves over HTTP: the pages, `/json/`, `/metrics` and the health routes. Nothing here changes the cluster.

mod door;
mod history;
mod metrics;
mod pages;
mod spark_json;
mod survey;
mod walk;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use allot_config::WebSettings;
use axum::extract::State as Shared;
use axum::http::{StatusCode, header};
use axum::routing::{get, post};
use axum::{Router, middleware};
use tokio::sync::{Semaphore, watch};

pub(crate) use self::door::way_in;
use self::history::History;
use self::survey::Surveys;
use crate::access::gate::Gate;
use crate::access::transport::{Arrivals, Peer};
use crate::controls::Controls;
use crate::inbox::Handle;
use crate::meters::Meters;
use crate::relay::Relays;

pub(crate) struct Site {
    engine: Handle,
    gate: Gate,
    relays: Relays,
    meters: Meters,
    settings: watch::Receiver<Option<WebSettings>>,
    grpc_address: SocketAddr,
    surveys: Surveys,
    history: History,
    /// A large cluster's `/json/` takes much memory.
    turns_to_report: Semaphore,
    colours: pages::Colours,
}

/// Only a leader that can write its store is ready, so that a load balancer finds it.
async fn ready(Shared(site): Shared<Arc<Site>>) -> (StatusCode, String) {
    match site.engine.query(|state| Ok(state.store_trouble.is_some())).await {
        Ok(false) => (StatusCode::OK, "ready\n".into()),
        Ok(true) => (StatusCode::SERVICE_UNAVAILABLE, "the master cannot write its store\n".into()),
        Err(rejection) => (StatusCode::SERVICE_UNAVAILABLE, format!("{rejection}\n")),
    }
}

impl Site {
    pub(crate) fn new(controls: &Controls, (gate, relays, meters): (Gate, Relays, Meters), grpc: SocketAddr) -> Self {
        let (engine, settings) = (controls.engine.clone(), controls.web.subscribe());
        let (surveys, history, colours) = Default::default();
        Self {
            engine,
            gate,
            relays,
            meters,
            settings,
            grpc_address: grpc,
            surveys,
            history,
            colours,
            turns_to_report: Semaphore::new(2),
        }
    }

    pub(crate) async fn serve(self, arrivals: Arrivals) -> io::Result<()> {
        let site = Arc::new(self);
        let asset = |kind, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
        let routes = Router::new()
            .route("/", get(pages::cluster))
            .route("/workers/{id}", get(pages::worker))
            .route("/apps", get(pages::applications))
            .route("/apps/{id}", get(pages::application))
            .route("/apps/{id}/logs", get(pages::logs))
            .route("/sign-in", get(door::follow_link).post(door::take_token))
            .route("/sign-out", post(door::sign_out))
            .route("/json", get(spark_json::master))
            .route("/json/", get(spark_json::master))
            .route("/metrics", get(metrics::scrape))
            .route("/healthz", get(async || "alive\n"))
            .route("/readyz", get(ready))
            .route("/static/style.css", asset("text/css; charset=utf-8", include_str!("web/static/style.css")))
            .route("/static/live.js", asset("text/javascript; charset=utf-8", include_str!("web/static/live.js")))
            .route("/static/icon.svg", asset("image/svg+xml", include_str!("web/static/icon.svg")))
            .fallback(async || pages::notice(StatusCode::NOT_FOUND, "there is no such page"))
            .layer(middleware::from_fn_with_state(site.clone(), door::guard))
            .with_state(site.clone());
        tokio::select! {
            served = axum::serve(arrivals, routes.into_make_service_with_connect_info::<Peer>()) => served,
            never = site.history.keep_up(&site) => match never {},
        }
    }
}

//! The style sheets, scripts and icon, which are part of the program.
//!
//! Their addresses have a checksum of them all, so a browser can keep them until the master is upgraded.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::output;

macro_rules! embed {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("static/", $name)))),*] };
}

const FILES: [(&str, &str); 11] = embed!(
    "icon.svg",
    "style.css",
    "logs.css",
    "main.js",
    "session.js",
    "loader.js",
    "live.js",
    "patch.js",
    "times.js",
    "actions.js",
    "logs.js"
);

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut checksum = crc32fast::Hasher::new();
    for text in FILES.map(|(_, text)| text).into_iter().chain([&*output::colour_styles()]) {
        checksum.update(text.as_bytes());
    }
    format!("{:08x}", checksum.finalize())
});

pub(super) fn path(name: &str) -> String {
    format!("/static/{}/{name}", *VERSION)
}

pub(super) fn scripts() -> impl Iterator<Item = String> {
    FILES.into_iter().filter(|(name, _)| name.ends_with(".js")).map(|(name, _)| path(name))
}

pub(super) async fn serve(Path((version, name)): Path<(String, String)>) -> Response {
    let text = match FILES.into_iter().find(|(known, _)| *known == name) {
        Some(("logs.css", text)) => text.to_owned() + &output::colour_styles(),
        Some((_, text)) => text.into(),
        None => return StatusCode::NOT_FOUND.into_response(),
    };
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    let keeping = if version == *VERSION { "max-age=31536000, immutable" } else { "no-store" };
    ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, keeping)], text).into_response()
}

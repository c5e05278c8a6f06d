//! A rejection as an answer over HTTP.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tonic::{Code, Status};

use super::pages;
use crate::rejection::Rejection;

pub(super) fn status_of(rejection: Rejection) -> (StatusCode, String) {
    let is_conflict = matches!(rejection, Rejection::Unchangeable(..));
    let status = Status::from(rejection);
    let code = match status.code() {
        _ if is_conflict => StatusCode::CONFLICT,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound | Code::FailedPrecondition | Code::DataLoss => StatusCode::NOT_FOUND,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (code, status.message().into())
}

/// A refusal for a program, and not for a person.
pub(super) fn in_plain_text(rejection: Rejection) -> Response {
    let (code, text) = status_of(rejection);
    (code, text + "\n").into_response()
}

/// `wanted` is the page to go on to after a sign-in.
pub(super) fn refuse(rejection: Rejection, wanted: &str) -> Response {
    let is_first_visit = matches!(rejection, Rejection::NoToken);
    match status_of(rejection) {
        (StatusCode::UNAUTHORIZED, problem) => pages::sign_in(Some(&*problem).filter(|_| !is_first_visit), wanted),
        (code, problem) => pages::notice(code, &problem),
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        refuse(self, "/")
    }
}

/// The error of a handler that a script calls.
pub(super) struct InPlainText(Rejection);

impl From<Rejection> for InPlainText {
    fn from(rejection: Rejection) -> Self {
        Self(rejection)
    }
}

impl IntoResponse for InPlainText {
    fn into_response(self) -> Response {
        in_plain_text(self.0)
    }
}

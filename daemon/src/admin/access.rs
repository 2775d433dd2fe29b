//! Who is calling, and what they may do.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::request::{ApiError, ApiResult, blocking};
use headgate_compiler::config::Access;
use headgate_connectors::net::has_token;
use headgate_runtime::{Daemon, Requester};

/// The history's name for whoever uses `daemon.token`.
const MAIN_TOKEN: &str = "token";

/// The listener or the token check puts this in each request.
#[derive(Clone)]
pub(super) enum Caller {
    User(u32),
    Token(String),
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ReasonQuery {
    /// Why the change is made, for the history.
    reason: Option<String>,
}

/// The caller of a route that changes something, with the `reason` in the query.
pub(super) struct By(pub Requester);

/// A caller who could run code or read the stores anyway: root or the daemon's user, on the socket.
pub(super) struct Owner;

impl<S: Sync> FromRequestParts<S> for By {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<By> {
        let Query(ReasonQuery { reason }) = Query::try_from_uri(&parts.uri)?;
        let who = match parts.extensions.get().cloned() {
            Some(Caller::User(id)) => blocking(move || Ok(Requester::name_of_user(id))).await?,
            Some(Caller::Token(name)) => name,
            None => "unknown".into(),
        };
        Ok(By(Requester { who, reason }))
    }
}

impl<S: Sync> FromRequestParts<S> for Owner {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Owner> {
        let why = "this request can run code or expose state, so the daemon takes it only on its socket, not over TCP, and \
             only from root or its own user";
        match parts.extensions.get() {
            Some(&Caller::User(id)) if id == 0 || id == rustix::process::geteuid().as_raw() => Ok(Owner),
            _ => Err(ApiError(StatusCode::FORBIDDEN, why.into())),
        }
    }
}

/// Looks for the token among the WebSocket subprotocols, since a browser cannot set any other header on a WebSocket.
fn has_token_as_protocol(headers: &HeaderMap, token: &str) -> bool {
    let offered = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).into_iter().flat_map(|value| value.to_str());
    let mut given =
        offered.flat_map(|list| list.split(',')).filter_map(|protocol| protocol.trim().strip_prefix("bearer."));
    given.next().is_some_and(|given| given.as_bytes().ct_eq(hex::encode(token).as_bytes()).into())
}

/// The named tokens are looked up for each request, so that a reload can take one away.
pub(super) async fn check_token(
    State((daemon, main)): State<(Arc<Daemon>, Arc<str>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let found = {
        let (settings, headers) = (daemon.settings.read(), request.headers());
        let named = settings.tokens.iter().map(|(name, named)| (name.as_str(), named.token.as_str(), named.access));
        let mut all = [(MAIN_TOKEN, &*main, Access::Write)].into_iter().chain(named);
        let found = all.find(|(_, token, _)| has_token(headers, token) || has_token_as_protocol(headers, token));
        found.map(|(name, _, access)| (name.to_owned(), access))
    };
    match found {
        Some((name, Access::Read)) if ![Method::GET, Method::HEAD].contains(request.method()) => {
            ApiError(StatusCode::FORBIDDEN, format!("the token `{name}` may only read")).into_response()
        }
        Some((name, _)) => {
            request.extensions_mut().insert(Caller::Token(name));
            next.run(request).await
        }
        None => {
            let why = "this needs `Authorization: Bearer` with the daemon's token; `headgate token` prints it";
            ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError(StatusCode::UNAUTHORIZED, why.into())).into_response()
        }
    }
}

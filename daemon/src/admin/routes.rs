//! The routes, and who may call which.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Map, Value};
use subtle::ConstantTimeEq;

use super::openapi::{Route, document};
use super::request::{ApiError, DaemonState};
use super::{control, live, page, results, wire};
use headgate_connectors::net::has_token;
use headgate_runtime::Daemon;

/// Slightly more than a node may hold in variables, so that a client sees the error that names that limit instead.
const MAX_BODY_BYTES: usize = 17 << 20;

fn api() -> Vec<Route> {
    let pipeline = "pipelines/{pipeline}";
    let node = "pipelines/{pipeline}/nodes/{node}";
    let variables = |owner: &str, whose: &str| {
        let path = format!("{owner}/variables");
        [
            Route::new(Method::GET, &path, &format!("List the variables of {whose}"), control::read_variables)
                .gives::<Vec<wire::Variable>>(),
            Route::new(Method::PATCH, &path, &format!("Send a control message to {whose}"), control::write_variables)
                .query::<control::VariablesQuery>()
                .takes::<Map<String, Value>>(),
            Route::new(Method::DELETE, &path, &format!("Unset variables of {whose}"), control::write_variables)
                .query::<control::VariablesQuery>()
                .takes::<Vec<String>>(),
        ]
    };
    let routes = [
        Route::new(Method::GET, "pipelines", "List the pipelines", control::list_pipelines).gives::<wire::Pipelines>(),
        Route::new(Method::GET, pipeline, "Show a pipeline", control::show_pipeline).gives::<wire::Pipeline>(),
        Route::new(Method::GET, &format!("{pipeline}/live"), "Follow the ports' counts over a WebSocket", live::follow)
            .upgrades::<wire::Updates>(),
        Route::new(Method::GET, &format!("{node}/results"), "Read a page of a port's kept events", results::read)
            .query::<results::PageQuery>()
            .gives::<wire::Results>(),
        Route::new(Method::GET, &format!("{node}/export"), "Download a port's kept events", results::export)
            .query::<results::ExportQuery>()
            .streams(&["application/x-ndjson", "text/csv", "text/html"]),
        Route::new(Method::GET, &format!("{node}/tap"), "Sample a port's events as they pass", live::tap)
            .query::<live::TapQuery>()
            .streams_lines_of::<wire::Sample>(),
        Route::new(
            Method::POST,
            &format!("{node}/try"),
            "Run events through a copy of an operator",
            results::try_events,
        )
        .takes::<wire::TryRequest>()
        .gives::<wire::Tried>(),
        Route::new(Method::POST, "reload", "Apply the files as they are now", control::reload)
            .may_take::<wire::ReloadRequest>()
            .gives::<wire::Reloaded>(),
        Route::new(Method::GET, "plugins", "List the plugins that run", control::list_plugins)
            .gives::<Vec<wire::Plugin>>(),
        Route::new(
            Method::POST,
            "plugins/{plugin}/rollback",
            "Swap a plugin's last version back in",
            control::roll_back,
        )
        .gives::<wire::Reloaded>(),
        Route::new(Method::GET, "openapi.json", "Describe this API", async || Json(document(&api())))
            .gives::<Map<String, Value>>(),
    ];
    routes.into_iter().chain(variables(pipeline, "a pipeline")).chain(variables(node, "a node")).collect()
}

/// Whoever can open the socket may do anything, and may learn the token.
pub(super) fn for_socket(daemon: Arc<Daemon>, access: wire::Token) -> Router {
    guarded().route("/v1/token", get(async move || Json(access))).merge(open()).with_state(daemon)
}

/// Looks for the token among the WebSocket subprotocols, since a browser cannot set any other header on a WebSocket.
fn has_token_as_protocol(headers: &HeaderMap, token: &str) -> bool {
    let offered = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).into_iter().flat_map(|value| value.to_str());
    let mut given =
        offered.flat_map(|list| list.split(',')).filter_map(|protocol| protocol.trim().strip_prefix("bearer."));
    given.next().is_some_and(|given| given.as_bytes().ct_eq(hex::encode(token).as_bytes()).into())
}

pub(super) fn for_network(daemon: Arc<Daemon>, token: String) -> Router {
    let check = async |State(token): State<Arc<str>>, request: Request, next: Next| {
        if has_token(request.headers(), &token) || has_token_as_protocol(request.headers(), &token) {
            return next.run(request).await;
        }
        let why = "this needs `Authorization: Bearer` with the daemon's token; `headgate token` prints it";
        ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError(StatusCode::UNAUTHORIZED, why.into())).into_response()
    };
    guarded().layer(middleware::from_fn_with_state(Arc::<str>::from(token), check)).merge(open()).with_state(daemon)
}

fn open() -> Router<Arc<Daemon>> {
    let health = async |State(daemon): DaemonState| {
        let graphs: Vec<_> = daemon.pipelines().iter().map(|pipeline| pipeline.graph()).collect();
        if graphs.iter().flat_map(|graph| &graph.nodes).any(|node| node.stats().stall().is_some()) {
            (StatusCode::SERVICE_UNAVAILABLE, "a node is stuck on one batch; `headgate status` names it\n")
        } else {
            (StatusCode::OK, "ok\n")
        }
    };
    let ready = async |State(daemon): DaemonState| {
        if daemon.is_ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n")
        }
    };
    let metrics = async |State(daemon): DaemonState| {
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], daemon.metrics_page())
    };
    page::files().route("/health", get(health)).route("/ready", get(ready)).route("/metrics", get(metrics))
}

fn guarded() -> Router<Arc<Daemon>> {
    api()
        .into_iter()
        .fold(Router::new(), |router, route| router.route(&route.path, route.handler))
        .fallback(async || ApiError(StatusCode::NOT_FOUND, "there is no such route".into()))
        .method_not_allowed_fallback(async || {
            ApiError(StatusCode::METHOD_NOT_ALLOWED, "the route does not take this method".into())
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

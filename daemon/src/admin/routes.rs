//! The routes, and who may call which.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{Method, StatusCode, header};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde_json::{Map, Value};

use super::access::{ReasonQuery, check_token};
use super::openapi::{Route, document};
use super::request::{ApiError, DaemonState};
use super::{changes, control, live, page, results, wire};
use headgate_runtime::{CandidateFiles, Daemon, Diff, HistoryEntry, ReplayReport, ShadowReport};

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
            .query::<ReasonQuery>()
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
        .query::<ReasonQuery>()
        .gives::<wire::Reloaded>(),
        Route::new(Method::GET, "openapi.json", "Describe this API", async || Json(document(&api())))
            .gives::<Map<String, Value>>(),
    ];
    let variables = variables(pipeline, "a pipeline").into_iter().chain(variables(node, "a node"));
    routes.into_iter().chain(variables).chain(for_safe_changes(pipeline, node)).collect()
}

fn for_safe_changes(pipeline: &str, node: &str) -> [Route; 8] {
    let local = |summary: &str| format!("{summary}. Only on the socket, for root and the daemon's user");
    let shadow = format!("{pipeline}/shadow");
    [
        Route::new(Method::GET, "history", "List changes, newest first", changes::history)
            .query::<changes::HistoryQuery>()
            .gives::<Vec<HistoryEntry>>(),
        Route::new(Method::POST, &format!("{pipeline}/diff"), &local("Show what a file would change"), changes::diff)
            .takes::<CandidateFiles>()
            .gives::<Diff>(),
        Route::new(Method::POST, &shadow, &local("Run a candidate beside a pipeline"), changes::shadow)
            .takes::<wire::ShadowRequest>()
            .gives::<ShadowReport>(),
        Route::new(Method::GET, &shadow, "Show the last shadow run, or null", changes::last_shadow)
            .gives::<Option<ShadowReport>>(),
        Route::new(Method::POST, "rollback", &local("Run an earlier configuration"), changes::roll_back)
            .query::<ReasonQuery>()
            .may_take::<wire::RollbackRequest>()
            .gives::<wire::Reloaded>(),
        Route::new(Method::POST, &format!("{node}/replay"), "Send kept `err` events through again", changes::replay)
            .query::<ReasonQuery>()
            .gives::<ReplayReport>(),
        Route::new(Method::POST, &format!("{node}/rewind"), &local("Move a source"), changes::rewind)
            .query::<ReasonQuery>()
            .takes::<wire::RewindRequest>()
            .gives::<wire::Reloaded>(),
        Route::new(Method::POST, "backup", &local("Download a copy of the stores"), changes::back_up)
            .query::<ReasonQuery>()
            .streams(&["application/x-tar"]),
    ]
}

/// Whoever can open the socket may learn the token, and do all that does not need the daemon's owner.
pub(super) fn for_socket(daemon: Arc<Daemon>, access: wire::Token) -> Router {
    guarded().route("/v1/token", get(async move || Json(access))).merge(open()).with_state(daemon)
}

pub(super) fn for_network(daemon: Arc<Daemon>, token: String) -> Router {
    let check = middleware::from_fn_with_state((daemon.clone(), Arc::<str>::from(token)), check_token);
    guarded().layer(check).merge(open()).with_state(daemon)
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

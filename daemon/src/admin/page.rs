//! The web page's files, embedded from the `page` folder. They hold no data, so they need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; frame-src 'self'; \
    img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// A visualization may run its own scripts, but in a separate origin that cannot load anything.
const FRAME_POLICY: &str = "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; \
    style-src 'unsafe-inline'; img-src data: blob:; font-src data:; form-action 'none'; frame-ancestors 'self'";

macro_rules! embedded {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("page/", $name)))),*] };
}

pub(super) fn files<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = embedded!(
        "index.html" "frame.html" "icon.svg" "style.css" "api.js" "app.js" "changes.js" "details.js" "dom.js"
        "graph.js" "layout.js" "rates.js" "results.js" "table.js" "variables.js" "verdict.js"
    );
    files.into_iter().fold(Router::new(), |router, (name, text)| {
        let media_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, if name == "frame.html" { FRAME_POLICY } else { POLICY }),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let path = if name == "index.html" { "/".into() } else { format!("/page/{name}") };
        router.route(&path, get(async move || (headers, text)))
    })
}

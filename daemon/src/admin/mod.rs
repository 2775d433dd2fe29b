//! The HTTP API, on a Unix socket and optionally on TCP.

mod access;
mod changes;
mod control;
pub(crate) mod export;
mod live;
mod openapi;
mod page;
mod request;
mod results;
mod routes;
mod socket;
pub(crate) mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use access::Caller;
use axum::Router;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
pub(crate) use socket::socket_to_call;

use headgate_connectors::net::{
    Address, Bound, Resumption, ServerTls, Stream, accept_each, block_on, peer_user, serve_http,
};
use headgate_model::node::Stats;
use headgate_runtime::Daemon;

/// The running API. Dropping it removes the Unix socket's file.
pub(crate) struct Admin {
    socket: Option<PathBuf>,
}

impl Admin {
    /// Binds the listeners, and serves them until the process ends.
    pub fn start(daemon: &Arc<Daemon>) -> Result<Admin, String> {
        let settings = daemon.settings.read().clone();
        let token = settings.token.map_or_else(new_token, Ok)?;
        let mut served = Vec::new();
        let mut address = None;
        let tls = settings.tls.map(|(options, folder)| options.server_in(&folder)).transpose();
        let tls = tls.map_err(|_| "`daemon.tls` needs `cert` and `key`")?.map(Arc::new);
        if let Some(listen) = settings.listen {
            tls.as_ref().map(|tls| tls.acceptor()).transpose().map_err(|why| format!("`daemon.tls`: {why}"))?;
            let bound = Bound::new(&Address::Tcp(listen.clone()))
                .map_err(|error| format!("cannot listen on {listen}: {error}"))?;
            if let Bound::Tcp(socket) = &bound {
                let local = socket.local_addr().map_or(listen, |address| address.to_string());
                tracing::info!(
                    "metrics, API and web page on {}://{local}",
                    if tls.is_some() { "https" } else { "http" }
                );
                address = Some(local);
            }
            served.push((bound, routes::for_network(daemon.clone(), token.clone()), tls.clone()));
        }
        let socket = socket::bind(settings.socket)?;
        let admin = Admin { socket: socket.as_ref().map(|(path, _)| path.clone()) };
        if let Some((_, bound)) = socket {
            let access = wire::Token { token, listen: address, tls: tls.is_some() };
            served.push((bound, routes::for_socket(daemon.clone(), access), None));
        }
        for (bound, router, tls) in served {
            headgate_runtime::spawn("admin", move || {
                if let Err(why) = block_on(serve(&bound, router, tls)) {
                    tracing::error!("{why}");
                }
            });
        }
        Ok(admin)
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        if let Some(path) = &self.socket {
            let _ = std::fs::remove_file(path);
        }
    }
}

fn new_token() -> Result<String, String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)
        .map(|()| hex::encode(bytes))
        .map_err(|error| format!("cannot generate a token: {error}"))
}

async fn serve(bound: &Bound, router: Router, tls: Option<Arc<ServerTls>>) -> Result<(), String> {
    let connection = |stream: Stream, _| {
        let (service, tls, user) = (TowerToHyperService::new(router.clone()), tls.clone(), peer_user(&stream));
        async move {
            let secured = match tls {
                Some(tls) => tls.accept(stream, Resumption::Offered).await,
                None => Ok(stream),
            };
            // The client is told by the handshake what has failed.
            let Ok(stream) = secured else { return };
            let answer = move |mut request: hyper::Request<_>| {
                if let Some(user) = user {
                    request.extensions_mut().insert(Caller::User(user));
                }
                let response = service.call(request);
                async { response.await.unwrap_or_else(|never| match never {}) }
            };
            serve_http(stream, std::future::pending(), answer).await;
        }
    };
    // The API is no node, so its `Stats` serve only to log at a limited rate why connections wait.
    let stats = Stats::default();
    stats.subject.lock().operator = "API".into();
    accept_each(&bound.listener()?, &stats, std::future::pending(), connection).await;
    Ok(())
}

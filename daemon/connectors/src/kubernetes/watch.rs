//! Lists the pods, and then watches them for changes, for as long as the source runs.

use std::time::{Duration, Instant};

use reqwest::{Client, Response};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::api::{Api, Failure};
use super::pods::{Pod, Pods};
use headgate_model::node::{Backoff, Stats, stats::node_log};

const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// The server ends a watch after this long. A connection that has died in silence is noticed a little later.
const WATCH_SECONDS: u64 = 120;
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// A server that ends each watch at once is asked no more often than this.
const MIN_WATCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PAGE: usize = 128 << 20;
const MAX_CHANGE: usize = 16 << 20;

#[derive(Deserialize)]
struct PodList {
    metadata: ListMetadata,
    items: Option<Vec<Pod>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMetadata {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct Change<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Never returns.
pub(super) async fn run(api: &Api, pods: &Pods, stats: &Stats) {
    if api.node.is_none() {
        node_log!(
            warn,
            stats,
            "all pods of the cluster are watched; set `api.node` or NODE_NAME to watch only this node's"
        );
    }
    let mut watcher = Watcher { api, pods, stats, version: None };
    let mut backoff = Backoff::up_to(MAX_BACKOFF);
    loop {
        let began = Instant::now();
        match watcher.list_and_watch().await {
            Ok(()) => backoff = Backoff::up_to(MAX_BACKOFF),
            Err(Failure::Expired) => watcher.version = None,
            Err(Failure::Other(why)) => {
                pods.set_connected(false);
                stats
                    .set_side_error(Some(format!("new pods get no labels or annotations, since the API fails: {why}")));
                tokio::time::sleep(backoff.step()).await;
            }
        }
        tokio::time::sleep_until((began + MIN_WATCH_INTERVAL).into()).await;
    }
}

struct Watcher<'a> {
    api: &'a Api,
    pods: &'a Pods,
    stats: &'a Stats,
    /// The version up to which the pods are known. A watch that goes on from it also tells of pods that came and went
    /// in between.
    version: Option<String>,
}

fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T, Failure> {
    serde_json::from_slice(text).map_err(|error| Failure::Other(format!("its answer does not describe pods: {error}")))
}

impl Watcher<'_> {
    async fn list_and_watch(&mut self) -> Result<(), Failure> {
        let client = self.api.client().map_err(Failure::Other)?;
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list(&client).await?,
        };
        self.version = Some(version.clone());
        let seconds = WATCH_SECONDS.to_string();
        let query = [
            ("watch", "true"),
            ("resourceVersion", &version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
        ];
        let mut response = self.api.get(&client, &query, Duration::from_secs(WATCH_SECONDS + 15)).await?;
        self.pods.set_connected(true);
        self.stats.set_side_error(self.pods.overflow());
        let mut unread = Vec::new();
        while self.read_more(&mut response, &mut unread, MAX_CHANGE).await? {
            let whole = memchr::memrchr(b'\n', &unread).map_or(0, |at| at + 1);
            for line in unread[..whole].split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
                self.apply(parse(line)?)?;
            }
            unread.drain(..whole);
        }
        Ok(())
    }

    /// Returns the version of the list.
    async fn list(&self, client: &Client) -> Result<String, Failure> {
        let mut uids = Vec::new();
        let mut next_page = String::new();
        loop {
            // Version 0 lets the server answer from its cache, where it can find one node's pods without a scan. It
            // then ignores the limit, so a whole cluster's pods are asked for in pages instead.
            let start = match self.api.node {
                Some(_) if next_page.is_empty() => ("resourceVersion", "0"),
                _ => ("continue", &*next_page),
            };
            let mut response = self.api.get(client, &[("limit", "500"), start], LIST_TIMEOUT).await?;
            let mut body = Vec::new();
            while self.read_more(&mut response, &mut body, MAX_PAGE).await? {}
            let PodList { metadata, items } = parse(&body)?;
            uids.extend(items.into_iter().flatten().filter_map(|pod| self.pods.set(pod, self.stats)));
            if metadata.r#continue.is_empty() {
                self.pods.finish_list(uids);
                return Ok(metadata.resource_version);
            }
            next_page = metadata.r#continue;
        }
    }

    /// Returns false at the end of the body.
    async fn read_more(&self, response: &mut Response, body: &mut Vec<u8>, limit: usize) -> Result<bool, Failure> {
        let Some(part) = response.chunk().await.map_err(|error| self.api.failure(error))? else { return Ok(false) };
        body.extend_from_slice(&part);
        if body.len() > limit {
            return Err(Failure::Other(format!("its answer is larger than {} MiB", limit >> 20)));
        }
        Ok(true)
    }

    fn apply(&mut self, Change { r#type, object }: Change) -> Result<(), Failure> {
        let object = object.get().as_bytes();
        if r#type == "ERROR" {
            // Whatever is wrong with this version, a new list mends it.
            self.version = None;
            let code = parse::<serde_json::Value>(object)?["code"].as_u64().and_then(|code| u16::try_from(code).ok());
            return Err(self.api.refusal(code.unwrap_or(500), object));
        }
        let pod: Pod = parse(object)?;
        self.version = Some(pod.version().into());
        if r#type != "BOOKMARK"
            && let Some(uid) = self.pods.set(pod, self.stats)
            && r#type == "DELETED"
        {
            self.pods.mark_deleted(&uid);
        }
        Ok(())
    }
}

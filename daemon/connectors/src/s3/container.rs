//! A container's role, as ECS and EKS Pod Identity offer it. object_store has this too, but passes over an endpoint
//! whose token is not in a file, and would then use the machine's role.

use std::net::IpAddr;
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use object_store::aws::AwsCredential;
use reqwest::Url;
use reqwest::header::AUTHORIZATION;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::profile::variable;
use super::transport::local_http_builder;
use crate::with_causes;

const ECS_AGENT: &str = "http://169.254.170.2";
/// The hosts that AWS tools ask without TLS, apart from loopback addresses.
const AGENTS: [&str; 4] = ["localhost", "169.254.170.2", "169.254.170.23", "[fd00:ec2::23]"];
const RENEWED_BEFORE_EXPIRY: TimeDelta = TimeDelta::minutes(5);

pub(super) struct ContainerRole {
    url: Url,
    http: reqwest::Client,
    cached: Mutex<Option<(Arc<AwsCredential>, DateTime<Utc>)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    access_key_id: String,
    secret_access_key: String,
    token: Option<String>,
    expiration: String,
}

impl ContainerRole {
    pub fn from_environment() -> Result<Option<ContainerRole>, String> {
        let relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").map(|path| format!("{ECS_AGENT}{path}"));
        let Some(url) = relative.or_else(|| variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")) else { return Ok(None) };
        let is_loopback = |host: &str| host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let is_local = |host: &str| AGENTS.contains(&host) || is_loopback(host);
        let url = Url::parse(&url).ok().filter(|url| url.scheme() == "https" || url.host_str().is_some_and(is_local));
        let url =
            url.ok_or("the address of the container's credentials must be a local one, or start with https://")?;
        let http = local_http_builder().build().map_err(|error| with_causes(&error))?;
        Ok(Some(ContainerRole { url, http, cached: Mutex::default() }))
    }

    pub async fn credential(&self) -> Result<Arc<AwsCredential>, String> {
        let mut cached = self.cached.lock().await;
        if let Some((credential, expiry)) = &*cached
            && *expiry - Utc::now() > RENEWED_BEFORE_EXPIRY
        {
            return Ok(credential.clone());
        }
        match (self.fetch().await, &*cached) {
            (Ok(fresh), _) => Ok(cached.insert(fresh).0.clone()),
            (Err(_), Some((credential, expiry))) if *expiry > Utc::now() => Ok(credential.clone()),
            (Err(why), _) => Err(why),
        }
    }

    async fn fetch(&self) -> Result<(Arc<AwsCredential>, DateTime<Utc>), String> {
        let token = match variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
            Some(path) => Some(std::fs::read_to_string(&path).map_err(|error| format!("cannot read {path}: {error}"))?),
            None => variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"),
        };
        let mut request = self.http.get(self.url.clone());
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, token.trim());
        }
        let explain = |error: reqwest::Error| with_causes(&error.without_url());
        let response = request.send().await.map_err(explain)?;
        if !response.status().is_success() {
            return Err(response.status().to_string());
        }
        // A parser's message could quote a secret.
        let answer: Answer = response.json().await.map_err(|_| "the answer holds no credentials")?;
        let expiry = DateTime::parse_from_rfc3339(&answer.expiration).map_err(|_| "the answer has no valid expiry")?;
        let Answer { access_key_id: key_id, secret_access_key: secret_key, token, .. } = answer;
        Ok((Arc::new(AwsCredential { key_id, secret_key, token }), expiry.to_utc()))
    }
}

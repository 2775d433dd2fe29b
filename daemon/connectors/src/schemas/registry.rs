//! A client for the HTTP interface of Confluent's schema registry, which other registries have too.

use std::collections::BTreeSet;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use super::schema::{Language, SchemaText};
use crate::http::auth::AuthOptions;
use crate::net::{ClientTls, TlsOptions, block_on, http_url};
use crate::with_causes;
use headgate_data::event::json;
use headgate_model::node::{Context, Invalid, Url};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_SIZE: usize = 16 << 20;
const MAX_REFERENCES: usize = 200;

/// The schema registry. Records then start with their schema's id, as Confluent's serializers write them.
#[derive(Deserialize, JsonSchema)]
pub(super) struct RegistryOptions {
    /// The URL of the schema registry, such as `http://registry:8081`.
    url: Url,
    auth: Option<AuthOptions>,
    tls: Option<TlsOptions>,
    /// For a sink: the registry subject whose latest schema is used to write record values. Default: `TOPIC-value`.
    pub subject: Option<String>,
    /// For a sink: the registry subject whose latest schema is used to write record keys. Default: `TOPIC-key`.
    pub key_subject: Option<String>,
}

pub(super) struct Registry {
    url: reqwest::Url,
    headers: HeaderMap,
    tls: ClientTls,
}

pub(super) enum Failure {
    /// The registry has answered, and has no schema that fits.
    Unknown(String),
    Unavailable(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    id: Option<u32>,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

impl RegistryOptions {
    pub fn build(self, context: &Context) -> Result<Registry, Invalid> {
        let url = http_url(&self.url.0, "registry.url", self.tls.as_ref().map(|_| "registry.tls"))?;
        let within = |invalid: Invalid| Invalid::new("registry", format!("`{}`: {}", invalid.option, invalid.why));
        let login = self.auth.map(AuthOptions::header).transpose().map_err(within)?;
        let tls = self.tls.map(|tls| tls.client(context)).transpose().map_err(within)?.unwrap_or_default();
        Ok(Registry { url, headers: login.map(|login| (AUTHORIZATION, login)).into_iter().collect(), tls })
    }
}

impl Registry {
    /// Loads the certificates. It uses no network.
    pub fn client(&self) -> Result<Client, String> {
        let builder = Client::builder().redirect(Policy::none()).default_headers(self.headers.clone()).timeout(TIMEOUT);
        self.tls.configure(builder)?.http1_only().build().map_err(|error| with_causes(&error))
    }

    pub fn by_id(&self, id: u32, language: Language) -> Result<SchemaText, Failure> {
        let what = format!("the schema {id}");
        self.fetch(&["schemas", "ids", &id.to_string()], language, &what).map(|(_, text)| text)
    }

    /// The id and the text of a subject's latest schema.
    pub fn latest(&self, subject: &str, language: Language) -> Result<(u32, SchemaText), Failure> {
        let what = format!("the subject `{subject}`");
        let (id, text) = self.fetch(&["subjects", subject, "versions", "latest"], language, &what)?;
        Ok((id.ok_or_else(|| Failure::Unavailable(self.explain(&format!("it gives no id for {what}"))))?, text))
    }

    fn explain(&self, why: &str) -> String {
        format!("the registry at {}: {why}", self.url.origin().ascii_serialization())
    }

    fn fetch(&self, path: &[&str], language: Language, what: &str) -> Result<(Option<u32>, SchemaText), Failure> {
        let work = async {
            let client = self.client().map_err(Failure::Unavailable)?;
            let entry = self.get(&client, path, what).await?;
            let wanted = if language == Language::Avro { "AVRO" } else { "PROTOBUF" };
            if let Some(other) = entry.schema_type.as_deref().filter(|kind| *kind != wanted) {
                return Err(Failure::Unknown(
                    self.explain(&format!("{what} is {}, not {wanted}", json::excerpt(other))),
                ));
            }
            let mut text = SchemaText { text: entry.schema, references: Vec::new() };
            self.add_references(&client, entry.references.unwrap_or_default(), &mut BTreeSet::new(), &mut text).await?;
            Ok((entry.id, text))
        };
        block_on(async { Ok(work.await) }).map_err(Failure::Unavailable)?
    }

    async fn add_references(
        &self,
        client: &Client,
        references: Vec<Reference>,
        seen: &mut BTreeSet<String>,
        text: &mut SchemaText,
    ) -> Result<(), Failure> {
        for Reference { name, subject, version } in references {
            if seen.len() == MAX_REFERENCES {
                return Err(Failure::Unknown(format!("the schema has more than {MAX_REFERENCES} references")));
            } else if seen.insert(name.clone()) {
                let what = format!("version {version} of `{subject}`, which the schema refers to");
                let entry = self.get(client, &["subjects", &subject, "versions", &version.to_string()], &what).await?;
                Box::pin(self.add_references(client, entry.references.unwrap_or_default(), seen, text)).await?;
                text.references.push((name, entry.schema));
            }
        }
        Ok(())
    }

    async fn get(&self, client: &Client, path: &[&str], what: &str) -> Result<Entry, Failure> {
        let unavailable = |why: &str| Failure::Unavailable(self.explain(why));
        let unreachable = |error: reqwest::Error| unavailable(&with_causes(&error.without_url()));
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| unavailable("its URL has no path"))?.pop_if_empty().extend(path);
        let (mut response, mut body) = (client.get(url).send().await.map_err(unreachable)?, Vec::new());
        while let Some(part) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&part);
            if body.len() > MAX_ANSWER_SIZE {
                return Err(unavailable("its answer is larger than 16 MiB"));
            }
        }
        // A wrong URL gives 404 too, but without the registry's own code, and must not send every record to `err`.
        let code = || serde_json::from_slice::<serde_json::Value>(&body).ok()?["error_code"].as_u64();
        match response.status() {
            StatusCode::OK => {
                serde_json::from_slice(&body).map_err(|error| unavailable(&format!("its answer is no schema: {error}")))
            }
            StatusCode::NOT_FOUND if code().is_some_and(|code| code / 100 == 404) => {
                Err(Failure::Unknown(self.explain(&format!("it does not have {what}"))))
            }
            status => Err(unavailable(&format!(
                "it answered {status}: {}",
                json::excerpt(String::from_utf8_lossy(&body).trim())
            ))),
        }
    }
}

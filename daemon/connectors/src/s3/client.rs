//! A client for one bucket.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3;
use reqwest::Url;

use super::credentials::Credentials;
use super::crypto::OpenSsl;
use super::errors::{is_refusal, reason};
use super::profile::{Profile, domain, variable};
use super::transport::{http_builder, store_builder};
use crate::net::ClientTls;

/// The checked options for one bucket.
pub struct Bucket {
    pub(super) name: String,
    pub(super) endpoint: Option<Url>,
    pub(super) region: Option<String>,
    pub(super) credentials: Credentials,
    pub(super) force_path_style: Option<bool>,
    pub(super) timeout: Duration,
    pub(super) tls: ClientTls,
}

#[derive(Clone)]
pub struct Client {
    pub store: AmazonS3,
    /// The server's scheme, host and port.
    origin: String,
}

pub(super) fn parse_endpoint(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("must be a URL that starts with http:// or https://")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err("cannot hold a user, a password, a query or a fragment".into());
    }
    // A request's address is read by a stricter parser, and object_store panics if that one fails.
    url.as_str().parse::<hyper::Uri>().map_err(|error| error.to_string())?;
    Ok(url)
}

pub(super) fn check_region(region: &str) -> Result<(), String> {
    if region.is_empty() || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err("a region is a name such as eu-west-1".into());
    }
    Ok(())
}

impl Bucket {
    /// Loads the certificates, for `headgate check`.
    pub fn check_files(&self) -> Result<(), String> {
        self.tls.configure(http_builder(self.timeout)).map(drop)
    }

    /// Reads the environment and the certificates, and sends no request.
    pub fn connect(&self) -> Result<Client, String> {
        self.connect_to(&self.name)
    }

    /// The `endpoint` option.
    pub fn endpoint(&self) -> Option<&str> {
        self.endpoint.as_ref().map(Url::as_str)
    }

    /// Like [`Bucket::connect`], for any bucket that the same options reach.
    pub fn connect_to(&self, bucket: &str) -> Result<Client, String> {
        let region = self.region()?;
        let (url, is_path_style) = self.url(bucket, &region)?;
        let http = self.tls.configure(http_builder(self.timeout))?;
        let builder = store_builder(http)?
            .with_crypto_provider(Arc::new(OpenSsl))
            .with_bucket_name(bucket)
            .with_endpoint(url.as_str().trim_end_matches('/'))
            .with_virtual_hosted_style_request(!is_path_style)
            .with_region(&region);
        let store = self.credentials.configure(builder, &region)?.build().map_err(|error| reason(&error))?;
        Ok(Client { store, origin: url.origin().ascii_serialization() })
    }

    fn region(&self) -> Result<String, String> {
        let named = self.region.clone().or_else(|| variable("AWS_REGION")).or_else(|| variable("AWS_DEFAULT_REGION"));
        let of_profile = || Profile::load().ok()?.get("region").map(String::from);
        let region = named.or_else(of_profile).unwrap_or_else(|| "us-east-1".into());
        check_region(&region).map_err(|why| format!("cannot use the region `{region}`: {why}"))?;
        Ok(region)
    }

    /// The server's address, and whether the bucket's name is still to be added as a path.
    fn url(&self, bucket: &str, region: &str) -> Result<(Url, bool), String> {
        let mut endpoint = self.endpoint.clone();
        for name in ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"] {
            if let (None, Some(text)) = (&endpoint, variable(name)) {
                endpoint = Some(parse_endpoint(&text).map_err(|why| format!("{name} {why}"))?);
            }
        }
        let fits_host = !bucket.contains(|letter: char| matches!(letter, '.' | '_' | 'A'..='Z'));
        let is_path_style = self.force_path_style.unwrap_or(endpoint.is_some() || !fits_host);
        let mut url = match endpoint {
            Some(url) => url,
            None => parse_endpoint(&format!("https://s3.{region}.{}", domain(region)))?,
        };
        if !is_path_style {
            let host = url.domain().ok_or("an endpoint that is an IP address needs `force_path_style: true`")?;
            let host = format!("{bucket}.{host}");
            url.set_host(Some(&host)).map_err(|error| format!("cannot use the host {host}: {error}"))?;
        }
        Ok((url, is_path_style))
    }
}

impl Client {
    /// A short reason for `status`, which names the server and holds no secret.
    pub fn explain(&self, error: &object_store::Error) -> String {
        format!("{}: {}", self.origin, reason(error))
    }

    /// Whether the server has refused this one request, so that trying it again at once would not help.
    pub fn is_refusal(&self, error: &object_store::Error) -> bool {
        is_refusal(error)
    }
}

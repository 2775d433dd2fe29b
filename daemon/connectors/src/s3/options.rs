//! The `s3` option.

use std::time::Duration;

use object_store::aws::AwsCredential;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{Bucket, check_region, parse_endpoint};
use super::credentials::{Credentials, check_credential};
use super::location::Location;
use crate::net::TlsOptions;
use headgate_model::node::{Context, Invalid, Span, Url};

/// How to reach S3. Without keys, credentials come from [the usual AWS sources](s3.md#credentials).
#[derive(Default, Deserialize, JsonSchema)]
pub struct S3Options {
    /// The URL of an S3-compatible service other than Amazon's. Default: the environment variable `AWS_ENDPOINT_URL_S3`
    /// or `AWS_ENDPOINT_URL`, if one is set.
    endpoint: Option<Url>,
    /// The bucket's region. Default: `AWS_REGION`, `AWS_DEFAULT_REGION`, the profile's region, or else us-east-1.
    region: Option<String>,
    /// The id of an access key.
    access_key_id: Option<String>,
    /// The secret that belongs to `access_key_id`.
    secret_access_key: Option<String>,
    /// The token that goes with a temporary key.
    session_token: Option<String>,
    /// Sends requests without credentials, for a public bucket. Default: false.
    anonymous: Option<bool>,
    /// Puts the bucket's name in the URL's path instead of its host name. Default: true if an endpoint is set, or if
    /// the bucket's name has a dot, an underscore or a capital letter.
    force_path_style: Option<bool>,
    /// The longest that one request may take. Default: 1m.
    timeout: Option<Span>,
    tls: Option<TlsOptions>,
}

impl S3Options {
    pub fn bucket(self, location: &Location, context: &Context) -> Result<Bucket, Invalid> {
        let endpoint = self.endpoint.map(|url| parse_endpoint(&url.0)).transpose();
        let endpoint = endpoint.map_err(|why| Invalid::new("s3.endpoint", why))?;
        if self.tls.is_some() && endpoint.as_ref().is_some_and(|url| url.scheme() == "http") {
            return Err(Invalid::new("s3.tls", "needs an https:// endpoint"));
        }
        if let Some(region) = &self.region {
            check_region(region).map_err(|why| Invalid::new("s3.region", why))?;
        }
        let is_anonymous = self.anonymous.unwrap_or(false);
        let credentials = match (self.access_key_id, self.secret_access_key, self.session_token) {
            (None, None, None) if is_anonymous => Credentials::Anonymous,
            (None, None, None) => Credentials::Discovered,
            _ if is_anonymous => {
                return Err(Invalid::new(
                    "s3.anonymous",
                    "cannot go with an access key; remove one of \
                the two",
                ));
            }
            (Some(key_id), Some(secret_key), token) => {
                let credential = AwsCredential { key_id, secret_key, token: token.filter(|token| !token.is_empty()) };
                check_credential(&credential).map_err(|why| Invalid::new("s3", why))?;
                Credentials::Given(credential.into())
            }
            _ => return Err(Invalid::new("s3", "a key needs both `access_key_id` and `secret_access_key`")),
        };
        let tls = self.tls.map(|tls| tls.client(context)).transpose();
        let tls = tls.map_err(|invalid| Invalid::new("s3.tls", invalid.why))?;
        Ok(Bucket {
            name: location.bucket.clone(),
            endpoint,
            region: self.region,
            credentials,
            force_path_style: self.force_path_style,
            timeout: Span::or(self.timeout, Duration::from_secs(60)),
            tls: tls.unwrap_or_default(),
        })
    }
}

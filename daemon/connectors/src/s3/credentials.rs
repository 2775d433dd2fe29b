//! Finds credentials, in the order in which the AWS tools look for them.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};

use super::container::ContainerRole;
use super::errors::{NoCredentials, reason};
use super::profile::{Profile, domain, variable};
use super::transport::{http_builder, local_http_builder, store_builder};

pub(super) enum Credentials {
    Given(Arc<AwsCredential>),
    Anonymous,
    Discovered,
}

impl Credentials {
    pub fn configure(&self, builder: AmazonS3Builder, region: &str) -> Result<AmazonS3Builder, String> {
        let provider = match self {
            Credentials::Anonymous => return Ok(builder.with_skip_signature(true)),
            Credentials::Given(credential) => Provider::Key(credential.clone()),
            Credentials::Discovered => Provider::discover(region).map_err(|why| format!("no S3 credentials: {why}"))?,
        };
        Ok(builder.with_credentials(Arc::new(provider)))
    }
}

/// The id and the token go into headers, and object_store panics if a header cannot hold them.
pub(super) fn check_credential(credential: &AwsCredential) -> Result<(), String> {
    if credential.key_id.is_empty() || credential.secret_key.is_empty() {
        return Err("the key's id or secret is empty".into());
    }
    let is_printable = |text: &String| text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if !is_printable(&credential.key_id) || !credential.token.iter().all(is_printable) {
        return Err("the key's id or session token holds a character that HTTP forbids".into());
    }
    Ok(())
}

enum Provider {
    Key(Arc<AwsCredential>),
    WebIdentity(AwsCredentialProvider),
    /// The files are read for each request, since other tools renew the keys in them.
    Profile,
    Container(ContainerRole),
    Instance(AwsCredentialProvider),
}

/// The provider that object_store chooses for these settings. It caches credentials and renews them.
fn provider_of(builder: AmazonS3Builder) -> Result<AwsCredentialProvider, String> {
    let store = builder.with_bucket_name("unused").build().map_err(|error| reason(&error))?;
    Ok(store.credentials().clone())
}

impl Provider {
    fn discover(region: &str) -> Result<Provider, String> {
        match (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")) {
            (Some(key_id), Some(secret_key)) => {
                let token = variable("AWS_SESSION_TOKEN");
                return Ok(Provider::Key(Arc::new(AwsCredential { key_id, secret_key, token })));
            }
            (None, None) => {}
            _ => return Err("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY go together".into()),
        }
        if let Some(token_file) = variable("AWS_WEB_IDENTITY_TOKEN_FILE") {
            return Provider::web_identity(token_file, region);
        }
        if Profile::load()?.credential()?.is_some() {
            return Ok(Provider::Profile);
        }
        if let Some(role) = ContainerRole::from_environment()? {
            return Ok(Provider::Container(role));
        }
        if variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err("set `s3.access_key_id` and `s3.secret_access_key`, or one of the usual AWS sources".into());
        }
        let mut builder = store_builder(local_http_builder())?;
        if let Some(endpoint) = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
            builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
        }
        provider_of(builder).map(Provider::Instance)
    }

    fn web_identity(token_file: String, region: &str) -> Result<Provider, String> {
        let role = variable("AWS_ROLE_ARN").ok_or("AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN")?;
        let session = variable("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| "headgate".into());
        let endpoint = variable("AWS_ENDPOINT_URL_STS").or_else(|| variable("AWS_ENDPOINT_URL"));
        let endpoint = endpoint.unwrap_or_else(|| format!("https://sts.{region}.{}", domain(region)));
        let builder = store_builder(http_builder(Duration::from_secs(15)))?
            .with_config(AmazonS3ConfigKey::WebIdentityTokenFile, token_file)
            .with_config(AmazonS3ConfigKey::RoleArn, role)
            .with_config(AmazonS3ConfigKey::RoleSessionName, session)
            .with_config(AmazonS3ConfigKey::StsEndpoint, endpoint);
        provider_of(builder).map(Provider::WebIdentity)
    }

    async fn credential(&self) -> Result<Arc<AwsCredential>, String> {
        let credential = match self {
            Provider::Key(credential) => credential.clone(),
            Provider::Profile => Arc::new(Profile::load()?.credential()?.ok_or("it no longer holds a key")?),
            Provider::Container(role) => role.credential().await?,
            Provider::WebIdentity(provider) | Provider::Instance(provider) => {
                provider.get_credential().await.map_err(|error| reason(&error))?
            }
        };
        check_credential(&credential)?;
        Ok(credential)
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Provider::Key(_) => "the environment",
            Provider::WebIdentity(_) => "the web identity",
            Provider::Profile => "the profile",
            Provider::Container(_) => "the container's role",
            Provider::Instance(_) => "the instance's role, and no other source is set up",
        })
    }
}

impl CredentialProvider for Provider {
    type Credential = AwsCredential;

    // This is the signature that `async_trait` gives an `async fn`.
    fn get_credential<'provider, 'future>(
        &'provider self,
    ) -> Pin<Box<dyn Future<Output = object_store::Result<Arc<AwsCredential>>> + Send + 'future>>
    where
        'provider: 'future,
        Self: 'future,
    {
        Box::pin(async move {
            let failure = |why| NoCredentials(format!("no S3 credentials from {self:?}: {why}"));
            let credential = self.credential().await;
            credential.map_err(|why| object_store::Error::Generic { store: "S3", source: Box::new(failure(why)) })
        })
    }
}

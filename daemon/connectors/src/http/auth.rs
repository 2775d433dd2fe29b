//! The `auth` option of the clients that speak HTTP.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;

use headgate_model::node::Invalid;

/// Either `user` and `password`, or `token`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct AuthOptions {
    /// The user name, for basic authentication.
    user: Option<String>,
    /// The user's password. Default: an empty one.
    password: Option<String>,
    /// A bearer token, in place of `user` and `password`.
    token: Option<String>,
}

impl AuthOptions {
    /// The value of `Authorization`.
    pub fn header(self) -> Result<HeaderValue, Invalid> {
        let text = match self {
            AuthOptions { user: Some(user), .. } if user.contains(':') => {
                return Err(Invalid::new("auth.user", "basic authentication does not allow a `:` in the name"));
            }
            AuthOptions { user: Some(user), password, token: None } => {
                format!("Basic {}", STANDARD.encode(format!("{user}:{}", password.unwrap_or_default())))
            }
            AuthOptions { user: None, password: None, token: Some(token) } => format!("Bearer {token}"),
            _ => return Err(Invalid::new("auth", "takes either `user` and `password`, or `token`")),
        };
        let invalid = |_| Invalid::new("auth.token", "holds a character that HTTP forbids");
        let mut header = HeaderValue::try_from(text).map_err(invalid)?;
        header.set_sensitive(true);
        Ok(header)
    }
}

//! The address of an HTTP server, as an option gives it.

use headgate_model::node::Invalid;

/// Parses the value of `option`. `tls_option` names an option that is set and needs TLS, if there is one.
pub(crate) fn http_url(
    text: &str,
    option: &'static str,
    tls_option: Option<&'static str>,
) -> Result<reqwest::Url, Invalid> {
    let url = reqwest::Url::parse(text).map_err(|error| Invalid::new(option, error))?;
    match (url.scheme(), tls_option) {
        ("https", _) | ("http", None) => Ok(url),
        ("http", Some(tls_option)) => Err(Invalid::new(tls_option, "needs an https:// URL")),
        _ => Err(Invalid::new(option, "must start with http:// or https://")),
    }
}

//! Short reasons for object_store's errors.

use std::error::Error;
use std::fmt;

use object_store::client::HttpError;

use crate::with_causes;

const SHOWN_CHARACTERS: usize = 300;

/// A failure to get credentials, whose text is ready to be shown.
#[derive(Debug)]
pub(super) struct NoCredentials(pub String);

impl fmt::Display for NoCredentials {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Error for NoCredentials {}

/// The same failure always gives the same text. Of an answer, only the code and the message are quoted, since the rest
/// may repeat the request with its session token.
pub(super) fn reason(error: &(dyn Error + 'static)) -> String {
    let causes = || std::iter::successors(Some(error), |&cause| cause.source());
    if let Some(failure) = causes().find_map(|cause| cause.downcast_ref::<NoCredentials>()) {
        return failure.0.clone();
    }
    if let Some(failure) = causes().find_map(|cause| cause.downcast_ref::<HttpError>()) {
        return with_causes(failure.source().unwrap_or(failure));
    }
    // object_store keeps the type that holds an answer private, so its text is all there is.
    let text = causes().last().unwrap_or(error).to_string();
    let reason = if let Some((_, answer)) = text.split_once("non-2xx status code: ") {
        let (status, body) = answer.split_once(": ").unwrap_or((answer, ""));
        if status.starts_with('3') { format!("{status}: check `region` and `endpoint`") } else { quote(status, body) }
    } else if let Some((_, body)) = text.split_once("returned error response: ") {
        quote("the request failed", body)
    } else if text.contains("redirect without LOCATION") {
        "the bucket is in another region; set `s3.region`".into()
    } else {
        text
    };
    reason.chars().take(SHOWN_CHARACTERS).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}

/// Whether the answer's status is in the 400s, other than those that ask for another try.
pub(super) fn is_refusal(error: &object_store::Error) -> bool {
    let reason = reason(error);
    let status = reason.split_once(' ').and_then(|(status, _)| status.parse().ok());
    matches!(status, Some(400..=407 | 409..=428)) && !reason.contains("RequestTimeout")
}

fn quote(status: &str, body: &str) -> String {
    let element = |name: &str| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim());
    let parts = [Some(status), element("Code"), element("Message")];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

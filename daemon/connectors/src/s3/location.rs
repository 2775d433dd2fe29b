//! Addresses such as `s3://bucket/prefix`.

use object_store::path::Path;

const SCHEME: &str = "s3://";

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub bucket: String,
    /// What follows the bucket, as it is written, with no `/` at either end. It may be empty.
    pub key: String,
}

impl Location {
    /// `None` if the text does not start with `s3://`.
    pub fn parse(text: &str) -> Result<Option<Location>, String> {
        let Some(rest) = text.strip_prefix(SCHEME) else { return Ok(None) };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '.' | '_');
        if !bucket.starts_with(|first: char| first.is_ascii_alphanumeric()) || !bucket.chars().all(is_allowed) {
            return Err(format!("`{SCHEME}` must be followed by a bucket's name: letters, digits, `-`, `.` and `_`"));
        }
        if key.starts_with('/') || Path::parse(key).is_err() {
            return Err("a key in S3 cannot hold `//`, a control character, or `.` or `..` as a folder".into());
        }
        Ok(Some(Location { bucket: bucket.into(), key: key.trim_end_matches('/').into() }))
    }

    /// The object with this name under the location. The name is taken as it is, with no further encoding.
    pub fn child(&self, name: &str) -> Result<Path, String> {
        Path::parse(format!("{}/{name}", self.key)).map_err(|error| error.to_string())
    }

    /// The address of an object in the same bucket.
    pub fn address_of(&self, key: &str) -> String {
        format!("{SCHEME}{}/{key}", self.bucket)
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.address_of(&self.key).trim_end_matches('/'))
    }
}

//! The settings that AWS tools share: environment variables, and a profile in `~/.aws/credentials` and `~/.aws/config`.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use object_store::aws::AwsCredential;

/// Settings that choose an identity in a way that Headgate does not implement.
const UNSUPPORTED: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "credential_process"];

/// An environment variable. An empty one counts as not set.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The domain of Amazon's services in a region.
pub(super) fn domain(region: &str) -> &'static str {
    if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" }
}

pub(super) struct Profile {
    name: String,
    settings: HashMap<String, String>,
}

impl Profile {
    /// Reads the profile that `AWS_PROFILE` names, which must exist, or else the default one, which need not.
    pub fn load() -> Result<Profile, String> {
        let chosen = variable("AWS_PROFILE");
        let name = chosen.clone().unwrap_or_else(|| "default".into());
        let mut profile = Profile { name: name.clone(), settings: HashMap::new() };
        let in_config = if name == "default" { name.clone() } else { format!("profile {name}") };
        let files = [("AWS_CONFIG_FILE", "config", in_config), ("AWS_SHARED_CREDENTIALS_FILE", "credentials", name)];
        for (setting, file, section) in files {
            let named = variable(setting).map(PathBuf::from);
            let is_wanted = named.is_some() || chosen.is_some();
            let Some(path) = named.or_else(|| Some(Path::new(&variable("HOME")?).join(".aws").join(file))) else {
                continue;
            };
            match std::fs::read_to_string(&path) {
                Ok(text) => profile.read_section(&text, &section),
                // A service often may not enter its home folder, and still has a role.
                Err(error) if error.kind() == ErrorKind::NotFound || !is_wanted => {}
                Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
            }
        }
        if chosen.is_some() && profile.settings.is_empty() {
            return Err(format!("the profile `{}` of AWS_PROFILE does not exist", profile.name));
        }
        Ok(profile)
    }

    fn read_section(&mut self, text: &str, section: &str) {
        let mut is_inside = false;
        for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
            if let Some((heading, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                is_inside = heading.split_whitespace().eq(section.split_whitespace());
            } else if is_inside
                && !line.starts_with(['#', ';'])
                && let Some((name, value)) = line.split_once('=')
            {
                // None of the values that we read holds a space, so what follows one is a comment.
                let value = value.split_whitespace().next().unwrap_or_default();
                self.settings.insert(name.trim().to_ascii_lowercase(), value.into());
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The profile's key, if it has one. To pass over a profile that cannot be used would be to act as someone else.
    pub fn credential(&self) -> Result<Option<AwsCredential>, String> {
        if let Some(setting) = UNSUPPORTED.into_iter().find(|setting| self.get(setting).is_some()) {
            return Err(format!("the profile `{}` uses `{setting}`, and Headgate reads only keys from it", self.name));
        }
        match (self.get("aws_access_key_id"), self.get("aws_secret_access_key")) {
            (None, None) => Ok(None),
            (Some(key_id), Some(secret_key)) => {
                let token = self.get("aws_session_token").map(String::from);
                Ok(Some(AwsCredential { key_id: key_id.into(), secret_key: secret_key.into(), token }))
            }
            _ => Err(format!("the profile `{}` needs both `aws_access_key_id` and `aws_secret_access_key`", self.name)),
        }
    }
}

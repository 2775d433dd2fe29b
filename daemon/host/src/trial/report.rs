//! What `headgate plugin check` has found.

use serde_json::Value;

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    Warning,
    Skipped,
    Failed,
}

#[derive(serde::Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: CheckStatus,
    pub detail: String,
}

#[derive(serde::Serialize)]
pub struct PluginCheck {
    pub manifest: Value,
    pub checks: Vec<Finding>,
}

impl PluginCheck {
    pub(super) fn note(&mut self, check: &'static str, verdict: CheckStatus, detail: String) {
        self.checks.push(Finding { check, verdict, detail });
    }

    /// Records the outcome of a check. `None` means that it failed, which ends the trial.
    pub(super) fn step<T>(&mut self, check: &'static str, outcome: Result<(T, String), String>) -> Option<T> {
        match outcome {
            Ok((value, detail)) => {
                self.note(check, CheckStatus::Ok, detail);
                Some(value)
            }
            Err(why) => {
                self.note(check, CheckStatus::Failed, why);
                None
            }
        }
    }
}

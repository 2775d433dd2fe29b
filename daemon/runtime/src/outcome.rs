//! What comes of a start or a reload.

/// Why a daemon cannot start or change.
pub enum Failure {
    /// The user's files or flags are wrong. The text is ready to print.
    Config(String),
    Run(String),
}

impl Failure {
    pub fn into_text(self) -> String {
        let (Failure::Config(text) | Failure::Run(text)) = self;
        text.trim_start_matches("error: ").trim_end().into()
    }
}

/// What a reload has done.
#[derive(Clone, Default)]
pub struct Report {
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
}

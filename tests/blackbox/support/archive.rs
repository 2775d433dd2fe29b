//! Reads archives back, and stands in for S3.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::web::Server;
use super::{Sandbox, ids, parse_lines, sorted};

impl Sandbox {
    /// The files under a folder that are not hidden, by their paths from there.
    pub fn files_in(&self, folder: &str) -> Vec<String> {
        let root = self.path(folder);
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
        let paths = glob::glob_with(&format!("{}/**/*", root.display()), options).unwrap().flatten();
        paths
            .filter(|path| path.is_file())
            .map(|path| path.strip_prefix(&root).unwrap().display().to_string())
            .collect()
    }

    /// The ids in the uncompressed JSON files under a folder, in order.
    pub fn archived(&self, folder: &str) -> Vec<u64> {
        sorted(self.files_in(folder).iter().flat_map(|file| ids(&self.events(&format!("{folder}/{file}")))).collect())
    }

    /// Waits until the node `cold` has confirmed this many events, and a checkpoint covers them.
    #[track_caller]
    pub fn spooled(&self, count: u64) {
        super::until(|| self.node("cold")["out"]["out"] == count);
        self.checkpointed();
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Up,
    Down,
    NoBucket,
    /// An upload is stored, but every answer is a gateway's timeout.
    LosesAnswers,
    /// The key may write, and may not read.
    WriteOnly,
}

/// Takes small, uncompressed objects.
pub struct S3 {
    pub server: Server,
    mode: Arc<Mutex<Mode>>,
    /// Every upload that was stored, by its path.
    uploads: Arc<Mutex<BTreeMap<String, Vec<String>>>>,
}

impl S3 {
    pub fn new(mode: Mode) -> S3 {
        let (mode, uploads) = (Arc::new(Mutex::new(mode)), Arc::<Mutex<BTreeMap<_, Vec<_>>>>::default());
        let (present, stored) = (mode.clone(), uploads.clone());
        let server = Server::new(move |request| {
            let (mode, mut stored) = (*present.lock().unwrap(), stored.lock().unwrap());
            let (is_put, path) = (request.head.starts_with("PUT"), request.head.split(' ').nth(1).unwrap());
            if is_put && !matches!(mode, Mode::Down | Mode::NoBucket) {
                stored.entry(path.to_owned()).or_default().push(request.body.clone());
            }
            let status = match mode {
                Mode::Down => "503 Down",
                Mode::NoBucket if is_put => {
                    return ("404 Not Found", "<Error><Code>NoSuchBucket</Code></Error>".into());
                }
                Mode::LosesAnswers => "504 Gateway Timeout",
                Mode::WriteOnly if !is_put => "403 Forbidden",
                _ if stored.contains_key(path) => {
                    "200 OK\r\nETag: \"1\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT"
                }
                _ => "404 Not Found",
            };
            (status, String::new())
        });
        S3 { server, mode, uploads }
    }

    pub fn switch(&self, mode: Mode) {
        *self.mode.lock().unwrap() = mode;
    }

    /// The `s3` option.
    pub fn option(&self) -> String {
        format!(
            "s3: {{endpoint: '{}', region: us-east-1, access_key_id: key, secret_access_key: hush}}",
            self.server.url
        )
    }

    pub fn upload_count(&self) -> usize {
        self.uploads.lock().unwrap().values().map(Vec::len).sum()
    }

    /// The ids in a bucket's objects, in order.
    pub fn archived(&self, bucket: &str) -> Vec<u64> {
        let mut found = Vec::new();
        for (path, bodies) in self.uploads.lock().unwrap().iter() {
            assert!(bodies.iter().all(|body| *body == bodies[0]), "{path} was overwritten with other content");
            if path.starts_with(&format!("/{bucket}/")) {
                found.extend(ids(&parse_lines(&bodies[0])));
            }
        }
        sorted(found)
    }
}

//! A prefix in an S3 bucket as a target.

use std::io::{self, Write};
use std::time::Duration;

use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::runtime::Runtime;

use super::target::{Content, MayContinue, Target, interrupted};
use crate::POLL_INTERVAL;
use crate::s3::{Bucket, Client, Location};

/// A larger file is uploaded in parts of this size. S3 takes 10,000 parts, and none but the last under 5 MiB.
const PART_SIZE: usize = 8 << 20;
/// How long a failed upload gets to delete its parts.
const ABORT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Prefix<'a> {
    location: Location,
    client: Client,
    /// `None` only while this is being dropped.
    runtime: Option<Runtime>,
    may_continue: MayContinue<'a>,
}

impl<'a> Prefix<'a> {
    /// Sends no request.
    pub fn connect(url: &str, options: &Bucket, may_continue: MayContinue<'a>) -> Result<Prefix<'a>, String> {
        let location = Location::parse(url)?.ok_or_else(|| format!("{url} is not an address in S3"))?;
        let client = options.connect_to(&location.bucket)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| format!("cannot set up networking: {error}"))?;
        Ok(Prefix { location, client, runtime: Some(runtime), may_continue })
    }

    /// Waits for a request, unless the sink must stop first.
    fn wait_for<T>(&self, request: impl Future<Output = T>) -> io::Result<T> {
        self.runtime.as_ref().ok_or_else(interrupted)?.block_on(async {
            let mut request = std::pin::pin!(request);
            while (self.may_continue)() {
                if let Ok(answer) = tokio::time::timeout(POLL_INTERVAL, &mut request).await {
                    return Ok(answer);
                }
            }
            Err(interrupted())
        })
    }

    fn call<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.wait_for(request)?.map_err(|error| io::Error::other(self.client.explain(&error)))
    }

    fn explain(&self, why: impl std::fmt::Display) -> String {
        format!("cannot write to {}: {why}", self.location)
    }
}

impl Drop for Prefix<'_> {
    /// A name lookup that hangs would otherwise hold up the stop.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Target for Prefix<'_> {
    fn has(&self, path: &str) -> Result<Option<bool>, String> {
        let path = self.location.child(path)?;
        match self.wait_for(self.client.store.head(&path)).map_err(|error| self.explain(error))? {
            Ok(_) => Ok(Some(true)),
            Err(object_store::Error::NotFound { .. }) => Ok(Some(false)),
            // A key may be allowed to write and not to read. If it may do neither, the upload's answer says why.
            Err(object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. }) => Ok(None),
            Err(error) => Err(self.explain(self.client.explain(&error))),
        }
    }

    fn put(&self, path: &str, content: Content) -> Result<u64, String> {
        let mut upload = Upload {
            prefix: self,
            path: self.location.child(path)?,
            part: Vec::new(),
            parts: None,
            size: 0,
            has_failed: false,
        };
        let outcome = content(&mut upload).and_then(|()| upload.finish());
        if outcome.is_err() {
            upload.abort();
        }
        outcome.map(|()| upload.size).map_err(|error| self.explain(error))
    }
}

/// Sends what is written to it as one object, and holds one part in memory.
struct Upload<'a> {
    prefix: &'a Prefix<'a>,
    path: Path,
    part: Vec<u8>,
    /// `None` until the object has outgrown one part.
    parts: Option<Box<dyn MultipartUpload>>,
    size: u64,
    /// An encoder goes on writing when it is dropped after an error, which must not send anything more.
    has_failed: bool,
}

impl Upload<'_> {
    fn send_part(&mut self) -> io::Result<()> {
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => none.insert(self.prefix.call(self.prefix.client.store.put_multipart(&self.path))?),
        };
        self.prefix.call(parts.put_part(std::mem::take(&mut self.part).into()))
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.parts.is_some() {
            self.send_part()?;
        }
        match &mut self.parts {
            Some(parts) => self.prefix.call(parts.complete()).map(drop),
            None => self
                .prefix
                .call(self.prefix.client.store.put(&self.path, std::mem::take(&mut self.part).into()))
                .map(drop),
        }
    }

    /// The parts of an unfinished upload are invisible, but cost money until a lifecycle rule deletes them.
    fn abort(&mut self) {
        if let (Some(parts), Some(runtime)) = (&mut self.parts, &self.prefix.runtime) {
            let _ = runtime.block_on(async { tokio::time::timeout(ABORT_TIMEOUT, parts.abort()).await });
        }
    }
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.has_failed || !(self.prefix.may_continue)() {
            return Err(interrupted());
        } else if self.part.len() == PART_SIZE && !bytes.is_empty() {
            self.send_part().inspect_err(|_| self.has_failed = true)?;
            self.part.reserve_exact(PART_SIZE);
        }
        // Some stores want all parts but the last to have the same size.
        let length = bytes.len().min(PART_SIZE - self.part.len());
        self.part.extend_from_slice(&bytes[..length]);
        self.size += length as u64;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! The objects of a bucket in S3.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore};
use tokio::runtime::Runtime;

use super::keys::{KeyGlob, KeySelection, Search};
use super::store::{Entry, Failure, Object, ObjectListing, Origin, REPLACED, Store};
use crate::net::until_stop;
use crate::s3::{Bucket, Client};
use headgate_model::node::{Backoff, SourceContext};

const MAX_OBJECTS: usize = 1_000_000;
/// The most that one request asks for, so that `timeout` can be met on a slow link.
const REQUEST_SIZE: u64 = 8 << 20;
/// How long a read in the middle of an object is tried again. To give up ends a finite run.
const RETRY_PERIOD: Duration = Duration::from_secs(60);

pub(in crate::file) struct BucketOrigin {
    pub bucket: Bucket,
    pub selection: KeySelection,
}

impl Origin for BucketOrigin {
    fn reserve(&self, _: bool) -> Result<(), String> {
        self.check_files()
    }

    fn check_files(&self) -> Result<(), String> {
        self.bucket.check_files()
    }

    fn connect(&self, context: &Arc<dyn SourceContext>) -> Result<Box<dyn Store + '_>, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = Some(runtime.map_err(|error| format!("cannot set up networking: {error}"))?);
        let connection = Arc::new(Connection { client: self.bucket.connect()?, runtime, context: context.clone() });
        Ok(Box::new(BucketStore { selection: &self.selection, connection }))
    }
}

struct Connection {
    client: Client,
    /// It is taken only when the connection is dropped.
    runtime: Option<Runtime>,
    context: Arc<dyn SourceContext>,
}

impl Connection {
    /// Waits for a request, unless the source is told to stop.
    fn wait<T>(&self, request: impl Future<Output = T>) -> Result<T, Failure> {
        self.runtime.as_ref().ok_or(Failure::Stopped)?.block_on(async {
            tokio::select! {
                answer = request => Ok(answer),
                () = until_stop(|| !self.context.stopping()) => Err(Failure::Stopped),
            }
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A name lookup that hangs would otherwise hold up the stop.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

struct BucketStore<'a> {
    selection: &'a KeySelection,
    connection: Arc<Connection>,
}

impl BucketStore<'_> {
    /// Adds the objects of one listing that the glob matches.
    fn search(&self, glob: &KeyGlob, search: &Search, found: &mut BTreeMap<Path, ObjectMeta>) -> Result<(), Failure> {
        let client = &self.connection.client;
        let failure = |why| Failure::Store(format!("cannot list {}: {why}", glob.text));
        let mut options = PaginatedListOptions::default();
        if !search.is_recursive {
            options.delimiter = Some("/".into());
        }
        loop {
            let page = self.connection.wait(client.store.list_paginated(Some(&search.prefix), options.clone()))?;
            let page = page.map_err(|error| failure(client.explain(&error)))?;
            for object in page.result.objects.into_iter().filter(|object| glob.matches(object.location.as_ref())) {
                // The empty marker of a folder `a/` is listed as `a`, and must not hide an object of that name.
                if object.size > 0 || !found.contains_key(&object.location) {
                    found.insert(object.location.clone(), object);
                }
            }
            match page.page_token.filter(|token| !token.is_empty()) {
                _ if found.len() > MAX_OBJECTS => {
                    return Err(failure(format!("more than {MAX_OBJECTS} objects match")));
                }
                None => return Ok(()),
                token if token == options.page_token => return Err(failure("the server repeats one page".into())),
                token => options.page_token = token,
            }
        }
    }
}

impl Store for BucketStore<'_> {
    fn list(&self) -> Result<ObjectListing, Failure> {
        let mut listing = ObjectListing::default();
        let mut seen = HashSet::new();
        for glob in &self.selection.globs {
            let mut found = BTreeMap::new();
            for search in &glob.searches {
                self.search(glob, search, &mut found)?;
            }
            if found.is_empty() {
                let hint = if glob.text.contains(['*', '?']) { "" } else { "; if it is a folder, add `/*`" };
                listing.fault.get_or_insert_with(|| format!("no object matches {}{hint}", glob.text));
            }
            for (key, object) in found {
                let name: Arc<str> = self.selection.bucket.address_of(key.as_ref()).into();
                if !self.selection.is_excluded(key.as_ref()) && seen.insert(name.clone()) {
                    let modified = object.last_modified.timestamp_nanos_opt().unwrap_or_default();
                    let key = String::from(key).into();
                    listing.entries.push(Entry { name, key, size: object.size, modified, tag: object.e_tag });
                }
            }
        }
        Ok(listing)
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Object>, Failure> {
        Ok(Box::new(BucketObject {
            connection: self.connection.clone(),
            name: entry.name.clone(),
            key: Path::parse(entry.key.to_string_lossy()).map_err(|error| Failure::Object(error.to_string()))?,
            size: entry.size,
            tag: entry.tag.clone().filter(|tag| !tag.is_empty()),
        }))
    }

    fn shows_unfinished(&self) -> bool {
        false
    }
}

struct BucketObject {
    connection: Arc<Connection>,
    name: Arc<str>,
    key: Path,
    size: u64,
    tag: Option<String>,
}

impl BucketObject {
    fn request(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        let client = &self.connection.client;
        let options = GetOptions::new().with_range(Some(range.clone())).with_if_match(self.tag.clone());
        let answer = self.connection.wait(async {
            let answer = client.store.get_opts(&self.key, options).await?;
            Ok((answer.meta.size, answer.bytes().await?))
        })?;
        match answer {
            Ok((size, bytes)) if size == self.size && bytes.len() as u64 == range.end - range.start => Ok(bytes),
            Ok(_) | Err(Error::Precondition { .. } | Error::NotFound { .. }) => Err(Failure::Object(REPLACED.into())),
            Err(error) if client.is_refusal(&error) => Err(Failure::Object(client.explain(&error))),
            Err(error) => Err(Failure::Store(client.explain(&error))),
        }
    }

    fn request_with_retries(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        let context = &self.connection.context;
        let (started, mut backoff) = (Instant::now(), Backoff::up_to(Duration::from_secs(5)));
        let mut has_failed = false;
        loop {
            match self.request(range.clone()) {
                Err(Failure::Store(why)) if started.elapsed() < RETRY_PERIOD => {
                    has_failed = true;
                    context.stats().report_error(format!("cannot read {}: {why}", self.name));
                    if !context.sleep(backoff.step()) {
                        return Err(Failure::Stopped);
                    }
                }
                Ok(bytes) if has_failed => {
                    context.stats().clear_error();
                    return Ok(bytes);
                }
                outcome => return outcome,
            }
        }
    }
}

impl Object for BucketObject {
    fn read(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        if range.end - range.start <= REQUEST_SIZE {
            return self.request_with_retries(range);
        }
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        for start in range.clone().step_by(REQUEST_SIZE as usize) {
            bytes.extend_from_slice(&self.request_with_retries(start..range.end.min(start + REQUEST_SIZE))?);
        }
        Ok(bytes.into())
    }
}

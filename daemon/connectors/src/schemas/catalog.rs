//! The schemas that one run of a source or a sink has loaded, for its values or for its keys.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::protobuf;
use super::registry::{Failure, Registry};
use super::schema::{Language, Schema, SchemaText, schema_id};
use headgate_model::node::{Backoff, Stats};

/// How long a subject's latest schema, and an id that the registry does not know, are taken to stay so.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// All schemas are forgotten once there are this many, since records may hold any number as their id.
const MAX_SCHEMAS: usize = 1_000;

#[derive(Clone)]
pub(super) enum Origin {
    File(PathBuf),
    /// With the subject to write, and the ending that makes one of a topic's name.
    Registry {
        registry: Arc<Registry>,
        subject: Option<String>,
        suffix: &'static str,
    },
}

/// Where the schemas come from.
#[derive(Clone)]
pub(crate) struct SchemaSource {
    pub(super) language: Language,
    pub(super) origin: Origin,
    pub(super) message: Option<String>,
}

/// How a node waits for a registry.
pub(crate) struct RegistryWait<'a> {
    pub stats: &'a Stats,
    /// Sleeps, and returns false for stop.
    pub sleep: &'a dyn Fn(Duration) -> bool,
}

pub(crate) enum Unusable {
    /// Why the record goes to `err`.
    Record(String),
    Stop,
}

type Loaded = (Result<Arc<Schema>, String>, Instant);

pub(crate) struct Catalog {
    source: SchemaSource,
    of_file: Option<Arc<Schema>>,
    by_id: foldhash::HashMap<u32, Loaded>,
    by_topic: foldhash::HashMap<String, (Arc<Schema>, Instant)>,
}

fn read_text(path: &Path) -> std::io::Result<String> {
    std::fs::read(path).map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

impl SchemaSource {
    /// Loads the files that the options name. It uses no network.
    pub fn open(&self) -> Result<Catalog, String> {
        let of_file = match &self.origin {
            Origin::File(path) => Some(
                self.read_file(path).map_err(|why| format!("cannot use the schema in {}: {why}", path.display()))?,
            ),
            Origin::Registry { registry, .. } => registry.client().map(|_| None)?,
        };
        Ok(Catalog { source: self.clone(), of_file, by_id: Default::default(), by_topic: Default::default() })
    }

    fn read_file(&self, path: &Path) -> Result<Arc<Schema>, String> {
        let source = SchemaText { text: read_text(path).map_err(|error| error.to_string())?, references: Vec::new() };
        // An import is written from the root of the files, which may be any folder above this one.
        let import = |name: &str| path.ancestors().skip(1).find_map(|folder| read_text(&folder.join(name)).ok());
        self.compile(None, &path.file_name().unwrap_or_default().to_string_lossy(), &source, &import)
    }

    fn compile(
        &self,
        id: Option<u32>,
        name: &str,
        source: &SchemaText,
        import: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Arc<Schema>, String> {
        Ok(Arc::new(match self.language {
            Language::Avro => Schema::avro(id, source)?,
            Language::Protobuf => {
                Schema::protobuf(id, &protobuf::compile(name, &source.text, import)?, self.message.as_deref())?
            }
        }))
    }

    fn compile_registered(&self, id: u32, source: &SchemaText) -> Result<Arc<Schema>, Failure> {
        let import = |name: &str| source.references.iter().find(|(own, _)| own == name).map(|(_, text)| text.clone());
        let compiled = self.compile(Some(id), &format!("schema-{id}.proto"), source, &import);
        compiled.map_err(|why| Failure::Unknown(format!("cannot use the schema {id}: {why}")))
    }
}

impl RegistryWait<'_> {
    /// Repeats an attempt until it succeeds, with the reason in the node's status meanwhile.
    fn until<T>(&self, mut attempt: impl FnMut() -> Result<T, String>) -> Result<T, Unusable> {
        let (mut backoff, mut has_failed) = (Backoff::up_to(Duration::from_secs(2)), false);
        loop {
            match attempt() {
                Ok(found) => {
                    if has_failed {
                        self.stats.clear_error();
                    }
                    return Ok(found);
                }
                Err(why) => self.stats.report_error(why),
            }
            has_failed = true;
            if !(self.sleep)(backoff.step()) {
                return Err(Unusable::Stop);
            }
        }
    }
}

impl Catalog {
    /// Whether [`Catalog::schema_of`] would have to ask the registry.
    #[inline]
    pub fn lacks(&self, message: &[u8]) -> bool {
        let is_fresh = |(found, at): &Loaded| found.is_ok() || at.elapsed() < FRESH_FOR;
        self.of_file.is_none() && schema_id(message).is_some_and(|id| !self.by_id.get(&id).is_some_and(is_fresh))
    }

    /// Asks for the schema of a message, for as long as the registry is down. False means stop.
    pub fn load(&mut self, message: &[u8], patience: &RegistryWait) -> bool {
        let (Origin::Registry { registry, .. }, Some(id)) = (&self.source.origin, schema_id(message)) else {
            return true;
        };
        let attempt = || match registry
            .by_id(id, self.source.language)
            .and_then(|text| self.source.compile_registered(id, &text))
        {
            Ok(schema) => Ok(Ok(schema)),
            Err(Failure::Unknown(why)) => Ok(Err(why)),
            Err(Failure::Unavailable(why)) => Err(why),
        };
        let Ok(found) = patience.until(attempt) else { return false };
        if self.by_id.len() >= MAX_SCHEMAS {
            self.by_id.clear();
        }
        self.by_id.insert(id, (found, Instant::now()));
        true
    }

    /// The schema that a message was written with, once it has been loaded.
    #[inline]
    pub fn schema_of(&self, message: &[u8]) -> Result<&Arc<Schema>, &str> {
        if let Some(schema) = &self.of_file {
            return Ok(schema);
        }
        let loaded = schema_id(message).and_then(|id| self.by_id.get(&id));
        let (found, _) =
            loaded.ok_or("it does not start with a zero byte and a schema's id, as a registry's records do")?;
        found.as_ref().map_err(String::as_str)
    }

    /// Looks for newer schemas of the subjects that were loaded a while ago. If that fails, the old ones stay.
    pub fn refresh(&mut self) {
        for (topic, (schema, at)) in self.by_topic.iter_mut().filter(|(_, (_, at))| at.elapsed() > FRESH_FOR) {
            *at = Instant::now();
            if let Ok(newer) = latest(&self.source, topic) {
                *schema = newer;
            }
        }
    }

    /// The schema to write a topic's records with. It waits for a subject that is missing, unless `is_chosen_by_event`.
    pub fn schema_for(
        &mut self,
        topic: &str,
        is_chosen_by_event: bool,
        patience: &RegistryWait,
    ) -> Result<&Schema, Unusable> {
        if let Some(schema) = &self.of_file {
            return Ok(schema);
        } else if !self.by_topic.contains_key(topic) {
            let has_subject = matches!(self.source.origin, Origin::Registry { subject: Some(_), .. });
            let found = patience.until(|| match latest(&self.source, topic) {
                Ok(schema) => Ok(Ok(schema)),
                Err(Failure::Unknown(why)) if is_chosen_by_event && !has_subject => Ok(Err(why)),
                Err(Failure::Unknown(why) | Failure::Unavailable(why)) => Err(why),
            });
            if self.by_topic.len() >= MAX_SCHEMAS {
                self.by_topic.clear();
            }
            self.by_topic.insert(topic.into(), (found?.map_err(Unusable::Record)?, Instant::now()));
        }
        Ok(&self.by_topic[topic].0)
    }
}

fn latest(source: &SchemaSource, topic: &str) -> Result<Arc<Schema>, Failure> {
    let Origin::Registry { registry, subject, suffix } = &source.origin else {
        return Err(Failure::Unknown("there is no registry".into()));
    };
    let (id, text) =
        registry.latest(&subject.clone().unwrap_or_else(|| format!("{topic}{suffix}")), source.language)?;
    source.compile_registered(id, &text)
}

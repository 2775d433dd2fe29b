//! The options that choose the codecs of a record's value and key, and their schemas.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::catalog::{Catalog, Origin, SchemaSource};
use super::registry::RegistryOptions;
use super::schema::Language;
use headgate_data::codec::Codec;
use headgate_model::node::{Context, FilePath, Invalid, Role};

// Only a transport that frames its messages can carry the binary codecs.
#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MessageCodec {
    Json,
    Text,
    Csv,
    Bytes,
    Avro,
    Protobuf,
}

impl From<MessageCodec> for Codec {
    fn from(codec: MessageCodec) -> Codec {
        match codec {
            // A schema converts between its format and JSON.
            MessageCodec::Json | MessageCodec::Avro | MessageCodec::Protobuf => Codec::Json,
            MessageCodec::Text => Codec::Text,
            MessageCodec::Csv => Codec::Csv,
            MessageCodec::Bytes => Codec::Bytes,
        }
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum KeyCodec {
    Text,
    Json,
    Avro,
    Protobuf,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SchemaOptions {
    registry: Option<RegistryOptions>,
    /// For [`avro` and `protobuf`](schemas.md) without a registry: an `.avsc` or `.proto` file.
    schema_file: Option<FilePath>,
    /// The name of the Protobuf message type. Default: the first message in the schema. A source with a registry does
    /// not take this option, because each record names its own type.
    message: Option<String>,
    /// The format of the keys. Default: text.
    key_codec: Option<KeyCodec>,
    /// The `.avsc` or `.proto` file for record keys, when `key_codec` is `avro` or `protobuf` without a registry.
    key_schema_file: Option<FilePath>,
    /// The name of the Protobuf message type of record keys. It works like `message`.
    key_message: Option<String>,
}

/// `S` is where the schemas come from, or those that have been loaded.
#[derive(Clone)]
pub(crate) enum KeyFormat<S> {
    Text,
    Json,
    Schema(S),
}

#[derive(Clone)]
pub(crate) struct Schemas<S = SchemaSource> {
    pub value: Option<S>,
    pub key: KeyFormat<S>,
}

impl Schemas {
    /// Loads the files that the options name.
    pub fn open(&self) -> Result<Schemas<Catalog>, String> {
        let key = match &self.key {
            KeyFormat::Text => KeyFormat::Text,
            KeyFormat::Json => KeyFormat::Json,
            KeyFormat::Schema(source) => KeyFormat::Schema(source.open()?),
        };
        Ok(Schemas { value: self.value.as_ref().map(SchemaSource::open).transpose()?, key })
    }
}

impl Schemas<Catalog> {
    /// See [`Catalog::refresh`].
    pub fn refresh(&mut self) {
        let key = if let KeyFormat::Schema(catalog) = &mut self.key { Some(catalog) } else { None };
        for catalog in self.value.iter_mut().chain(key) {
            catalog.refresh();
        }
    }
}

/// The options of either the values or the keys.
struct Part {
    language: Option<Language>,
    file: Option<FilePath>,
    message: Option<String>,
    subject: Option<String>,
    suffix: &'static str,
    /// The names of the options for the codec, the file, the message and the subject.
    names: [&'static str; 4],
}

impl SchemaOptions {
    pub fn build(mut self, codec: Option<MessageCodec>, role: Role, context: &Context) -> Result<Schemas, Invalid> {
        let subjects = self.registry.as_mut().map(|registry| (registry.subject.take(), registry.key_subject.take()));
        let (subject, key_subject) = subjects.unwrap_or_default();
        let registry = self.registry.map(|registry| registry.build(context)).transpose()?.map(Arc::new);
        let mut is_registry_used = false;
        let mut source = |Part { language, file, message, subject, suffix, names }: Part| {
            let [codec_option, file_option, message_option, subject_option] = names;
            if message.is_some() && language != Some(Language::Protobuf) {
                return Err(Invalid::new(message_option, format!("applies only with `{codec_option}: protobuf`")));
            } else if subject.is_some() && (role == Role::Source || language.is_none() || file.is_some()) {
                let why =
                    "applies only to a sink that takes this schema from the registry; a record names its own schema";
                return Err(Invalid::new(subject_option, why));
            }
            let origin = match (language, file, &registry) {
                (None, None, _) => return Ok(None),
                (None, Some(_), _) => {
                    return Err(Invalid::new(
                        file_option,
                        format!("applies only if `{codec_option}` is `avro` or `protobuf`"),
                    ));
                }
                (Some(_), Some(file), _) => Origin::File(context.path(&file)),
                (Some(_), None, None) => {
                    return Err(Invalid::new(codec_option, format!("needs `registry` or `{file_option}`")));
                }
                (Some(_), None, Some(_)) if role == Role::Source && message.is_some() => {
                    return Err(Invalid::new(
                        message_option,
                        "does not apply, since a registry's record names its own message",
                    ));
                }
                (Some(_), None, Some(registry)) => {
                    is_registry_used = true;
                    Origin::Registry { registry: registry.clone(), subject, suffix }
                }
            };
            Ok(language.map(|language| SchemaSource { language, origin, message }))
        };
        let language = match codec {
            Some(MessageCodec::Avro) => Some(Language::Avro),
            Some(MessageCodec::Protobuf) => Some(Language::Protobuf),
            _ => None,
        };
        let names = ["codec", "schema_file", "message", "registry.subject"];
        let value =
            source(Part { language, file: self.schema_file, message: self.message, subject, suffix: "-value", names })?;
        let (language, plain) = match self.key_codec {
            Some(KeyCodec::Avro) => (Some(Language::Avro), KeyFormat::Text),
            Some(KeyCodec::Protobuf) => (Some(Language::Protobuf), KeyFormat::Text),
            Some(KeyCodec::Json) => (None, KeyFormat::Json),
            Some(KeyCodec::Text) | None => (None, KeyFormat::Text),
        };
        let (names, file) =
            (["key_codec", "key_schema_file", "key_message", "registry.key_subject"], self.key_schema_file);
        let key =
            source(Part { language, file, message: self.key_message, subject: key_subject, suffix: "-key", names })?;
        if registry.is_some() && !is_registry_used {
            return Err(Invalid::new(
                "registry",
                "applies only if `codec` or `key_codec` is `avro` or `protobuf`, and has no `schema_file` or \
                 `key_schema_file`",
            ));
        }
        Ok(Schemas { value, key: key.map_or(plain, KeyFormat::Schema) })
    }
}

//! Compiles a `.proto` file with its imports.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message;
use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto, UninterpretedOption};
use prost_reflect::{DescriptorPool, FileDescriptor, MessageDescriptor};

use headgate_model::expr::unknown;

/// The deepest chain of imports, which also ends a circle of them.
const MAX_IMPORT_DEPTH: usize = 50;
/// Confluent's registry knows this file, so schemas import it without a reference.
const DECIMAL: (&str, &str) = (
    "confluent/type/decimal.proto",
    "syntax = 'proto3'; package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
);

type Imports<'a> = &'a dyn Fn(&str) -> Option<String>;

/// `import` gives the text of another file. One that it does not have matters only if a type from it is used.
pub(in crate::schemas) fn compile(name: &str, text: &str, import: Imports) -> Result<FileDescriptor, String> {
    let (mut pool, mut missing) = (DescriptorPool::global(), Vec::new());
    let added = add_file(&mut pool, (name, text), import, &mut missing, 0);
    added.map_err(|why| {
        if missing.is_empty() { why } else { format!("{why}; these imports were not found: {}", missing.join(", ")) }
    })?;
    pool.get_file_by_name(name).ok_or_else(|| "it defines nothing".into())
}

/// A registry may serve a file as a descriptor in Base64, which no valid text looks like.
fn parse(name: &str, text: &str) -> Result<FileDescriptorProto, String> {
    if let Ok(bytes) = STANDARD.decode(text) {
        let file = FileDescriptorProto::decode(&bytes[..]).map_err(|error| format!("{name}: {error}"))?;
        return Ok(FileDescriptorProto { name: Some(name.into()), ..file });
    }
    protox_parse::parse(name, text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("{name}, line {}: {error}", before.split('\n').count())
    })
}

fn add_file(
    pool: &mut DescriptorPool,
    (name, text): (&str, &str),
    import: Imports,
    missing: &mut Vec<String>,
    depth: usize,
) -> Result<(), String> {
    if depth > MAX_IMPORT_DEPTH {
        return Err(format!("`{name}` imports itself, or its imports are nested too deeply"));
    }
    let mut file = parse(name, text)?;
    for other in &file.dependency {
        if pool.get_file_by_name(other).is_none() {
            match import(other).or_else(|| (other == DECIMAL.0).then(|| DECIMAL.1.into())) {
                Some(text) => add_file(pool, (other, &text), import, missing, depth + 1)?,
                None => missing.push(other.clone()),
            }
        }
    }
    file.dependency.retain(|other| !missing.contains(other));
    file.public_dependency = (0..file.dependency.len() as i32).collect();
    let FileDescriptorProto {
        name,
        package,
        dependency,
        public_dependency,
        mut message_type,
        mut enum_type,
        syntax,
        ..
    } = file;
    drop_custom_options(&mut message_type, &mut enum_type);
    let types = FileDescriptorProto {
        name,
        package,
        dependency,
        public_dependency,
        message_type,
        enum_type,
        syntax,
        ..Default::default()
    };
    pool.add_file_descriptor_proto(types).map_err(|error| error.to_string())
}

/// Custom options have no bearing on the encoding, and the files that define them are often not at hand.
fn drop_custom_options(messages: &mut [DescriptorProto], enums: &mut [EnumDescriptorProto]) {
    let keep_own = |options: &mut Vec<UninterpretedOption>| {
        options.retain(|option| option.name.iter().all(|part| !part.is_extension))
    };
    for message in messages {
        message.extension.clear();
        let of_fields =
            message.field.iter_mut().filter_map(|field| Some(&mut field.options.as_mut()?.uninterpreted_option));
        for options in of_fields.chain(message.options.as_mut().map(|options| &mut options.uninterpreted_option)) {
            keep_own(options);
        }
        for oneof in &mut message.oneof_decl {
            oneof.options = None;
        }
        drop_custom_options(&mut message.nested_type, &mut message.enum_type);
    }
    for own in enums {
        if let Some(options) = &mut own.options {
            keep_own(&mut options.uninterpreted_option);
        }
        for value in &mut own.value {
            value.options = None;
        }
    }
}

/// The message with this name, with or without the package. Without a name it is the file's first.
pub(in crate::schemas) fn find_message(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor, String> {
    let Some(name) = name else { return file.messages().next().ok_or_else(|| "it defines no message".into()) };
    let own: Vec<_> = file.parent_pool().all_messages().filter(|message| message.parent_file() == *file).collect();
    let in_package = format!("{}.{name}", file.package_name());
    let found = own.iter().find(|message| [name, &in_package].contains(&message.full_name()));
    found.cloned().ok_or_else(|| unknown("message", name, own.iter().map(MessageDescriptor::full_name)))
}

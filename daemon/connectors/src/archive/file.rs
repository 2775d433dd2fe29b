//! A file whose events are in the log.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::State;
use crate::compression::Compression;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FileCodec {
    #[default]
    Json,
    Csv,
    Text,
    Parquet,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Address {
    Folder(PathBuf),
    S3 { url: String, endpoint: Option<String> },
}

/// The options that a file keeps from the moment it is opened. They are stored in the log, and so hold no secret.
#[derive(Deserialize, PartialEq, Serialize)]
pub struct Settings {
    pub to: Address,
    pub codec: FileCodec,
    pub compression: Compression,
    /// For Parquet: the names and types in the feeding port's schema.
    pub columns: Vec<(String, String)>,
}

impl Settings {
    pub fn extension(&self) -> String {
        let format = match self.codec {
            FileCodec::Json => "jsonl",
            FileCodec::Csv => "csv",
            FileCodec::Text => "txt",
            FileCodec::Parquet => return "parquet".into(),
        };
        match self.compression {
            Compression::None => format.into(),
            Compression::Gzip => format!("{format}.gz"),
            Compression::Zstd => format!("{format}.zst"),
        }
    }
}

/// A record of a file's events.
#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    /// The payload's length.
    pub length: u32,
    pub events: u32,
}

pub struct SpooledFile {
    /// The offset of its first record.
    pub id: u64,
    pub partition: Arc<str>,
    pub settings: Arc<Settings>,
    pub extents: Vec<Extent>,
}

impl SpooledFile {
    pub fn events(&self) -> usize {
        self.extents.iter().map(|extent| extent.events as usize).sum()
    }

    /// The length of its lines.
    pub fn size(&self) -> u64 {
        self.extents.iter().map(|extent| u64::from(extent.length)).sum()
    }
}

pub struct ClosedFile {
    pub file: SpooledFile,
    pub name: String,
    /// The offset of the record that closes it.
    pub closed_at: u64,
    pub state: State,
}

impl ClosedFile {
    /// Its path under `to`.
    pub fn path(&self) -> String {
        if self.file.partition.is_empty() {
            self.name.clone()
        } else {
            format!("{}/{}", self.file.partition, self.name)
        }
    }
}

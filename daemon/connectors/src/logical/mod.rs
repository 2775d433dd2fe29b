//! How the types that JSON lacks are spelt in events. Parquet, Avro and Protobuf all go by this.

pub(crate) mod binary;
pub(crate) mod parse;
pub(crate) mod times;

//! The options that choose and tune a connector's codec.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Context, Invalid, Size};
use headgate_data::codec::{BatchWriter, Codec, Decoding, Encoding, Framing, MAX_EVENT_SIZE, WriteOptions};

// `C` lists the codecs, for a source that has more than the common ones.
#[derive(Deserialize, JsonSchema)]
pub struct DecodingOptions<C = Codec> {
    /// The format of the input, or a [codec plugin](plugins.md#codecs).
    #[schemars(extend("x-takes-plugin" = true))]
    codec: Option<C>,
    /// The character encoding, as a WHATWG label such as `windows-1252` or `gbk`. Default: UTF-8, or UTF-16 if the
    /// input starts with a UTF-16 byte-order mark.
    encoding: Option<String>,
    /// The CSV delimiter. Default: detected from the input.
    delimiter: Option<String>,
    /// The column names of CSV that has no header row.
    #[schemars(length(min = 1))]
    columns: Option<Vec<String>>,
    /// Whether double quotes enclose CSV cells. Set it to false if quotes are ordinary text, as in most TSV files.
    /// Default: true.
    quoting: Option<bool>,
    /// The size limit of one record. A larger record goes to the `err` port. Default: 16MiB.
    max_event_size: Option<Size>,
}

#[derive(Deserialize, JsonSchema)]
pub struct EncodingOptions<C = Codec> {
    /// The format of the output, or a [codec plugin](plugins.md#codecs).
    #[schemars(extend("x-takes-plugin" = true))]
    pub codec: Option<C>,
    #[serde(flatten)]
    tuning: CodecTuning,
}

// The options that go with `codec`, for a sink that has its own list of codecs.
#[derive(Deserialize, JsonSchema)]
pub struct CodecTuning {
    /// The CSV delimiter. Default: a comma.
    delimiter: Option<String>,
    /// The CSV columns to write. Default: the first event's fields.
    #[schemars(length(min = 1))]
    columns: Option<Vec<String>>,
    /// Whether to put `'` before CSV text that a spreadsheet would run as a formula. Default: true.
    escape_formulas: Option<bool>,
    /// Whether the `text` codec writes line breaks inside an event as `\n` and `\r`. Default: false. If the option is
    /// not set, Headgate warns when an event has a newline.
    escape_newlines: Option<bool>,
}

impl DecodingOptions {
    pub fn with_default_codec(self, codec: Codec) -> DecodingOptions {
        DecodingOptions { codec: self.codec.or(Some(codec)), ..self }
    }

    /// The name of an option that has been given, for input to which none applies.
    pub fn first_given(&self) -> Option<&'static str> {
        let given = [
            ("codec", self.codec.is_some()),
            ("encoding", self.encoding.is_some()),
            ("delimiter", self.delimiter.is_some()),
            ("columns", self.columns.is_some()),
            ("quoting", self.quoting.is_some()),
            ("max_event_size", self.max_event_size.is_some()),
        ];
        given.into_iter().find(|&(_, is_given)| is_given).map(|(option, _)| option)
    }
}

impl<C: Copy + Into<Codec>> DecodingOptions<C> {
    pub fn codec(&self) -> Option<C> {
        self.codec
    }

    pub fn has_encoding(&self) -> bool {
        self.encoding.is_some()
    }

    pub fn build(self, context: &Context) -> Result<Decoding, Invalid> {
        let codec = chosen(self.codec, context);
        only_for_csv(
            codec,
            [
                ("delimiter", self.delimiter.is_some()),
                ("columns", self.columns.is_some()),
                ("quoting", self.quoting.is_some()),
            ],
        )?;
        let max_event_size = Size::or(self.max_event_size, MAX_EVENT_SIZE);
        // Escaping can make an event six times as long, and rows are addressed with 32 bits.
        if max_event_size > 256 << 20 {
            return Err(Invalid::new("max_event_size", "must be at most 256MiB"));
        }
        let mut decoding = Decoding {
            codec,
            plugin: context.codec.cloned(),
            delimiter: delimiter(self.delimiter)?,
            columns: self.columns,
            quoting: self.quoting.unwrap_or(true),
            max_event_size,
            ..Decoding::default()
        };
        if let Some(label) = &self.encoding {
            if !codec.framing().is_text() {
                return Err(Invalid::new("encoding", "applies only to a codec that reads text"));
            } else if !decoding.set_encoding(label) {
                let examples = "`utf-16le`, `windows-1252`, `shift_jis` or `gbk`";
                return Err(Invalid::new("encoding", format!("`{label}` is not a WHATWG label, such as {examples}")));
            }
        }
        Ok(decoding)
    }
}

impl<C: Into<Codec>> EncodingOptions<C> {
    pub fn build(self, context: &Context) -> Result<Encoding, Invalid> {
        let plugin = context.codec.cloned().map(BatchWriter::new);
        Ok(Encoding { plugin, ..self.tuning.build(chosen(self.codec, context))? })
    }

    /// For a sink that writes one stream, in which a reader must be able to find the records.
    pub fn build_for_stream(self, context: &Context) -> Result<Encoding, Invalid> {
        let encoding = self.build(context)?;
        if encoding.codec.framing() == Framing::Whole {
            let why = "this codec's records are whole messages, which cannot be told apart in one stream";
            return Err(Invalid::new("codec", format!("{why}; send them with a `kafka`, `http` or `socket` sink")));
        }
        Ok(encoding)
    }
}

fn chosen(named: Option<impl Into<Codec>>, context: &Context) -> Codec {
    context.codec.map_or_else(|| named.map(Into::into).unwrap_or_default(), |plugin| Codec::Plugin(plugin.framing()))
}

impl CodecTuning {
    pub fn build(self, codec: Codec) -> Result<Encoding, Invalid> {
        let CodecTuning { delimiter: text, columns, escape_formulas, escape_newlines } = self;
        only_for_csv(
            codec,
            [
                ("delimiter", text.is_some()),
                ("columns", columns.is_some()),
                ("escape_formulas", escape_formulas.is_some()),
            ],
        )?;
        if escape_newlines.is_some() && codec != Codec::Text {
            return Err(Invalid::new("escape_newlines", "applies only with `codec: text`"));
        }
        let options = WriteOptions {
            delimiter: delimiter(text)?,
            columns,
            escape_formulas: escape_formulas.unwrap_or(true),
            escape_newlines,
        };
        Ok(Encoding { codec, options, plugin: None })
    }
}

fn only_for_csv<const N: usize>(codec: Codec, given: [(&'static str, bool); N]) -> Result<(), Invalid> {
    if codec.framing() == Framing::CsvRows {
        return Ok(());
    }
    Invalid::refuse_given(&given, "applies only with `codec: csv`")
}

fn delimiter(text: Option<String>) -> Result<Option<u8>, Invalid> {
    match text.as_deref().map(str::as_bytes) {
        None => Ok(None),
        Some(b"\\t") => Ok(Some(b'\t')),
        Some(&[byte]) if !b"\"\r\n".contains(&byte) => Ok(Some(byte)),
        Some(_) => Err(Invalid::new("delimiter", "must be one ASCII character, other than a quote or a line end")),
    }
}

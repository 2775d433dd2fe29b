//! Checks a codec: that it reads back what it writes, and survives records that make no sense.

use std::sync::Arc;

use serde_json::Value;

use super::report::{CheckStatus, PluginCheck};
use crate::node_type::PluginNodeType;
use headgate_data::codec::BatchFormat;
use headgate_data::event::{Batch, Builder, ERR, OUT, Output, json};
use headgate_model::node::{Stats, stats};

const ODD_RECORDS: [&[u8]; 6] = [b"", b" ", b"\0\0\0\0", b"\xff\xfe\\", b"{\"|=", &[b'9'; 70_000]];

impl PluginCheck {
    pub(super) fn exercise_codec(&mut self, node_type: &PluginNodeType, bound: &Value, events: &Batch) -> Option<()> {
        let stats = Arc::default();
        let [encoder, decoder] = ["encode", "decode"].map(|hook| node_type.format(bound, hook, &stats));
        let mut records = Batch::default();
        match encoder {
            Ok(codec) => records = self.convert("encode", &stats, events, true, |it, out| codec.encode(it, out))?,
            Err(why) => self.note("encode", CheckStatus::Skipped, why),
        }
        let codec = decoder.map_err(|why| self.note("decode", CheckStatus::Skipped, why)).ok()?;
        if !records.is_empty() {
            self.convert("decode", &stats, &records, true, |it, out| codec.decode(it, out))?;
        }
        let mut odd = Builder::default();
        for record in ODD_RECORDS {
            odd.push_opaque(record, 0);
        }
        self.convert("odd records", &stats, &odd.finish(Arc::default()), false, |it, out| codec.decode(it, out))
            .map(drop)
    }

    fn convert(
        &mut self,
        check: &'static str,
        stats: &Stats,
        input: &Batch,
        should_succeed: bool,
        convert: impl FnOnce(&Batch, &mut Output),
    ) -> Option<Batch> {
        let mut output = Output::new("", input, &[true; 2]);
        convert(input, &mut output);
        let mut produced = output.finish();
        let [results, errors] = [OUT, ERR].map(|port| produced[port].batch.take().unwrap_or_default());
        let has_crashed = stats.total(stats::WORKER_CRASHES) > 0;
        let mut reasons = errors.iter().map(|error| json::as_text(error.field("error").unwrap_or_default()));
        let (verdict, reason) = match reasons.find(|why| !has_crashed || why.contains("worker")) {
            reason if has_crashed => (CheckStatus::Failed, reason.unwrap_or("its worker crashed once".into()).into()),
            Some(reason) if should_succeed => (CheckStatus::Warning, format!("the first on err: {reason}")),
            _ => (CheckStatus::Ok, results.get(0).map(|it| excerpt(it.bytes())).unwrap_or_default()),
        };
        let counts = format!("{} on out, {} on err", results.len(), errors.len());
        self.note(check, verdict, if reason.is_empty() { counts } else { format!("{counts}; {reason}") });
        (!has_crashed).then_some(results)
    }
}

pub(super) fn excerpt(bytes: &[u8]) -> String {
    format!("the first is {}", json::excerpt(&String::from_utf8_lossy(bytes)))
}

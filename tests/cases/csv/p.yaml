sources:
  in: { type: file, path: input, codec: csv }
sinks:
  events: { type: file, from: in, path: out/events.jsonl }
  sheet: { type: file, from: in, path: out/sheet.csv, codec: csv }
  plain: { type: file, from: in, path: out/plain.tsv, codec: csv, delimiter: "\t", columns: [note, id], escape_formulas: false }
  dead: { type: file, from: in.err, path: out/errors.jsonl }

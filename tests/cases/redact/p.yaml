sources:
  in: { type: file, path: input }
operators:
  masked: { type: plugin, from: in, plugin: redact, options: { fields: [password] } }
sinks:
  out: { type: file, from: masked, path: out/masked.jsonl }

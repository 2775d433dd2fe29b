variables: { step: 5 }
sources:
  in: { type: file, path: input }
operators:
  count: { type: plugin, from: in, plugin: tally, options: { step: $step } }
sinks:
  out: { type: file, from: count, path: out/counted.jsonl }

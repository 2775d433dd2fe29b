sources:
  in: { type: file, path: input }
operators:
  typed:
    type: filter
    from: in
    where: keep IS NULL
    outputs:
      out: { schema: { id: int, at: "timestamp?", note: "string?" } }
sinks:
  out: { type: file, from: typed, path: out/fitting.jsonl }
  other: { type: file, from: typed.unmatched, path: out/unchecked.jsonl }
  dead: { type: file, from: typed.err, path: out/misfits.jsonl }

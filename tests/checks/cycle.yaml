sources:
  in: { type: stdin }
operators:
  a: { type: map, from: [in, c.err] }
  b: { type: map, from: a }
  c: { type: map, from: b }
sinks:
  out: { type: stdout, from: c }

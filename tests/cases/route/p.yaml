sources:
  in: { type: file, path: input }
operators:
  first: { type: route, from: in, routes: { high: n > 5, even: n % 2 = 0 } }
  every: { type: route, from: in, all: true, routes: { high: n > 5, even: n % 2 = 0 } }
  known: { type: filter, from: first, where: n > 1 }
sinks:
  a: { type: file, from: first.high, path: out/first-high.jsonl }
  b: { type: file, from: first.even, path: out/first-even.jsonl }
  c: { type: file, from: every.even, path: out/every-even.jsonl }
  d: { type: file, from: known.unmatched, path: out/unmatched.jsonl }
  e: { type: file, from: first.err, path: out/errors.jsonl }
  rest: { type: discard, from: [every, every.high, every.err, known] }

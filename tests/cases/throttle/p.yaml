sources:
  in: { type: file, path: input }
operators:
  limit: { type: throttle, from: in, key: user, rate: 2, per: 1000h }
sinks:
  out: { type: file, from: limit, path: out/passed.jsonl }
  rest: { type: file, from: limit.overflow, path: out/overflow.jsonl }

sources:
  in: { type: file, path: input }
operators:
  by_user: { type: split, from: in, percent: 50, key: user }
  sample: { type: split, from: in, percent: 25, seed: 7 }
sinks:
  a: { type: file, from: by_user, path: out/users.jsonl }
  b: { type: file, from: by_user.rest, path: out/other-users.jsonl }
  c: { type: file, from: sample, path: out/sample.jsonl }

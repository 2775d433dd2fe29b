sources:
  in: { type: file, path: input }
operators:
  edit:
    type: map
    from: in
    set:
      n: n * 2
      half: n / 2
      user.region: lower(user.country)
      from: META('file') LIKE '%input'
    remove: [token, "tags[1]"]
sinks:
  out: { type: file, from: edit, path: out/edited.jsonl }
  bad_events: { type: file, from: edit.err, path: out/bad-events.jsonl }
  bad_lines: { type: file, from: in.err, path: out/bad-lines.jsonl }

# Reads each file that a message such as {"path": "orders-17.jsonl"} announces. Its offset is committed once the whole
# file is delivered. Nothing outside `inbox` is read, whatever a message says.
sources:
  announcements:
    type: kafka
    brokers: "${env:KAFKA_BROKERS:-localhost:9092}"
    topics: ["${env:TOPIC:-new-files}"]
    group: "${env:TOPIC:-new-files}"
  scan: { type: file, path: $file, root: inbox, control: each }

operators:
  each:
    type: loop_start
    from: announcements
    per: event
    init: file = "inbox/" + string!(rows[0].path)
  mark: { type: map, from: scan, set: { file: $file } }
  done: { type: loop_end, from: mark, loop: each }

sinks:
  out: { type: file, from: done, path: out.jsonl }
  dead: { type: file, from: [announcements.err, each.err, scan.err], path: dead.jsonl }

tests:
  - name: each file is read in its turn, and a message without a path costs only itself
    steps:
      - send: { announcements: [{ path: a.jsonl }, { paht: b.jsonl }, { path: c.jsonl }] }
      - send: { scan: [{ id: 1 }] }
      - send: { scan: [{ id: 2 }] }
    expect:
      out: [{ id: 1, file: inbox/a.jsonl }, { id: 2, file: inbox/c.jsonl }]
      dead: [{ error: "init, line 1: string: expected string, got null", node: each, event: { paht: b.jsonl } }]

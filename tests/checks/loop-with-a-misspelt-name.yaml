sources:
  list: { type: inline, events: [] }
  scan: { type: file, path: $flie, control: each }
operators:
  each: { type: loop_start, from: list, init: file = "a" }
  done: { type: loop_end, from: scan, loop: each }
sinks:
  out: { type: stdout, from: done }

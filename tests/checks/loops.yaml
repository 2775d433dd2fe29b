sources:
  endless: { type: tick }
  list: { type: inline, events: [] }
  follow: { type: file, path: $file, follow: true, control: follows }
  scan: { type: file, path: $file, control: whole }
operators:
  whole: { type: loop_start, from: endless, init: file = "a" }
  whole_end: { type: loop_end, from: scan, loop: whole }
  follows: { type: loop_start, from: list, init: file = "a" }
  follows_end: { type: loop_end, from: follow, loop: follows }
  bypass: { type: loop_start, from: list, output: rows }
  bypass_end: { type: loop_end, from: [bypass, list], loop: bypass }
  cells: { type: loop_start, from: list, init: i = 0, output: i + 1 }
  cells_end: { type: loop_end, from: cells, loop: cells, update: emit(last), while: i }
  lonely: { type: loop_start, from: list }
sinks:
  out: { type: stdout, from: whole_end }

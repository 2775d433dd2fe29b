# Reads each file that is named on a line of `files.txt`, and marks its lines with the file's name and number.
sources:
  list: { type: file, path: files.txt, codec: text }
  scan: { type: file, path: $file, root: ., codec: text, control: each }

operators:
  each:
    type: loop_start
    from: list
    init: i = 0
    output: file = get!(rows, [i, "message"])
  mark: { type: map, from: scan, set: { file: $file, number: $i + 1 } }
  done: { type: loop_end, from: mark, loop: each, update: i = i + 1, while: i < length(rows) }

sinks:
  out: { type: stdout, from: done }

tests:
  - name: each file's lines get that file's name
    steps:
      - send: { list: [{ message: a.txt }, { message: b.txt }] }
      - send: { scan: [{ message: one }, { message: two }] }
      - send: { scan: [{ message: three }] }
      - end: true
    expect:
      out:
        - { message: one, file: a.txt, number: 1 }
        - { message: two, file: a.txt, number: 1 }
        - { message: three, file: b.txt, number: 2 }

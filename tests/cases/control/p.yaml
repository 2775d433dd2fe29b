control: knobs
variables: { min: 0, label: none }
sources:
  in: { type: file, path: input }
  knobs:
    type: inline
    events:
      - { "@time": 3000, min: 3 }
      - { "@time": 1000, min: 1, label: 7 }
operators:
  big: { type: filter, from: in, where: n >= $min }
  mark: { type: map, from: big, variables: { own: [1, 2] }, set: { label: $label, own: "$own[2]" } }
sinks:
  out: { type: file, from: mark, path: "out/${label}-$$.jsonl" }

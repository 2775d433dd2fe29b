variables: { min: 1 }
sources:
  in: { type: stdin }
  knobs: { type: tick }
operators:
  big: { type: filter, from: in, where: n > $min }
  stuck: { type: filter, from: knobs, control: knobs, where: $never }
tests:
  - name: spelling and key order do not count
    steps:
      - send: { in: [{ n: 2.0, cost: $5 }] }
    expect: { big: [{ cost: $5, n: 2 }] }
  - name: one missing, one changed and one too many
    steps:
      - send: { in: [{ n: 2 }, { n: 3 }, { n: 4 }, { n: 6 }, { n: 7, a: 1 }, { n: 8 }, { n: 9 }, { n: x }] }
    expect: { big: [{ n: 2 }, { n: 3 }, { n: 4 }, { n: 5 }, { n: 6 }, { n: 7, a: 2 }, { n: 8 }], big.unmatched: [] }
  - steps:
      - set: { min: many }
    expect: { big: [] }

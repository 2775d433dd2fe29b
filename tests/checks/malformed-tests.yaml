sources:
  in: { type: stdin }
tests:
  - { name: nothing expected, steps: [] }
  - { steps: [{ sned: {} }, { advance: soon }, { end: true, advance: 1s }, { send: { in: [1] } }], expetc: {} }

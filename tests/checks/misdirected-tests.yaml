sources:
  logs: { type: stdin }
sinks:
  out: { type: stdout, from: logs }
tests:
  - steps: [{ send: { log: [] } }, { end: true }, { send: { logs: [] } }]
    expect: { logs.errs: [], otu: [] }

sources:
  in: { type: stdin }
operators:
  first:
    type: script
    from: { in: in, back: second.unmatched }
    outputs: { retry: {} }
    script_for: { back: 'emit(., port: "retry")' }
    script: .
  second: { type: filter, from: [first, first.retry], where: ok }
sinks:
  out: { type: stdout, from: second }

variables: { step: 1, names: { a: Ada }, ratio: 0.5 }
sources:
  in: { type: stdin }
  knobs: { type: tick }
operators:
  count:
    type: script
    from: { in: in, reset: knobs }
    key: user
    ttl: 1m
    max_keys: 2
    outputs: { totals: {}, seen: {} }
    state: '{ "n": 0, "ids": [] }'
    script_for:
      reset: state.n = 0
    script: |
      state.n = state.n + $step
      state.ids = push(state.ids, .id)
      if .fails == true {
        emit({ "never": true }, port: "seen")
        assert!(false, "on purpose")
      }
      if .twice == true {
        emit([{ "id": .id }, { "id": .id }], port: "seen")
        abort
      }
      .n = state.n
    finish: 'emit({ "user": key(), "ids": state.ids }, port: "totals")'
  bind:
    type: script
    from: in
    script: |
      # $unknown in a comment, and in "$strings", is only text.
      state = "a local"
      . = { "name": get!($names, [.user]), "half": $ratio * 3, "at": now(), "text": "$step {{ state }}" }
  note: { type: script, from: in, script: '%tag = .user; emit(.); %tag = "later"; %gone = 1; del(%gone)' }
  fail: { type: script, from: note, script: 'assert!(.id != 2, "two")' }
  read: { type: map, from: [fail, fail.err], set: { tag: META('tag'), gone: META('gone') }, remove: [event, node, user] }
sinks:
  out: { type: discard, from: [count, count.totals, count.seen, bind, read] }

tests:
  - name: each key has its own state, which a handler and a variable can steer
    steps:
      - send: { in: [{ user: a }, { user: b }, { user: a }] }
      - send: { knobs: [{ user: a }] }
      - set: { step: 10 }
      - send: { in: [{ user: a }, { user: b }] }
    expect:
      count: [{ user: a, n: 1 }, { user: b, n: 1 }, { user: a, n: 2 }, { user: a, n: 10 }, { user: b, n: 11 }]

  - name: a failed run loses its emits and keeps its state, and an abort keeps its emits
    steps:
      - send: { in: [{ id: 1, fails: true }, { id: 2, twice: true }, { id: 3 }] }
    expect:
      count: [{ id: 3, n: 3 }]
      count.seen: [{ id: 2 }, { id: 2 }]
      count.err: [{ error: "script, line 5: assert: on purpose", node: count, event: { id: 1, fails: true } }]

  - name: keys are bounded, expire, and are finished one by one
    steps:
      - send: { in: [{ user: a, id: 1 }, { user: b, id: 2 }, { user: c, id: 3 }] }
      - advance: 40s
      - send: { in: [{ user: b, id: 4 }] }
      - advance: 40s
      - send: { in: [{ user: c, id: 5 }] }
      - end: true
    expect:
      count.err:
        - { error: "there are already 2 keys; raise `max_keys`, or set `when_full: evict`", node: count, event: { user: c, id: 3 } }
      count.totals: [{ user: b, ids: [2, 4] }, { user: c, ids: [5] }]

  - name: variables are bound with their defaults' types, and the clock is the engine's
    steps:
      - set: { names.b: Bo, ratio: 2 }
      - advance: 90s
      - send: { in: [{ user: b }] }
    expect:
      bind: [{ name: Bo, half: 6.0, at: "2026-01-01T00:01:30Z", text: "$step a local" }]

  - name: metadata is what it was at each emit, and follows an event to err
    steps:
      - send: { in: [{ user: a, id: 1 }] }
      - send: { in: [{ user: b, id: 2 }] }
    expect:
      read:
        - { id: 1, tag: a, gone: null }
        - { id: 1, tag: later, gone: null }
        - { error: "script, line 1: assert: two", tag: b, gone: null }
        - { error: "script, line 1: assert: two", tag: later, gone: null }

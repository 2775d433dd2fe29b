variables: { ttl: 1m }
sources:
  lines: { type: tick }
  orders: { type: tick }
  visits: { type: tick }
  mixed: { type: tick }
operators:
  traces:
    type: script
    from: lines
    key: host
    ttl: $ttl
    max_keys: 2
    when_full: evict
    state: '{ "text": "" }'
    script: |
      state.text = state.text + string!(.line)
      abort
    expire: |
      assert!(state.text != "bad", "not this one")
      emit({ "host": key(), "text": state.text })
    finish: 'emit({ "host": key(), "text": state.text, "last": true })'
  unpaid:
    type: script
    from: orders
    key: order
    ttl: 1m
    state: '{ "paid": false, "reminders": 0 }'
    script: |
      if .kind == "placed" { expire_in(900) }
      if .kind == "paid" { state.paid = true; expire_in(null) }
      abort
    expire: |
      if !state.paid {
        state.reminders = state.reminders + 1
        emit({ "order": key(), "reminder": state.reminders })
        if state.reminders < 2 { expire_in(0.5) }
      }
  totals:
    type: script
    from: visits
    state: |
      expire_in(10)
      { "n": 0 }
    script: |
      state.n = state.n + 1
      abort
    expire: emit(state)
  counted: { type: script, from: mixed, key: k, state: "0", script: "state = state + 1; .n = state" }
  limited: { type: throttle, from: mixed, key: k, rate: 1, per: 1h }
  why: { type: map, from: traces.err, set: { failed: "error LIKE 'expire, line 1: %not this one; the key is %a%'" }, remove: [node, error] }
tests:
  - name: it runs exactly when ttl has passed since the key's last event, and the key then starts afresh
    steps:
      - send: { lines: [{ host: a, line: "1" }, { host: b, line: "2" }] }
      - advance: 59s
      - send: { lines: [{ host: a, line: "3" }] }
      - advance: 1s
      - send: { lines: [{ host: b, line: "4" }] }
      - advance: 59s
    expect: { traces: [{ host: b, text: "2" }, { host: a, text: "13" }] }
  - name: it runs for the key that eviction forgets, and finish for those that are left
    steps:
      - send: { lines: [{ host: a, line: "1" }, { host: b, line: "2" }, { host: a, line: "3" }, { host: c, line: "4" }] }
      - end: true
    expect:
      traces: [{ host: b, text: "2" }, { host: a, text: "13", last: true }, { host: c, text: "4", last: true }]
  - name: a shorter ttl applies to the keys that are there
    steps:
      - send: { lines: [{ host: a, line: "1" }] }
      - advance: 10s
      - set: { ttl: 5s }
    expect: { traces: [{ host: a, text: "1" }] }
  - name: a run that fails is reported, and its key is forgotten all the same
    steps:
      - send: { lines: [{ host: a, line: bad }] }
      - advance: 1h
      - end: true
    expect: { traces: [], why: [{ event: null, failed: true }] }
  - name: a deadline replaces ttl, and later events do not move it
    steps:
      - send: { orders: [{ order: 1, kind: placed }] }
      - advance: 899s
      - send: { orders: [{ order: 1, kind: viewed }] }
      - advance: 1s
    expect: { unpaid: [{ order: 1, reminder: 1 }] }
  - name: expire can set a new deadline, and null gives a key back to ttl
    steps:
      - send: { orders: [{ order: 1, kind: placed }, { order: 2, kind: placed }, { order: 1, kind: paid }] }
      - advance: 61s
      - send: { orders: [{ order: 1, kind: viewed }] }
      - advance: 839s
      - advance: 1h
    expect:
      unpaid:
        - { order: 1, reminder: 1 }
        - { order: 1, reminder: 2 }
        - { order: 2, reminder: 1 }
        - { order: 2, reminder: 2 }
  - name: a script without a key has one deadline
    steps:
      - send: { visits: [{}, {}] }
      - advance: 9s
      - send: { visits: [{}] }
      - advance: 1s
      - send: { visits: [{}] }
      - advance: 10s
    expect: { totals: [{ n: 3 }, { n: 1 }] }
  - name: equal numbers are one key
    steps:
      - send: { mixed: [{ k: 1 }, { k: 1.0 }, { k: "1" }] }
    expect:
      counted: [{ k: 1, n: 1 }, { k: 1.0, n: 2 }, { k: "1", n: 1 }]
      limited.overflow: [{ k: 1.0 }]

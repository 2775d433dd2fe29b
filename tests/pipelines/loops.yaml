sources:
  jobs: { type: tick }
  prices: { type: inline, events: [], control: batch }
  orders: { type: tick }
  ceiling: { type: tick }
operators:
  outer: { type: loop_start, from: jobs, per: event, init: 'i = 0; name = rows[0].name', output: '{ "outer": i }', max_iterations: 3 }
  inner: { type: loop_start, from: outer, init: i = 10, output: '[{ "from": rows[0].outer }, { "from": "second" }]' }
  number: { type: script, from: inner, state: "0", script: state = state + 1; .n = state }
  mark: { type: map, from: number, set: { i: $i, name: $name } }
  inner_end: { type: loop_end, from: mark, loop: inner, update: i = i + 1, while: i < 12 }
  first: { type: filter, from: inner_end, where: n = 1 }
  again: { type: map, from: first, set: { outer_i: $i } }
  outer_end: { type: loop_end, from: again, loop: outer, update: i = i + 1, while: 'i < to_int!(rows[0].times)' }

  # A value that is worked out in the block reaches the whole block, for that iteration only.
  batch: { type: loop_start, from: orders, per: event }
  top:
    type: script
    from: prices
    state: "0"
    script: if to_int!(.price) > state { state = to_int!(.price) }; abort
    finish: 'if state > 0 { emit({ "top": state }) }'
  best: { type: filter, from: prices, control: [top, ceiling], variables: { top: -1 }, where: price = $top OR price = 0 }
  show: { type: map, from: best, variables: { top: -1, most: 0 }, set: { top: $top, most: $most } }
  batch_end: { type: loop_end, from: show, loop: batch }
  total: { type: script, from: batch_end, state: "0", script: state = state + 1; abort, finish: 'emit({ "rows": state })' }
sinks:
  out: { type: discard, from: [outer_end, total] }

tests:
  - name: loops nest, inner names hide outer ones, and state is fresh in each iteration
    steps:
      - send: { jobs: [{ name: a, times: 2 }, { name: b, times: 1 }] }
    expect:
      outer_end:
        - { from: 0, n: 1, i: 10, name: a, outer_i: 0 }
        - { from: 0, n: 1, i: 11, name: a, outer_i: 0 }
        - { from: 1, n: 1, i: 10, name: a, outer_i: 1 }
        - { from: 1, n: 1, i: 11, name: a, outer_i: 1 }
        - { from: 0, n: 1, i: 10, name: b, outer_i: 0 }
        - { from: 0, n: 1, i: 11, name: b, outer_i: 0 }

  - name: a runaway and a failing cell each cost only their event
    steps:
      - send: { jobs: [{ times: 100 }, { times: many }, { times: 1 }] }
    expect:
      outer.err:
        - { error: "the loop has not ended after 3 iterations, which is its `max_iterations`", node: outer, event: { times: 100 } }
      outer_end.err:
        - error: 'while, line 1: to_int: Invalid integer "many": invalid digit found in string'
          node: outer_end
          event: { times: many }
      outer: [{ outer: 0 }, { outer: 1 }, { outer: 2 }, { outer: 0 }, { outer: 0 }]

  - name: values fed inside a block are in step with its data, and what follows the loop sees one end
    steps:
      - send: { ceiling: [{ most: 7 }] }
      - send: { orders: [{}, {}, {}] }
      - send: { prices: [{ price: 3 }, { price: 9 }, { price: 4 }] }
      - send: { prices: [{ price: 2 }, { price: 1 }] }
      - send: { prices: [{ price: 0 }] }
      - end: true
    expect:
      batch_end: [{ price: 9, top: 9, most: 7 }, { price: 2, top: 2, most: 7 }, { price: 0, top: -1, most: 7 }]
      total: [{ rows: 3 }]

  - name: no input means no iteration
    steps:
      - send: { prices: [{ price: 0 }] }
      - end: true
    expect: { batch_end: [], total: [{ rows: 0 }] }

# Two daemons share one quota of events a second, and move it to whichever is busier. Start one with the defaults, and
# the other with:
#
#   TRAFFIC_PORT=9661 OWN_PORT=9662 OTHER_PORT=9652 headgate run quota-balancing.yaml
#
# A daemon only ever gives quota away, and tells the other how much it has given in all. So a datagram that is lost or
# repeated cannot raise the sum. With a `data_dir`, those totals outlast a restart.
variables:
  share: 50
  other: "udp://127.0.0.1:${env:OTHER_PORT:-9662}"

sources:
  traffic: { type: socket, listen: "tcp://127.0.0.1:${env:TRAFFIC_PORT:-9651}" }
  talk: { type: socket, listen: "udp://127.0.0.1:${env:OWN_PORT:-9652}" }
  clock: { type: tick, every: "${env:EVERY:-1s}" }

operators:
  apply:
    type: script
    from: { in: traffic, config: balance.config }
    state: '{ "quota": $share }'
    script_for:
      config: state.quota = to_int!(.quota)
    script: "%rate = state.quota"

  limit: { type: throttle, from: apply, rate: META('rate'), metrics_every: "${env:EVERY:-1s}" }

  balance:
    type: script
    from: { in: talk, counts: limit.metrics, clock: clock }
    outputs: { config: {}, say: {} }
    state: '{ "wanted": 0.0, "given": 0, "received": 0 }'
    script_for:
      # The rate that would have passed with no limit, smoothed.
      counts: |
        events = to_float!(.out.out) + to_float!(.out.overflow)
        state.wanted = state.wanted * 0.5 + (events * 500.0 / to_float!(.interval_ms) ?? 0.0)
      clock: |
        %peer = $other
        emit({ "is_question": true, "wanted": state.wanted, "given": state.given }, port: "say")
    script: |
      if to_int!(.given) > state.received { state.received = to_int!(.given) }
      quota = $share + state.received - state.given

      # Each side keeps a little, so that it can get going again.
      fair = to_int(round(2.0 * $share * (state.wanted + 1.0) / (state.wanted + to_float!(.wanted) + 2.0) ?? 0.0))
      if fair < 1 { fair = 1 }
      if quota > fair {
        state.given = state.given + quota - fair
        quota = fair
      }
      emit({ "quota": quota }, port: "config")
      if .is_question == true { emit({ "wanted": state.wanted, "given": state.given }, port: "say") }
      abort

sinks:
  out: { type: file, from: limit, path: passed.jsonl }
  quotas: { type: file, from: balance.config, path: quotas.jsonl }
  peer: { type: socket, from: balance.say, to: "%peer" }

tests:
  - name: the quieter daemon gives quota away, once, and limits itself at once
    steps:
      - send: { traffic: [{}, {}] }
      - advance: 1s
      - send: { talk: [{ is_question: true, wanted: 98, given: 0 }, { wanted: 98, given: 0 }] }
      - advance: 1s
      - send: { traffic: [{ n: 1 }, { n: 2 }, { n: 3 }] }
    expect:
      quotas: [{ quota: 2 }, { quota: 2 }]
      peer: [{ wanted: 1.0, given: 48 }]
      limit.overflow: [{ n: 3 }]

  - name: a gift counts once, however often it is mentioned
    steps:
      - send: { traffic: [{}, {}, {}, {}, {}, {}] }
      - advance: 1s
      - send: { talk: [{ wanted: 0, given: 30 }, { wanted: 0, given: 30 }, { wanted: 0, given: 10 }] }
      - send: { clock: [{ tick: 0 }] }
    expect:
      quotas: [{ quota: 80 }, { quota: 80 }, { quota: 80 }]
      peer: [{ is_question: true, wanted: 3.0, given: 0 }]

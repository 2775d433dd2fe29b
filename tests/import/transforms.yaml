sources:
  app: {type: stdin}
transforms:
  parse:
    type: remap
    inputs: [app]
    source: |
      # Neither ${IN_A_COMMENT} nor "get_env_var!("X")" is read.
      . |= object!(parse_json!(.message))
      .zone = get_env_var("NO_SUCH_ZONE") ?? "nowhere"
      .site = "${NO_SUCH_SITE:-lab}/$$HOME"
      .limit = ${NO_SUCH_LIMIT:-5} + 1
      .code = "${NO_SUCH_CODE:-1.0}"
      time = .timestamp
      .second = to_int!(.timestamp) - to_unix_timestamp!(time)
      .day = format_timestamp!(.timestamp, "%F")
      .masked = replace(string!(.message), r'(\d)\d', "$${1}x")
  strict:
    type: remap
    inputs: [parse]
    drop_on_error: true
    reroute_dropped: true
    source: |
      if .level == "debug" { abort "too quiet" }
      .id = int!(.id)
  lenient:
    type: remap
    inputs: [parse]
    drop_on_abort: false
    source: .seen = true; abort
  loud:
    type: filter
    inputs: [strict]
    condition: {type: vrl, source: .level == "error"}
  ways:
    type: route
    inputs: ["stri*"]
    route:
      web: starts_with!(.path, "/")
      metrics: .id > 5 ?? false
  first:
    type: exclusive_route
    inputs: [parse]
    routes:
      - {name: one, condition: exists(.a)}
      - {name: two, condition: {type: is_log}}
  some:
    type: sample
    inputs: [parse]
    rate: 3
    exclude: .level == "error"
  slow:
    type: throttle
    inputs: [parse]
    threshold: 1
    window_secs: 60
    key_field: "{{ user.name }}"
    exclude: .level == "error"
  once:
    type: dedupe
    inputs: [parse]
    fields: {match: [user.name, id]}
sinks:
  screen:
    type: console
    inputs: [lenient, loud, "ways.*", "first.*", some, slow, once]
    encoding: {codec: json}
tests:
  - name: the environment and the time are read
    inputs: [{insert_at: parse, value: '{"n":12}'}]
    outputs:
      - extract_from: parse
        conditions:
          - assert_eq!([.zone, .site, .limit, .day, .masked], ["nowhere", "lab/$$HOME", 6, "2026-01-01", "{\"n\":1x}"])
          - assert_eq!([.code, .second], ["1.0", 0])
          - assert_eq!(.timestamp, t'2026-01-01T00:00:00Z')
  - name: a failed or aborted event goes on as it arrived
    inputs: [{insert_at: parse, type: raw, value: not json}]
    outputs:
      - {extract_from: lenient, conditions: ['!exists(.seen) && !exists(.zone) && .message == "not json"']}
  - name: dropped events are rerouted
    inputs:
      - {insert_at: strict, type: log, log_fields: {level: debug}}
      - {insert_at: strict, type: log, log_fields: {id: x}}
    outputs:
      - extract_from: strict.dropped
        conditions:
          - .level == "debug" && .metadata.dropped.reason == "abort" && .metadata.dropped.message == "too quiet"
          - .id == "x" && .metadata.dropped.reason == "error" && .metadata.dropped.component_id == "strict"
    no_outputs_from: [strict, loud]
  - name: a route whose condition fails does not match, and the others still do
    inputs: [{insert_at: ways, type: log, log_fields: {id: 6}}]
    outputs: [{extract_from: ways.metrics}]
    no_outputs_from: [ways.web, ways._unmatched]
  - name: an exclusive route takes the first match
    inputs: [{insert_at: first, type: vrl, source: '. = {"a": 1 + 1}'}]
    outputs: [{extract_from: first.one, conditions: [.a == 2]}]
    no_outputs_from: [first.two, first._unmatched]
  - name: a sample is marked, and an excluded event is not
    inputs:
      - {insert_at: some, type: log, log_fields: {id: 1}}
      - {insert_at: some, type: log, log_fields: {id: 2, level: error}}
    outputs:
      - {extract_from: some, conditions: ['.id == 1 && .sample_rate == "3"', .id == 2 && !exists(.sample_rate)]}
  - name: a throttle counts each key, and spares excluded events
    inputs:
      - {insert_at: slow, type: log, log_fields: {user.name: a}}
      - {insert_at: slow, type: log, log_fields: {user.name: b}}
      - {insert_at: slow, type: log, log_fields: {user.name: a, level: error, "tags[1]": x}}
    outputs:
      - {extract_from: slow, conditions: ['.user.name == "b"', '.level == "error" && .tags == [null, "x"]']}

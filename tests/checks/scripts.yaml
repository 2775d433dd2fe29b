sources:
  in: { type: stdin }
operators:
  types:
    type: script
    from: in
    state: '{ "n": 0 }'
    script: |
      # Line numbers count from the top of this file.
      if .odd == true { state.n = "text" }
      .n = state.n + 1
      .name = upcase(.name)
  ports: { type: script, from: in, outputs: { chart: {} }, script: 'emit(., port: "chrat"); emit(., port: string!(.to))' }
  syntax: { type: script, from: in, script: ".a = 1\n.b = (2 +" }
  handler: { type: script, from: { config: in }, script_for: { confg: . }, script: . }
  missing: { type: script, from: in, state: "0" }
  variable: { type: script, from: in, variables: { limit: 1 }, script: .a = $limt }
  assigns: { type: script, from: in, variables: { limit: 1 }, script: $limit = 2 }
  keyed: { type: script, from: in, key: user, script: . }
  outside: { type: script, from: in, script: '.home = get_env_var!("HOME")' }
  unquoted: { type: script, from: in, state: { n: 0 }, script: . }
  file: { type: script, from: in, script_file: nowhere.vrl }
sinks:
  out: { type: stdout, from: types }

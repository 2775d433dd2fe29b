tables:
  owners: { path: owners.csv, key: [service, zone] }
  keyless: { path: owners.csv }
  geo: { path: geo.mmdb, key: ip }
  cities: { path: geo.mmdb, delimiter: ";" }
  lines: { path: owners.txt, key: message, codec: text }
  both: { path: owners.csv, from: logs, key: id }
  typed: { type: file, path: owners.csv, key: id }
  moving: { from: logs, key: $field }
  logs: { from: logs, key: id }
sources:
  logs: { type: stdin }
operators:
  tag:
    type: map
    from: logs
    set:
      misspelt: "lookup('ownres', service)"
      unquoted: "lookup(owners, service)"
      narrow: "lookup('owners', ARRAY[service])"
      short: "lookup('owners')"
  enrich: { type: script, from: logs, script: '.a = get_enrichment_table_record!("ownres", {"service": .service})' }
  computed: { type: script, from: logs, script: '.a = get_enrichment_table_record!(.table, {"service": .service})' }
sinks:
  out: { type: stdout, from: [tag, enrich, computed, owners] }
tests:
  - steps:
      - { advance: 1s, metadata: { file: a.log } }
      - { send: { logs: [{}] }, metadata: { kafka: { kye: a } } }
    expect: { out: [] }

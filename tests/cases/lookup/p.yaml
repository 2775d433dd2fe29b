tables:
  owners: { from: inventory, key: service }
sources:
  in: { type: file, path: input }
  inventory:
    type: inline
    events: [{ service: cart, team: pay }, { service: 7, team: core }, { service: cart, team: ship }]
operators:
  tag: { type: map, from: in, set: { team: "lookup('owners', service, 'team')" } }
  whole: { type: script, from: tag, script: '.owner = get_enrichment_table_record!("owners", {"service": .service})' }
sinks:
  out: { type: file, from: whole, path: out/out.jsonl }
  dead: { type: file, from: [tag.err, whole.err], path: out/errors.jsonl }

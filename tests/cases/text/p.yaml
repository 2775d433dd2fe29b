sources:
  lines: { type: file, path: input, codec: text }
operators:
  parse:
    type: map
    from: lines
    set:
      level: regexp_extract(message, '^(\w+)', 1)
      message: regexp_replace(message, '(\w+) (?<tail>.*)', '$tail-$1')
sinks:
  events: { type: file, from: parse, path: out/events.jsonl }
  text: { type: file, from: parse, path: out/lines.txt, codec: text }

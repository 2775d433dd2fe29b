daemon: { listn: "127.0.0.1:1" }
sources:
  logs: { type: fiel, path: a }
  more: { type: file, path: a, folow: true, include: b, codec: jsno }
  wrong: { type: filter }
operators:
  big: { type: filter, from: log, where: id > 1 }
  odd: { type: filter, from: big.unmatchd, wher: id > 1 }
  sum: { type: map, from: { left: odd }, set: { n: lowr(a) } }
  own: { type: plugin, from: big, plugin: tally, options: { stpe: 1 } }
  gone: { type: plugin, from: big, plugin: absent }
sinks:
  out: { type: stdout, from: [big, big], buffer: { when_full: wait, max_size: lots } }
  after: { type: discard, from: out }
transforms: {}

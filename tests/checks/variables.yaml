variables: { threshold: 1, 9lives: 2, secret: "${env:NOT_SET_ANYWHERE}" }
sources:
  web: { type: http, listen: $address }
  beat: { type: tick, count: 7.5, every: 1M }
operators:
  big: { type: filter, from: $upstream, where: id > $treshold }
  sort: { type: route, from: beat, routes: { $name: "true" } }
  own: { type: plugin, from: beat, plugin: $which }
  slow: { type: throttle, from: beat, rate: $rate, variables: { rate: -1 } }
  wide: { type: throttle, from: beat, rate: 1, max_keys: 5 }
sinks:
  out: { type: $kind, from: beat, control: $knobs }

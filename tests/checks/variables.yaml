variables: { threshold: 1, 9lives: 2, secret: "${env:NOT_SET_ANYWHERE}" }
sources:
  web: { type: http, listen: $address }
  beat: { type: tick, count: 7.5, every: 1M }
operators:
  big: { type: filter, from: $upstream, where: id > $treshold }
  sort: { type: route, from: beat, routes: { $name: "true" } }
  own: { type: plugin, from: beat, plugin: $which }
sinks:
  out: { type: $kind, from: beat, control: $knobs }

sources:
  names: { type: socket, listen: "tcp://127.0.0.1:9000" }
  scan: { type: file, path: $file, control: names }
sinks:
  out: { type: stdout, from: scan }

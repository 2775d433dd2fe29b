# Needs pandas. From this folder: headgate run pipeline.yaml --hold --listen 127.0.0.1:9640, and then `headgate ui`.
name: report
sources:
  requests: { type: file, path: requests.csv, codec: csv, view: true }
operators:
  report:
    type: plugin
    from: requests
    plugin: ./report.py
    options: { quantile: 0.9 }
    view: true
sinks:
  out: { type: stdout, from: report }

# Needs pandas. From this folder: headgate run pipeline.yaml --hold --listen 127.0.0.1:9640, and then `headgate ui`.
name: report
sources:
  requests: { type: file, path: requests.csv, codec: csv }
operators:
  report: { type: plugin, from: requests, plugin: ./report.py, options: { quantile: 0.9 } }
sinks:
  out: { type: stdout, from: report }

# Goes in /etc/headgate. Each other YAML, TOML, JSON or SQL file there is a pipeline, and starts when it is saved.
daemon:
  listen: 127.0.0.1:9640
  plugin_dir: /usr/local/lib/headgate

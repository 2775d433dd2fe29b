# Fetches every page of an API that answers {"items": […], "next": "cursor"}, and prints the items.
sources:
  once: { type: inline, events: [{}] }
  page: { type: http_get, url: "${env:API:-http://localhost:8080}/items?after=${cursor}", control: each }

operators:
  each: { type: loop_start, from: once, init: cursor = "", max_iterations: 10000 }
  done: { type: loop_end, from: page, loop: each, update: cursor = last.next, while: cursor != null }
  items: { type: script, from: done, script: . = array!(.items) }

sinks:
  out: { type: stdout, from: items }

tests:
  - name: it stops at the first page with no cursor
    steps:
      - send: { once: [{}] }
      - send: { page: [{ items: [{ id: 1 }, { id: 2 }], next: b }] }
      - send: { page: [{ items: [{ id: 3 }], next: null }] }
      - send: { page: [{ items: [{ id: 4 }] }] }
      - end: true
    expect:
      out: [{ id: 1 }, { id: 2 }, { id: 3 }]

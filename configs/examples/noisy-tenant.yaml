# Limits each tenant's events a second. To slow one down while it runs:
#
#   headgate set limits.acme=5
variables:
  limits: {}
  usual: 1000

sources:
  web: { type: http, listen: "127.0.0.1:9641" }

operators:
  limit:
    type: throttle
    from: web
    key: tenant
    rate: coalesce($limits[tenant], $usual)
    max_keys: 10000
    when_full: evict

sinks:
  out: { type: stdout, from: limit }

tests:
  - name: a limit slows one tenant at once, and no other
    steps:
      - set: { limits.acme: 1 }
      - send: { web: [{ tenant: acme, n: 1 }, { tenant: acme, n: 2 }, { tenant: zeta, n: 3 }, { tenant: zeta, n: 4 }] }
    expect:
      out: [{ tenant: acme, n: 1 }, { tenant: zeta, n: 3 }, { tenant: zeta, n: 4 }]
      limit.overflow: [{ tenant: acme, n: 2 }]

  - name: the allowance comes back with time, and at once when the limit is lifted
    steps:
      - set: { limits.acme: 1 }
      - send: { web: [{ tenant: acme, n: 1 }, { tenant: acme, n: 2 }] }
      - advance: 1s
      - send: { web: [{ tenant: acme, n: 3 }, { tenant: acme, n: 4 }] }
      - unset: limits.acme
      - send: { web: [{ tenant: acme, n: 5 }] }
    expect:
      out: [{ tenant: acme, n: 1 }, { tenant: acme, n: 3 }, { tenant: acme, n: 5 }]

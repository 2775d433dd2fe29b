//! The `postgres` sink's options, and a server that never answers. `tests/destinations` has the real server.

use std::net::TcpListener;

use crate::support::*;

fn config(options: &str) -> String {
    format!("sources: {{in: {{type: tick}}}}\nsinks: {{out: {{type: postgres, from: in, {options}}}}}")
}

#[test]
fn check_refuses_what_the_sink_would_not_honour_and_shows_no_password() {
    let sandbox = Sandbox::new();
    for (url, rest, part) in [
        ("postgres://u:hunter2@db/d?sslmode=allow", "table: t", "`sslmode=allow` is not supported"),
        ("postgres://u:hunter2@db/d?sslmode=verify-ca", "table: t", "needs `tls.ca`"),
        ("postgres://u:hunter2@db/d?sslrootcert=ca.pem", "table: t", "`sslrootcert` is not supported"),
        ("postgres://u:hunter2@db/d?gssencmode=require", "table: t", "`gssencmode`"),
        ("postgres://u:hunter2@db/d?sslmode=disable", "table: t, tls: {ca: ca.pem}", "`sslmode=disable`"),
        ("postgres://u:hunter2@db/d", "table: t, tls: {ca: ca.pem}", "cannot read"),
        ("postgres://u:x@hunter2@db/d", "table: t", "%40"),
        ("postgres://u:hunter2@/d", "table: t", "names no host"),
        ("host=db password=hunter2", "table: t", "must start with postgres://"),
        ("postgres://u:hunter2@db/d", "table: a.b.c", "`schema.table`"),
    ] {
        sandbox.write("url", url);
        sandbox.write("p.yaml", config(&format!("url: '${{file:url}}', {rest}")));
        let complaint = sandbox.refused("check p.yaml", 2);
        assert_has(&complaint, part);
        assert!(!complaint.contains("hunter2"), "{complaint}");
    }
}

#[test]
fn a_silent_server_is_given_up_and_named_without_the_password() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let mut sandbox = Sandbox::new();
    sandbox
        .start(&config(&format!("url: 'postgres://u:hunter2@{address}/d?password=hunter2', table: t, timeout: 200ms")));
    sandbox.wait_for_error("out", &format!("{address}: no answer within 200ms"));
    let shown = sandbox.node("out").to_string() + &sandbox.cli("explain p.yaml") + &sandbox.text("log");
    assert_has(&shown, "PostgresSink(");
    assert!(!shown.contains("hunter2"), "{shown}");
}

//! The `file` source with `s3://` and with Parquet: its options, credentials, and failures that need a mock.
//! tests/destinations has the real server and the real files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::web::{Request, Server};
use crate::support::*;

const KEY: &str = ", access_key_id: key-of-options, secret_access_key: secret-of-options";
const CONTENT: &str = "{\"id\":0}\n";

fn listing(keys: &[&str]) -> (&'static str, String) {
    let details = "<Size>9</Size><LastModified>2026-01-01T00:00:00Z</LastModified><ETag>\"one\"</ETag>";
    let objects: String = keys.iter().map(|key| format!("<Contents><Key>{key}</Key>{details}</Contents>")).collect();
    ("200 OK", format!("<ListBucketResult>{objects}</ListBucketResult>"))
}

fn is_listing(request: &Request) -> bool {
    request.head.contains("list-type=2")
}

/// The answers of a bucket with the one object `a.jsonl`.
fn bucket(request: &Request) -> (&'static str, String) {
    let headers = "206 Partial\r\nContent-Range: bytes 0-8/9\r\nETag: \"one\"";
    if is_listing(request) { listing(&["a.jsonl"]) } else { (headers, CONTENT.into()) }
}

fn pipeline(server: &Server, s3: &str, source: &str) -> String {
    let source = format!("{{type: file, path: 's3://logs/*.jsonl', s3: {{endpoint: '{}'{s3}}}{source}}}", server.url);
    format!("sources: {{in: {source}}}\nsinks: {{out: {{type: file, from: in, path: out.jsonl}}}}")
}

/// A sandbox with none of this machine's AWS settings, in which `roles` stands for every service with credentials.
fn sandbox_with(roles: &Server) -> Sandbox {
    let mut sandbox = Sandbox::new();
    for name in std::env::vars().map(|(name, _)| name).filter(|name| name.starts_with("AWS_")) {
        sandbox.env.push((name.leak(), String::new()));
    }
    sandbox.env.push(("HOME", sandbox.path("").display().to_string()));
    sandbox.env.push(("AWS_EC2_METADATA_SERVICE_ENDPOINT", roles.url.clone()));
    sandbox.env.push(("AWS_ENDPOINT_URL_STS", format!("{}/sts", roles.url)));
    sandbox
}

fn roles() -> Server {
    Server::new(|request| {
        let role = |name| {
            let (key, expiry) = (format!("key-of-{name}"), "2999-01-01T00:00:00Z");
            json!({"AccessKeyId": key, "SecretAccessKey": "s", "Token": "t", "Expiration": expiry}).to_string()
        };
        let body = match request.head.split(' ').nth(1).unwrap() {
            "/latest/api/token" => "metadata-token".into(),
            "/latest/meta-data/iam/security-credentials/" => "role".into(),
            "/latest/meta-data/iam/security-credentials/role" => role("instance"),
            "/container" if request.head.contains("authorization: container-token\r\n") => role("container"),
            path if path.starts_with("/sts") && path.contains("WebIdentityToken=web-token") => {
                "<R><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>key-of-web</AccessKeyId>\
                 <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>\
                 <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></R>"
                    .into()
            }
            _ => return ("403 Forbidden", String::new()),
        };
        ("200 OK", body)
    })
}

#[test]
fn each_source_of_credentials_goes_before_the_later_ones() {
    let (server, roles) = (Server::new(bucket), roles());
    let mut sandbox = sandbox_with(&roles);
    let signed = |sandbox: &Sandbox, s3: &str| {
        sandbox.run(&pipeline(&server, s3, ""), "", 0);
        server.requests().pop().unwrap().head
    };
    let head = signed(&sandbox, "");
    assert_has(&head, "Credential=key-of-instance/");
    assert_has(&head, "/us-east-1/s3/");
    assert_has(&head, "x-amz-security-token: t\r\n");

    sandbox.env.push(("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/container", roles.url)));
    sandbox.env.push(("AWS_CONTAINER_AUTHORIZATION_TOKEN", "container-token".into()));
    let asked = roles.requests().len();
    assert_has(&signed(&sandbox, ""), "Credential=key-of-container/");
    assert_eq!(roles.requests().len(), asked + 1, "the credentials serve both requests");
    sandbox.write("container-token", "container-token\n");
    sandbox.env.push(("AWS_CONTAINER_AUTHORIZATION_TOKEN", "stale".into()));
    sandbox.env.push(("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "container-token".into()));
    assert_has(&signed(&sandbox, ""), "Credential=key-of-container/");

    let profile = |name| format!("[{name}]\r\naws_access_key_id = key-of-{name} # note\r\naws_secret_access_key=s\r\n");
    sandbox.write(".aws/credentials", profile("default") + &profile("other"));
    sandbox.write(".aws/config", "[profile other]\nregion = eu-west-3\n");
    assert_has(&signed(&sandbox, ""), "Credential=key-of-default/");
    sandbox.env.push(("AWS_PROFILE", "other".into()));
    let head = signed(&sandbox, "");
    assert_has(&head, "Credential=key-of-other/");
    assert_has(&head, "/eu-west-3/s3/");

    sandbox.write("web-token", "web-token");
    sandbox.env.extend([("AWS_WEB_IDENTITY_TOKEN_FILE", "web-token".into()), ("AWS_ROLE_ARN", "arn:role".into())]);
    assert_has(&signed(&sandbox, ""), "Credential=key-of-web/");

    sandbox.env.extend([("AWS_ACCESS_KEY_ID", "key-of-env".into()), ("AWS_SECRET_ACCESS_KEY", "s".into())]);
    assert_has(&signed(&sandbox, ""), "Credential=key-of-env/");
    assert_has(&signed(&sandbox, KEY), "Credential=key-of-options/");
    assert!(!signed(&sandbox, ", anonymous: true").contains("authorization"));
    assert_eq!(sandbox.text("out.jsonl"), CONTENT.repeat(9));
}

#[test]
fn a_source_of_credentials_that_fails_is_named_and_not_passed_over() {
    let (server, roles) = (Server::new(bucket), roles());
    let container = format!("{}/container", roles.url);
    for (settings, reason) in [
        (&[("AWS_EC2_METADATA_DISABLED", "true")][..], "no S3 credentials: set `s3.access_key_id`"),
        (&[("AWS_ACCESS_KEY_ID", "key")], "go together"),
        (&[("AWS_ACCESS_KEY_ID", "k\ney"), ("AWS_SECRET_ACCESS_KEY", "s")], "a character that HTTP forbids"),
        (&[("AWS_PROFILE", "missing")], "`missing` of AWS_PROFILE does not exist"),
        (&[("AWS_PROFILE", "admin")], "uses `role_arn`"),
        (&[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container)], "from the container's role: 403"),
        (&[("AWS_WEB_IDENTITY_TOKEN_FILE", "token"), ("AWS_ROLE_ARN", "arn")], "from the web identity: 403"),
    ] {
        let mut sandbox = sandbox_with(&roles);
        sandbox.write(".aws/config", "[profile admin]\nrole_arn = arn\n");
        sandbox.write("token", "expired-token");
        sandbox.env.extend(settings.iter().map(|&(name, value)| (name, value.into())));
        let said = sandbox.run(&pipeline(&server, "", ""), "", 1).stderr;
        assert_has(&said, reason);
        assert!(!said.contains("expired-token"));
    }
    assert!(server.requests().is_empty());
    assert!(!roles.requests().iter().any(|request| request.head.contains("/latest/")));
}

#[test]
fn an_answer_becomes_a_short_reason_without_the_request_in_it() {
    let echo = "<Error><Code>SignatureDoesNotMatch</Code><Message>Check it.</Message>\
                <CanonicalRequest>x-amz-security-token:token-of-options</CanonicalRequest></Error>";
    for (status, body, reason) in [
        ("403 Forbidden", echo, "403 Forbidden: SignatureDoesNotMatch: Check it."),
        ("404 Not Found", "<Error><Code>NoSuchBucket</Code></Error>", "404 Not Found: NoSuchBucket"),
        ("301 Moved", "", "the bucket is in another region"),
        ("502 Bad Gateway", "<html>token-of-options</html>", "502 Bad Gateway"),
    ] {
        let server = Server::new(move |_| (status, body.into()));
        let config = pipeline(&server, &format!("{KEY}, session_token: token-of-options"), "");
        let said = Sandbox::new().run(&config, "", 1).stderr;
        assert_has(&said, &format!("cannot list s3://logs/*.jsonl: {}: {reason}", server.url));
        assert!(!said.contains("-of-options") && server.requests().len() <= 3, "{said}");
    }
}

#[test]
fn an_object_that_is_refused_shows_in_status_and_holds_up_no_other() {
    let is_allowed = Arc::new(AtomicBool::new(false));
    let switch = is_allowed.clone();
    let server = Server::new(move |request| match request {
        _ if is_listing(request) => listing(&["a.jsonl", "b.jsonl"]),
        _ if request.head.contains("/a.jsonl") && !switch.load(SeqCst) => ("403 Forbidden", String::new()),
        _ => bucket(request),
    });
    let mut sandbox = Sandbox::new();
    assert_has(&sandbox.run(&pipeline(&server, KEY, ""), "", 1).stderr, "cannot read s3://logs/a.jsonl");
    sandbox.start(&pipeline(&server, KEY, ", follow: true, poll_interval: 50ms"));
    sandbox.output(1);
    sandbox.wait_for_error("in", "cannot read s3://logs/a.jsonl");
    is_allowed.store(true, SeqCst);
    until(|| sandbox.node("in")["error"].is_null());
    sandbox.stop();
    assert_eq!(sandbox.text("out.jsonl"), CONTENT.repeat(2));
}

#[test]
fn a_failure_of_the_server_is_waited_out_and_is_not_taken_for_damage() {
    let is_up = Arc::new(AtomicBool::new(false));
    let switch = is_up.clone();
    let server = Server::new(move |request| {
        if is_listing(request) || switch.load(SeqCst) { bucket(request) } else { ("503 Busy", String::new()) }
    });
    let mut sandbox = Sandbox::new();
    sandbox.start(&format!("daemon: {{data_dir: data}}\n{}", pipeline(&server, KEY, ", follow: true")));
    sandbox.wait_for_error("in", "503");
    sandbox.stop();
    sandbox.resume();
    sandbox.wait_for_error("in", "503");
    is_up.store(true, SeqCst);
    assert_eq!(ids(&sandbox.output(1)), [0]);
    until(|| sandbox.node("in")["error"].is_null());
}

#[test]
fn an_object_that_is_replaced_after_the_listing_is_not_read_as_the_old_one() {
    let server = Server::new(|request| {
        if request.head.contains("if-match: \"one\"") { ("412 Changed", String::new()) } else { bucket(request) }
    });
    assert_has(&Sandbox::new().run(&pipeline(&server, KEY, ""), "", 1).stderr, "replaced or deleted");
}

#[test]
fn every_page_of_a_listing_is_read() {
    let server = Server::new(|request| match request {
        _ if request.head.contains("continuation-token=next") => listing(&["b.jsonl", "c.txt"]),
        _ if is_listing(request) => {
            let token = "<NextContinuationToken>next</NextContinuationToken></List";
            ("200 OK", listing(&["a.jsonl"]).1.replace("</List", token))
        }
        _ => bucket(request),
    });
    let sandbox = Sandbox::new();
    sandbox.run(&pipeline(&server, KEY, ""), "", 0);
    assert_eq!(sandbox.text("out.jsonl"), CONTENT.repeat(2));
}

#[test]
fn check_refuses_options_that_cannot_work() {
    let sandbox = Sandbox::new();
    for (source, reason) in [
        ("type: stdin, codec: parquet", "only the `file` source and the `archive` sink"),
        ("type: kafka, brokers: '127.0.0.1:1', topics: t, codec: parquet", "only the `file` source"),
        ("type: file, path: a, codec: parquet, encoding: gbk", "does not apply to Parquet"),
        ("type: file, path: a, codec: parquet, multiline: {start: a}", "does not apply to Parquet"),
        ("type: file, path: a, codec: parquet, delimiter: ';'", "only with `codec: csv`"),
        ("type: file, path: a, follow: true, poll_interval: 1s", "applies only with"),
        ("type: file, path: 's3://b/a', poll_interval: 1s", "applies only with"),
        ("type: file, path: a, s3: {region: a}", "needs a `path` that starts with `s3://`"),
        ("type: file, path: 's3://b/a', root: logs", "outside `root`"),
        ("type: file, path: ['s3://b/a', a]", "either files or one bucket"),
        ("type: file, path: ['s3://b/a', 's3://c/a']", "either files or one bucket"),
        ("type: file, path: 's3://b/a/'", "is a folder"),
        ("type: file, path: 's3://*/a'", "a bucket's name"),
        ("type: file, path: 's3://b/../a'", "cannot hold"),
        ("type: file, path: 's3://b/*', exclude: a/b", "must start with s3://b/"),
        ("type: file, path: 's3://b/a', s3: {access_key_id: a}", "needs both"),
        ("type: file, path: 's3://b/a', s3: {endpoint: '127.0.0.1:1'}", "http:// or https://"),
        ("type: file, path: 's3://b/a', s3: {region: 'a/b'}", "a region is a name"),
    ] {
        sandbox.write("p.yaml", format!("sources: {{in: {{{source}}}}}\nsinks: {{out: {{type: stdout, from: in}}}}"));
        assert_has(&sandbox.refused("check p.yaml", 2), reason);
    }
    sandbox
        .write("p.yaml", "sources: {in: {type: stdin}}\nsinks: {out: {type: file, from: in, path: a, codec: parquet}}");
    assert_has(&sandbox.refused("check p.yaml", 2), "only the `file` source and the `archive` sink");
}

//! Commands from another machine: TLS, named tokens, and what only the daemon's owner may do.

use crate::support::*;

fn config(daemon: &str) -> String {
    format!(
        "daemon: {{{daemon}}}
variables: {{min: 0}}
sources: {{t: {{type: tick, every: 1h}}}}
operators: {{f: {{type: filter, from: t, where: tick >= $min}}}}
sinks: {{out: {{type: discard, from: f}}}}"
    )
}

#[test]
fn a_token_has_its_access_until_a_reload_takes_it_away() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&config("tokens: {ci: {token: may-read, access: read}, deploy: {token: may-write, access: write}}"));
    sandbox.write("token", "\u{feff}may-write\r\n");
    let url = format!("--url http://127.0.0.1:{}", sandbox.port);
    sandbox.cli(&format!("set min=1 {url} --token-file token"));
    assert_eq!(sandbox.json(&format!("history {url} --token may-read"), 0)[0]["who"], "deploy");
    assert_has(&sandbox.refused(&format!("set min=2 {url} --token may-read"), 1), "`ci` may only read");
    for command in ["diff p.yaml", "shadow p.yaml", "rollback", "rewind t --to end", "backup saved"] {
        assert_has(&sandbox.refused(&format!("{command} {url} --token may-write"), 1), "only on its socket");
    }
    assert_has(&sandbox.refused("status --url http://edge-1.invalid:9640", 2), "unencrypted");
    assert_has(&sandbox.refused(&format!("status {url} --socket s"), 2), "either `--socket` or `--url`");
    assert_has(&sandbox.refused("status --token may-read", 2), "--url");
    sandbox.env.push(("HEADGATE_URL", format!("http://127.0.0.1:{}", sandbox.port)));
    sandbox.refused("backup saved", 1);
    sandbox.cli("diff p.yaml --socket s");
    sandbox.env.pop();
    sandbox.save("p.yaml", config(""));
    sandbox.cli("reload");
    sandbox.refused(&format!("status {url} --token may-read"), 1);
}

#[test]
fn the_listener_takes_tls() {
    let mut sandbox = Sandbox::new();
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=a -addext subjectAltName=IP:127.0.0.1";
    succeed(sandbox.command("openssl").args(request.split(' ')));
    sandbox.write(
        "p.yaml",
        config(&format!(
            "listen: '127.0.0.1:{}', tls: {{cert: cert.pem, key: key.pem, client_ca: cert.pem}}",
            sandbox.port
        )),
    );
    sandbox.daemon = sandbox.command(BINARY).args(["run", "p.yaml"]).stderr(std::process::Stdio::null()).spawn().ok();
    until(|| sandbox.command(BINARY).arg("vars").output().unwrap().status.success());
    let url = format!("--url https://127.0.0.1:{}", sandbox.port);
    sandbox.cli(&format!("set min=1 {url} --ca cert.pem --cert cert.pem --key key.pem"));
    assert_has(&sandbox.refused(&format!("vars {url}"), 1), "`--ca`");
    sandbox.refused(&format!("vars {url} --ca cert.pem"), 1);
    sandbox.refused(&format!("vars {}", url.replace("https", "http")), 1);
    assert_has(&sandbox.cli("ui"), "https://");
}

#[test]
#[ignore = "needs root"]
fn another_user_of_the_socket_may_set_but_not_back_up() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;
    let mut sandbox = Sandbox::new();
    sandbox.start(&config("data_dir: data"));
    for name in ["", "s"] {
        std::fs::set_permissions(sandbox.path(name), std::fs::Permissions::from_mode(0o777)).unwrap();
    }
    // The other user may be unable to reach the build folder.
    std::fs::copy(BINARY, sandbox.path("headgate")).unwrap();
    let as_nobody = |arguments: [&str; 2]| sandbox.command("./headgate").uid(65_534).args(arguments).output().unwrap();
    assert!(as_nobody(["set", "min=1"]).status.success());
    assert_eq!(sandbox.history("set")[0]["who"], "nobody");
    assert_has(&String::from_utf8_lossy(&as_nobody(["backup", "saved"]).stderr), "from root or its own user");
}

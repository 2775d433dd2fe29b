//! TLS and mutual TLS, with certificates made for the occasion.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use openssl::asn1::{Asn1Object, Asn1OctetString, Asn1Time};
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslConnector, SslMethod, SslStream, SslVersion};
use openssl::x509::extension::{
    AuthorityKeyIdentifier, BasicConstraints, SubjectAlternativeName, SubjectKeyIdentifier,
};
use openssl::x509::{X509, X509Extension, X509Name};

use crate::support::*;

/// Writes `NAME.pem` and `NAME.key`. Without an address it is an authority, which may vouch only for 127.0.0.0/30.
fn issue(
    sandbox: &Sandbox,
    name: &str,
    address: &str,
    issuer: Option<&(X509, PKey<Private>)>,
) -> (X509, PKey<Private>) {
    let make = || {
        let curve = EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?;
        sandbox.save(&format!("{name}.key"), curve.private_key_to_pem()?);
        let (key, mut subject, mut builder) = (PKey::from_ec_key(curve)?, X509Name::builder()?, X509::builder()?);
        subject.append_entry_by_text("CN", name)?;
        let subject = subject.build();
        builder.set_version(2).and(builder.set_subject_name(&subject)).and(builder.set_pubkey(&key))?;
        builder.set_issuer_name(issuer.map_or(&subject, |(certificate, _)| certificate.subject_name()))?;
        builder.set_not_before(&*Asn1Time::from_unix(0)?).and(builder.set_not_after(&*Asn1Time::days_from_now(1)?))?;
        builder.set_serial_number(&*openssl::bn::BigNum::from_u32(fastrand::u32(1..))?.to_asn1_integer()?)?;
        builder.append_extension(SubjectKeyIdentifier::new().build(&builder.x509v3_context(None, None))?)?;
        if let Some((issuer, _)) = issuer {
            let context = builder.x509v3_context(Some(issuer), None);
            builder.append_extension(AuthorityKeyIdentifier::new().keyid(true).issuer(true).build(&context)?)?;
        }
        if address.is_empty() {
            builder.append_extension(BasicConstraints::new().critical().ca().build()?)?;
            let permitted =
                Asn1OctetString::new_from_bytes(b"\x30\x0e\xa0\x0c\x30\x0a\x87\x08\x7f\0\0\0\xff\xff\xff\xfc")?;
            builder.append_extension(X509Extension::new_from_der(
                &*Asn1Object::from_str("nameConstraints")?,
                true,
                &permitted,
            )?)?;
        } else {
            builder.append_extension(
                SubjectAlternativeName::new().ip(address).build(&builder.x509v3_context(None, None))?,
            )?;
        }
        builder.sign(issuer.map_or(&key, |(_, key)| key), MessageDigest::sha256())?;
        let certificate = builder.build();
        sandbox.save(&format!("{name}.pem"), certificate.to_pem()?);
        Ok::<_, openssl::error::ErrorStack>((certificate, key))
    };
    make().unwrap()
}

fn connect(sandbox: &Sandbox, port: u16) -> SslStream<TcpStream> {
    let mut connector = SslConnector::builder(SslMethod::tls_client()).unwrap();
    connector.set_ca_file(sandbox.path("ca.pem")).unwrap();
    connector.set_min_proto_version(Some(SslVersion::TLS1_3)).unwrap();
    connector.build().connect("127.0.0.1", TcpStream::connect(("127.0.0.1", port)).unwrap()).unwrap()
}

/// A running source whose certificate is from `ca.pem`.
fn serving(kind: &str, tls: &str) -> (Sandbox, u16) {
    let (mut sandbox, port) = (Sandbox::new(), free_port());
    issue(&sandbox, "server", "127.0.0.1", Some(&issue(&sandbox, "ca", "", None)));
    let source =
        format!("{{type: {kind}, listen: '127.0.0.1:{port}', tls: {{cert: server.pem, key: server.key, {tls}}}}}");
    sandbox.start(&format!("{{sources: {{in: {source}}}, sinks: {{out: {{type: file, from: in, path: out.jsonl}}}}}}"));
    (sandbox, port)
}

fn only_trusted_ends_talk(kind: &str, destination: &str) {
    let (mut server, mut client, port) = (Sandbox::new(), Sandbox::new(), free_port());
    let (authority, rogue) = (issue(&server, "ca", "", None), issue(&client, "rogue", "", None));
    client.write("ca.pem", server.text("ca.pem"));
    issue(&server, "server", "127.0.0.2", Some(&authority));
    issue(&client, "good", "127.0.0.1", Some(&authority));
    issue(&client, "forged", "127.0.0.1", Some(&rogue));
    let source = format!(
        "{{type: {kind}, listen: '127.0.0.1:{port}', tls: {{cert: server.pem, key: server.key, client_ca: ca.pem}}}}"
    );
    server.start(&format!("{{sources: {{in: {source}}}, sinks: {{out: {{type: file, from: in, path: out.jsonl}}}}}}"));
    client.write("in.jsonl", numbered(0..3));
    let mut connect = |tls: &str, why: &str| {
        let sink = format!("{{type: {kind}, from: in, {destination}127.0.0.1:{port}, tls: {{{tls}}}}}");
        client.kill();
        client.start(&format!(
            "{{sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}, sinks: {{out: {sink}}}}}"
        ));
        until(|| client.node("out")["error"].as_str().map_or(why == "none", |error| error.contains(why)));
    };
    connect("ca: ca.pem, cert: good.pem, key: good.key", "mismatch");
    // A renewed certificate is used from the next connection on.
    issue(&server, "server", "127.0.0.1", Some(&authority));
    connect("ca: rogue.pem, cert: good.pem, key: good.key", "local issuer");
    connect("cert: good.pem, key: good.key", "local issuer");
    connect("ca: ca.pem", "127.0.0.1");
    connect("ca: ca.pem, cert: forged.pem, key: forged.key", "127.0.0.1");
    assert_eq!(server.text("out.jsonl"), "");
    connect("ca: ca.pem, cert: good.pem, key: good.key", "none");
    assert_eq!(ids(&server.output(3)), range(3));
}

#[test]
fn over_http_only_trusted_ends_talk() {
    only_trusted_ends_talk("http", "url: https://");
}

#[test]
fn over_a_socket_only_trusted_ends_talk() {
    only_trusted_ends_talk("socket", "to: tcp://");
}

#[test]
fn a_server_without_client_ca_takes_any_client_and_bad_files_are_named() {
    let (mut sandbox, port) = (Sandbox::new(), free_port());
    let authority = issue(&sandbox, "ca", "", None);
    issue(&sandbox, "server", "127.0.0.1", Some(&authority));
    let config = |tls: &str| {
        format!(
            "{{sources: {{in: {{type: socket, listen: '127.0.0.1:{port}', tls: {{{tls}}}}}}}, sinks: {{out: {{type: file, from: in, path: out.jsonl}}}}}}"
        )
    };
    assert_has(&sandbox.run(&config("cert: server.pem, key: ca.key"), "", 1).stderr, "ca.key is not the key of");
    assert_has(&sandbox.run(&config("cert: p.yaml, key: ca.key"), "", 1).stderr, "p.yaml holds no PEM certificate");
    assert_has(&sandbox.run(&config("cert: server.pem"), "", 2).stderr, "`cert` and `key` go together");
    sandbox.start(&config("cert: server.pem, key: server.key, ca: ca.pem"));
    let mut stream = connect(&sandbox, port);
    stream.write_all(numbered(0..2).as_bytes()).unwrap();
    assert_eq!((ids(&sandbox.output(2)), stream.ssl().peer_cert_chain().unwrap().len()), (range(2), 2));
}

#[test]
fn a_sender_that_never_reads_is_sent_nothing_and_loses_nothing_by_closing() {
    let (sandbox, port) = serving("socket", "");
    let mut stream = connect(&sandbox, port);
    stream.write_all(numbered(0..1).as_bytes()).unwrap();
    sandbox.output(1);
    let unread = rustix::io::ioctl_fionread(stream.get_ref()).unwrap();
    assert_eq!(unread, 0, "unread bytes would turn the close into a reset");
    // There is neither a last newline nor a `close_notify`.
    stream.write_all(padded(1..20_000).trim_end().as_bytes()).unwrap();
    drop(stream);
    assert!(ids(&sandbox.output(20_000)) == range(20_000));
}

#[test]
fn a_probe_leaves_a_source_healthy_and_a_refused_certificate_shows() {
    for kind in ["socket", "http"] {
        let (sandbox, port) = serving(kind, "client_ca: ca.pem");
        for (bytes, errors) in [(&b""[..], 0.0), (b"GET / HTTP/1.0\r\n\r\n", 1.0), (b"\x16\x03\x01", 2.0)] {
            let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream.write_all(bytes).unwrap();
            let _ = (stream.shutdown(Shutdown::Write), stream.read_to_end(&mut Vec::new()));
            until(|| sandbox.metric("connector_errors_total", &[]) == errors);
            assert_eq!(sandbox.node("in")["error"], Value::Null);
        }
        sandbox.logs("it does not use TLS");
        let _without_certificate = connect(&sandbox, port);
        sandbox.wait_for_error("in", "certificate");
    }
}

#[test]
fn an_intermediate_authority_is_trusted_for_what_it_has_issued_and_no_more() {
    for (kind, destination) in [("http", "url: https://"), ("socket", "to: tcp://")] {
        let (mut server, mut client, port) = (Sandbox::new(), Sandbox::new(), free_port());
        let root = issue(&server, "root", "", None);
        let (team, other) = (issue(&server, "team", "", Some(&root)), issue(&server, "other", "", Some(&root)));
        client.write("team.pem", server.text("team.pem"));
        issue(&client, "client", "127.0.0.1", Some(&team));
        issue(&server, "server", "127.0.0.1", Some(&other));
        server.append("server.pem", server.text("other.pem"));
        let tls = "cert: server.pem, key: server.key, client_ca: team.pem";
        let source = format!("{{type: {kind}, listen: '127.0.0.1:{port}', tls: {{{tls}}}}}");
        server.start(&format!(
            "{{sources: {{in: {source}}}, sinks: {{out: {{type: file, from: in, path: out.jsonl}}}}}}"
        ));
        client.write("in.jsonl", numbered(0..3));
        let tls = "ca: team.pem, cert: client.pem, key: client.key";
        let sink = format!("{{type: {kind}, from: in, {destination}127.0.0.1:{port}, tls: {{{tls}}}}}");
        client.start(&format!(
            "{{sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}, sinks: {{out: {sink}}}}}"
        ));
        client.wait_for_error("out", "certificate");
        issue(&server, "server", "127.0.0.1", Some(&team));
        server.append("server.pem", server.text("team.pem"));
        assert_eq!(ids(&server.output(3)), range(3));
    }
}

#[test]
fn the_name_constraints_of_an_intermediate_authority_hold() {
    let (mut server, mut client, port) = (Sandbox::new(), Sandbox::new(), free_port());
    let team = issue(&client, "team", "", Some(&issue(&client, "root", "", None)));
    issue(&server, "server", "127.0.0.9", Some(&team));
    server.start(&format!(
        "{{sources: {{in: {{type: http, listen: '127.0.0.9:{port}', tls: {{cert: server.pem, key: server.key}}}}}}}}"
    ));
    client.start(&format!(
        "{{sources: {{in: {{type: http_get, url: 'https://127.0.0.9:{port}', every: 1h, tls: {{ca: team.pem}}}}}}}}"
    ));
    client.wait_for_error("in", "permitted subtree violation");
}

#[test]
fn check_loads_the_tls_files_of_every_kind_of_node_and_explain_does_not() {
    let sandbox = Sandbox::new();
    issue(&sandbox, "end", "127.0.0.1", Some(&issue(&sandbox, "ca", "", None)));
    let port = free_port();
    for nodes in [
        "sources: {n: {type: socket, listen: '127.0.0.1:PORT', TLS}}",
        "sources: {n: {type: http, listen: '127.0.0.1:PORT', TLS}}",
        "sources: {n: {type: http_get, url: 'https://127.0.0.1:PORT', TLS}}",
        "sources: {in: {type: stdin}}, sinks: {n: {type: http, from: in, url: 'https://127.0.0.1:PORT', TLS}}",
        "sources: {in: {type: stdin}}, sinks: {n: {type: socket, from: in, to: '127.0.0.1:PORT', TLS}}",
    ] {
        let write = |tls: &str| {
            let nodes = nodes.replace("PORT", &port.to_string()).replace("TLS", &format!("tls: {{{tls}}}"));
            sandbox.write("p.yaml", format!("{{{nodes}}}"));
        };
        write("ca: ca.pem, cert: end.pem, key: end.key");
        sandbox.cli("check p.yaml");
        write("ca: ca.pem, cert: end.pem, key: ca.key");
        assert_has(&sandbox.refused("check p.yaml", 2), "ca.key is not the key of");
        write("ca: gone.pem, cert: end.pem, key: end.key");
        let complaint = sandbox.refused("check p.yaml", 2);
        for part in ["p.yaml:1:", "node `n`: cannot read", "gone.pem"] {
            assert_has(&complaint, part);
        }
        sandbox.cli("explain p.yaml");
    }
}

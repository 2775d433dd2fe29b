//! TLS and mutual TLS, with certificates made for the occasion.

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

use crate::support::*;

/// Writes `NAME.pem` and `NAME.key`. Without an issuer it is an authority.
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
        builder.append_extension(match issuer {
            None => BasicConstraints::new().critical().ca().build()?,
            Some(_) => SubjectAlternativeName::new().ip(address).build(&builder.x509v3_context(None, None))?,
        })?;
        builder.sign(issuer.map_or(&key, |(_, key)| key), MessageDigest::sha256())?;
        let certificate = builder.build();
        sandbox.save(&format!("{name}.pem"), certificate.to_pem()?);
        Ok::<_, openssl::error::ErrorStack>((certificate, key))
    };
    make().unwrap()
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
    let mut connector = SslConnector::builder(SslMethod::tls_client()).unwrap();
    connector.set_ca_file(sandbox.path("ca.pem")).unwrap();
    let mut stream =
        connector.build().connect("127.0.0.1", std::net::TcpStream::connect(("127.0.0.1", port)).unwrap()).unwrap();
    std::io::Write::write_all(&mut stream, numbered(0..2).as_bytes()).unwrap();
    assert_eq!((ids(&sandbox.output(2)), stream.ssl().peer_cert_chain().unwrap().len()), (range(2), 2));
}

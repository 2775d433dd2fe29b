//! Lets an HTTP client trust an intermediate authority.
//!
//! OpenSSL ends a chain only at a self-signed certificate, unless it is given `PARTIAL_CHAIN`, and reqwest has no way
//! to pass that flag. So the intermediate is cross-signed by a root that is made here. That root's key signs nothing
//! else and is dropped at once, so the client trusts only what the intermediate has issued.

use openssl::asn1::{Asn1Object, Asn1OctetString};
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::{BasicConstraints, KeyUsage};
use openssl::x509::{X509, X509Builder, X509Extension};

const BOOLEAN: u8 = 0x01;
const OBJECT_ID: u8 = 0x06;
const EXTENSIONS: u8 = 0xa3;
/// The last number of the extension 2.5.29.35, which names the real issuer's key.
const AUTHORITY_KEY_ID: u8 = 35;

/// Replaces each certificate whose issuer is not among them with a cross-signed copy and its root.
pub(super) fn with_roots(certificates: Vec<X509>) -> Result<Vec<X509>, ErrorStack> {
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
    let mut trusted = Vec::new();
    for certificate in &certificates {
        let is_issuer =
            |other: &X509| other.subject_name().try_cmp(certificate.issuer_name()).is_ok_and(|order| order.is_eq());
        if certificates.iter().any(is_issuer) {
            trusted.push(certificate.clone());
        } else {
            trusted.extend([cross_sign(certificate, &key)?, root_for(certificate, &key)?]);
        }
    }
    Ok(trusted)
}

/// The issuer's name and the serial number stay, since a certificate may name its authority by those two.
fn builder_like(certificate: &X509) -> Result<X509Builder, ErrorStack> {
    let mut builder = X509::builder()?;
    builder.set_version(2)?;
    builder.set_serial_number(certificate.serial_number())?;
    builder.set_issuer_name(certificate.issuer_name())?;
    builder.set_not_before(certificate.not_before())?;
    builder.set_not_after(certificate.not_after())?;
    Ok(builder)
}

fn root_for(certificate: &X509, key: &PKey<Private>) -> Result<X509, ErrorStack> {
    let mut root = builder_like(certificate)?;
    root.set_subject_name(certificate.issuer_name())?;
    root.set_pubkey(key)?;
    root.append_extension(BasicConstraints::new().critical().ca().build()?)?;
    root.append_extension(KeyUsage::new().key_cert_sign().build()?)?;
    root.sign(key, MessageDigest::sha256())?;
    Ok(root.build())
}

/// The copy keeps the standard extensions, so that limits on names, path length and usage still hold.
fn cross_sign(certificate: &X509, key: &PKey<Private>) -> Result<X509, ErrorStack> {
    let mut copy = builder_like(certificate)?;
    copy.set_subject_name(certificate.subject_name())?;
    copy.set_pubkey(&*certificate.public_key()?)?;
    let der = certificate.to_der()?;
    let list = elements(first(first(&der))).find(|(tag, _)| *tag == EXTENSIONS).map(|(_, list)| first(list));
    for (_, extension) in elements(list.unwrap_or_default()) {
        let fields: Vec<_> = elements(extension).collect();
        if let [(OBJECT_ID, &[0x55, 0x1d, number]), .., (_, value)] = fields[..]
            && number != AUTHORITY_KEY_ID
        {
            let id = Asn1Object::from_str(&format!("2.5.29.{number}"))?;
            let is_critical = matches!(fields[1], (BOOLEAN, [1..=u8::MAX]));
            let value = Asn1OctetString::new_from_bytes(value)?;
            copy.append_extension(X509Extension::new_from_der(&id, is_critical, &value)?)?;
        }
    }
    copy.sign(key, MessageDigest::sha256())?;
    Ok(copy.build())
}

/// The tag and content of each DER element. The `openssl` crate cannot list a certificate's extensions.
fn elements(mut der: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, size], rest) = der.split_first_chunk()?;
        let (length, rest) = if size < 0x80 {
            (usize::from(size), rest)
        } else {
            let (digits, rest) = rest.split_at_checked(usize::from(size - 0x80))?;
            (digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)), rest)
        };
        let (content, rest) = rest.split_at_checked(length)?;
        der = rest;
        Some((tag, content))
    })
}

/// The content of the first DER element.
fn first(der: &[u8]) -> &[u8] {
    elements(der).next().map_or(&[], |(_, content)| content)
}

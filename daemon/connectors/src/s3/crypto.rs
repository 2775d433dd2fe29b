//! The hashes of AWS signatures, from OpenSSL.

use object_store::client::{CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, Signer, SigningAlgorithm};
use object_store::{Error, Result};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::sha::Sha256;

#[derive(Debug)]
pub(super) struct OpenSsl;

fn failed(error: openssl::error::ErrorStack) -> Error {
    Error::Generic { store: "S3", source: error.into() }
}

fn unsupported(algorithm: impl std::fmt::Debug) -> Error {
    Error::NotSupported { source: format!("signing with {algorithm:?}").into() }
}

impl CryptoProvider for OpenSsl {
    fn digest(&self, algorithm: DigestAlgorithm) -> Result<Box<dyn DigestContext>> {
        match algorithm {
            DigestAlgorithm::Sha256 => Ok(Box::new(Digest { state: Sha256::new(), result: [0; 32] })),
            other => Err(unsupported(other)),
        }
    }

    fn hmac(&self, algorithm: DigestAlgorithm, secret: &[u8]) -> Result<Box<dyn HmacContext>> {
        if algorithm != DigestAlgorithm::Sha256 {
            return Err(unsupported(algorithm));
        }
        Ok(Box::new(Hmac { key: PKey::hmac(secret).map_err(failed)?, message: Vec::new(), result: Vec::new() }))
    }

    /// Only Google's store signs with RSA.
    fn sign(&self, algorithm: SigningAlgorithm, _: &[u8]) -> Result<Box<dyn Signer>> {
        Err(unsupported(algorithm))
    }
}

struct Digest {
    state: Sha256,
    result: [u8; 32],
}

impl DigestContext for Digest {
    fn update(&mut self, data: &[u8]) {
        self.state.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        self.result = std::mem::take(&mut self.state).finish();
        Ok(&self.result)
    }
}

/// The messages of a signature are a few hundred bytes long, so each is collected and signed at once.
struct Hmac {
    key: PKey<Private>,
    message: Vec<u8>,
    result: Vec<u8>,
}

impl HmacContext for Hmac {
    fn update(&mut self, data: &[u8]) {
        self.message.extend_from_slice(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        let mut signer = openssl::sign::Signer::new(MessageDigest::sha256(), &self.key).map_err(failed)?;
        self.result = signer.sign_oneshot_to_vec(&self.message).map_err(failed)?;
        Ok(&self.result)
    }
}

//! Checks a server's certificate, and that the server holds its key.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::chain::{self, is_signature};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verify {
    /// Encrypts, but trusts whoever answers.
    Nothing,
    Issuer,
    /// The issuer and the host name.
    Full,
}

#[derive(Debug)]
pub struct Verifier {
    verify: Verify,
    /// The user's roots and the system's.
    roots: RootCertStore,
    own_roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        verify: Verify,
        own_roots: Vec<CertificateDer<'static>>,
        system_roots: Vec<CertificateDer<'static>>,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Verifier {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(own_roots.iter().cloned().chain(system_roots));
        Verifier { verify, roots, own_roots, algorithms }
    }
}

impl ServerCertVerifier for Verifier {
    /// Tries the web's rules first. Under the user's own roots, libpq's wider ones count too.
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify == Verify::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        let (name, all) = ((self.verify == Verify::Full).then_some(name), self.algorithms.all);
        let trusted = ParsedCertificate::try_from(leaf).and_then(|leaf| {
            verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, sent, now, all)?;
            Ok(leaf)
        });
        let as_libpq = || chain::verify(leaf, sent, &self.own_roots, name, now, all);
        match (trusted, name) {
            (Ok(_), None) => {}
            (Ok(leaf), Some(name)) => {
                verify_server_name(&leaf, name).or_else(|error| as_libpq().or(Err(error)))?;
            }
            (Err(error), _) if self.own_roots.is_empty() => return Err(error),
            (Err(_), _) => as_libpq()?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(it, _)| *it == signed.scheme);
        let algorithms = of_scheme.flat_map(|(_, algorithms)| algorithms.iter().copied());
        match is_signature(signed.signature(), message, &key, algorithms) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Works for version 1 certificates too, which rustls does not parse.
pub fn public_key(der: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    ParsedCertificate::try_from(der).map(|parsed| parsed.subject_public_key_info()).or_else(
        |error| {
            let key = Certificate::from_der(der)
                .and_then(|parsed| parsed.tbs_certificate.subject_public_key_info.to_der());
            key.map(Into::into).or(Err(error))
        },
    )
}

/// The issuer's name, in DER.
pub fn issuer(der: &CertificateDer<'_>) -> Option<Vec<u8>> {
    Certificate::from_der(der).ok()?.tbs_certificate.issuer.to_der().ok()
}

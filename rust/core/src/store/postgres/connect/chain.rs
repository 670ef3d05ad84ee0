//! Verifies the certificates that libpq accepts and the web's rules do not.
//!
//! PostgreSQL's manual has recipes for them: a version 1 certificate, a self-signed one that is its
//! own CA, and one that names its host only in the common name. A chain with a constraint that is
//! not checked here is refused.

use std::net::IpAddr;

use rustls::CertificateError::{self, BadEncoding};
use rustls::Error;
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use webpki::RawPublicKeyEntity;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName,
};
use x509_cert::{Certificate, Version};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// The most issuers that are followed above a server's certificate.
const MAX_ISSUERS: u8 = 8;

pub fn verify(
    leaf: &CertificateDer<'_>,
    sent: &[CertificateDer<'_>],
    roots: &[CertificateDer<'_>],
    name: Option<&ServerName<'_>>,
    now: UnixTime,
    algorithms: &[Algorithm],
) -> Result<(), Error> {
    let parse = |all: &[CertificateDer<'_>]| {
        Vec::from_iter(all.iter().filter_map(|der| Certificate::from_der(der).ok()))
    };
    let leaf = Certificate::from_der(leaf).or(Err(BadEncoding))?;
    let (sent, roots) = (parse(sent), parse(roots));
    check_alone(&leaf, now)?;

    let (mut current, mut depth) = (&leaf, 0);
    while !roots.contains(current) {
        let mut found = Err(CertificateError::UnknownIssuer.into());
        for issuer in roots.iter().chain(&sent) {
            if found.is_err()
                && is_signed_by(current, issuer, algorithms)
                && may_issue(issuer, depth, roots.contains(issuer))?
            {
                found = check_alone(issuer, now).map(|()| issuer);
            }
        }
        (current, depth) = (found?, depth + 1);
    }
    name.map_or(Ok(()), |name| check_name(&leaf, name))
}

fn extension<'a, T: Decode<'a> + AssociatedOid>(of: &'a Certificate) -> Result<Option<T>, Error> {
    Ok(of.tbs_certificate.get().or(Err(BadEncoding))?.map(|(_critical, value)| value))
}

/// What holds for every certificate of a chain: its dates, its purpose and its extensions.
fn check_alone(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let fields = &certificate.tbs_certificate;
    if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    let purposes = extension::<ExtendedKeyUsage>(certificate)?;
    if purposes.is_some_and(|purposes| !purposes.0.contains(&ID_KP_SERVER_AUTH)) {
        return Err(CertificateError::InvalidPurpose.into());
    }
    let checked =
        [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
    for extension in fields.extensions.iter().flatten() {
        if extension.extn_id == NameConstraints::OID {
            return Err(Error::General(
                "under a CA with name constraints, the server's certificate must be version 3, \
                 not be a CA, and have only permitted subject alternative names"
                    .into(),
            ));
        }
        if extension.critical && !checked.contains(&extension.extn_id) {
            return Err(CertificateError::UnhandledCriticalExtension.into());
        }
    }
    Ok(())
}

/// `below` counts the CAs between this one and the server.
fn may_issue(issuer: &Certificate, below: u8, is_root: bool) -> Result<bool, Error> {
    let fields = &issuer.tbs_certificate;
    let is_ca = match extension::<BasicConstraints>(issuer)? {
        Some(limits) => limits.ca && limits.path_len_constraint.is_none_or(|most| below <= most),
        // Version 1 cannot say that it is a CA, so only a self-signed root counts as one.
        None => is_root && fields.version == Version::V1 && fields.subject == fields.issuer,
    };
    let signs = extension::<KeyUsage>(issuer)?.is_none_or(|usage| usage.key_cert_sign());
    Ok(is_ca && signs && below < MAX_ISSUERS)
}

fn is_signed_by(certificate: &Certificate, issuer: &Certificate, algorithms: &[Algorithm]) -> bool {
    let (fields, used) = (&certificate.tbs_certificate, &certificate.signature_algorithm);
    let is_valid = || -> der::Result<bool> {
        let id = [used.oid.to_der()?, used.parameters.to_der()?].concat();
        let algorithms = algorithms.iter().copied().filter(|it| *it.signature_alg_id() == *id);
        let key = issuer.tbs_certificate.subject_public_key_info.to_der()?.into();
        Ok(is_signature(certificate.signature.raw_bytes(), &fields.to_der()?, &key, algorithms))
    };
    fields.issuer == issuer.tbs_certificate.subject
        && fields.signature == *used
        && is_valid().unwrap_or(false)
}

pub fn is_signature(
    signature: &[u8],
    message: &[u8],
    key: &SubjectPublicKeyInfoDer<'_>,
    mut algorithms: impl Iterator<Item = Algorithm>,
) -> bool {
    RawPublicKeyEntity::try_from(key)
        .is_ok_and(|key| algorithms.any(|it| key.verify_signature(it, message, signature).is_ok()))
}

/// The common name counts only where no alternative name is of the host's kind.
fn check_name(leaf: &Certificate, host: &ServerName<'_>) -> Result<(), Error> {
    let (mut names, mut addresses) = (Vec::new(), Vec::new());
    for name in extension::<SubjectAltName>(leaf)?.into_iter().flat_map(|names| names.0) {
        match name {
            GeneralName::DnsName(name) => names.push(name.to_string()),
            GeneralName::IpAddress(octets) => addresses.push(ip_address(octets.as_bytes())?),
            _ => {}
        }
    }
    let is_address = matches!(host, ServerName::IpAddress(_));
    let lacks_own_kind = if is_address { addresses.is_empty() } else { names.is_empty() };
    if lacks_own_kind {
        let mut subject = leaf.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
        let common = subject.find(|attribute| attribute.oid == COMMON_NAME);
        names.extend(common.map(|name| String::from_utf8_lossy(name.value.value()).into_owned()));
    }
    names.extend(addresses.iter().map(IpAddr::to_string));

    let text = host.to_str();
    let wildcard = text.split_once('.').filter(|_| !is_address).map(|(_, up)| format!("*.{up}"));
    let mut spellings = [Some(&*text), wildcard.as_deref()].into_iter().flatten();
    if spellings.any(|host| names.iter().any(|name| name.eq_ignore_ascii_case(host))) {
        return Ok(());
    }
    let expected = host.to_owned();
    Err(CertificateError::NotValidForNameContext { expected, presented: names }.into())
}

fn ip_address(octets: &[u8]) -> Result<IpAddr, CertificateError> {
    let short = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    short.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).or(Err(BadEncoding))
}

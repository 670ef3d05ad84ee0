//! TLS for each `sslmode`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SignatureScheme, SupportedProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate::{Verifier, Verify, issuer, public_key};
use super::environment::Environment;
use super::host::Host;
use super::options::Options;
use super::stream::Io;
use crate::error::Checked;

/// The message that asks a server whether it offers TLS.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Tls {
    mode: Mode,
    /// Whether to start the handshake without asking first.
    direct: bool,
    sni: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
    roots: Option<File>,
    system_roots: bool,
    revocations: Option<PathBuf>,
    certificate: Option<File>,
    key: Option<PathBuf>,
}

/// A file that an option names, or else libpq's default, which need not exist.
struct File {
    path: PathBuf,
    is_named: bool,
}

impl File {
    fn new(named: Option<PathBuf>, default: Option<PathBuf>) -> Option<File> {
        let is_named = named.is_some();
        named.or(default).map(|path| File { path, is_named })
    }

    fn is_in_use(&self) -> bool {
        self.is_named || self.path.exists()
    }
}

impl Tls {
    pub fn read(options: &mut Options, environment: &Environment) -> Checked<Tls> {
        let mut roots = options.path("sslrootcert")?;
        let only_system = roots.take_if(|roots| roots == Path::new("system")).is_some();
        let mode = mode(options, roots.is_some(), only_system)?;
        let negotiations = [("postgres", false), ("direct", true)];
        let direct = options.choice("sslnegotiation", &negotiations)?.unwrap_or(false);
        if direct && mode < Mode::Require {
            return Err("sslnegotiation=direct needs sslmode=require or stronger".into());
        }
        options.only("sslcompression", &["0"], "TLS compression is not supported")?;
        if mode < Mode::VerifyCa {
            options.dismiss(&["sslcrl", "sslcrldir"]);
        }

        let (certificate, key) = (options.path("sslcert")?, options.path("sslkey")?);
        let default = environment.tls_file("postgresql.crt");
        // A named key is of no use without its certificate, so the default one must then exist.
        let certificate = File::new(certificate.or(key.as_ref().and(default.clone())), default);
        let offer = options.choice("sslcertmode", &[("disable", false), ("allow", true)])?;
        Ok(Tls {
            mode,
            direct,
            sni: options.choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
            versions: versions(options)?,
            system_roots: mode == Mode::VerifyFull && roots.is_none(),
            roots: File::new(roots, environment.tls_file("root.crt").filter(|_| !only_system)),
            revocations: environment.tls_file("root.crl"),
            certificate: certificate.filter(|_| offer != Some(false)),
            key: key.or(environment.tls_file("postgresql.key")),
        })
    }

    pub fn is_optional(&self) -> bool {
        self.mode < Mode::Require
    }

    /// The stream to go on with, and its channel binding if it is encrypted.
    pub async fn negotiate(
        &self,
        mut socket: Box<dyn Io>,
        host: &Host,
    ) -> Checked<(Box<dyn Io>, Option<ChannelBinding>)> {
        if self.mode == Mode::Disable || host.is_socket() {
            return Ok((socket, None));
        }
        if !self.direct && !is_offered(&mut socket).await? {
            return match self.is_optional() {
                true => Ok((socket, None)),
                false => Err("the server does not support TLS".into()),
            };
        }
        let (mut maker, name) = (MakeRustlsConnect::new(self.config()?), host.name_for_tls());
        let Ok(connector) = MakeTlsConnect::<Box<dyn Io>>::make_tls_connect(&mut maker, &name);
        let stream = connector.connect(socket).await.map_err(|error| {
            let hint = match (self.is_optional(), self.direct) {
                (true, _) => "; sslmode=disable would connect without TLS",
                (_, true) => "; sslnegotiation=direct needs PostgreSQL 17 or later",
                _ => "",
            };
            format!("the TLS handshake failed: {error}{hint}")
        })?;
        let binding = stream.channel_binding();
        Ok((Box::new(stream), Some(binding)))
    }

    /// Reads the files anew for each connection, so that rotated certificates are picked up.
    fn config(&self) -> Checked<ClientConfig> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&self.versions)
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.verifier(&provider)?));
        let mut config = match self.certificate.as_ref().filter(|file| file.is_in_use()) {
            Some(file) => builder.with_client_cert_resolver(self.identity(file, &provider)?),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sni;
        config.alpn_protocols.extend(self.direct.then(|| b"postgresql".to_vec()));
        Ok(config)
    }

    fn verifier(&self, provider: &CryptoProvider) -> Checked<Verifier> {
        let algorithms = provider.signature_verification_algorithms;
        let verify = match self.mode {
            Mode::VerifyCa => Verify::Issuer,
            Mode::VerifyFull => Verify::Full,
            _ => return Ok(Verifier::new(Verify::Nothing, Vec::new(), Vec::new(), algorithms)),
        };
        let own = match self.roots.as_ref().filter(|file| file.is_in_use()) {
            Some(file) => certificates("sslrootcert", &file.path)?,
            None if self.system_roots => Vec::new(),
            None => {
                return Err(
                    "verify-ca needs sslrootcert, or any public certificate would pass".into()
                );
            }
        };
        if let Some(list) = self.revocations.as_ref().filter(|it| !own.is_empty() && it.exists()) {
            let list = list.display();
            return Err(format!("{list} is a revocation list, and sslcrl is not supported"));
        }
        let system = self.system_roots.then(|| rustls_native_certs::load_native_certs().certs);
        Ok(Verifier::new(verify, own, system.unwrap_or_default(), algorithms))
    }

    fn identity(&self, certificate: &File, provider: &CryptoProvider) -> Checked<Arc<Identity>> {
        let chain = certificates("sslcert", &certificate.path)?;
        let path = self.key.as_ref().ok_or("sslcert needs sslkey")?;
        let key = PrivateKeyDer::from_pem_slice(&read("sslkey", path)?)
            .map_err(|_| unreadable("sslkey", path, "it holds no unencrypted PEM key"))?;
        let key = provider.key_provider.load_private_key(key);
        let key = key.map_err(|error| unreadable("sslkey", path, error))?;
        // rustls has a check of its own, which fails on every version 1 certificate.
        if key.public_key() != public_key(&chain[0]).ok() {
            return Err(format!("sslkey {} is not the key of sslcert", path.display()));
        }
        let key = Arc::new(CertifiedKey::new(chain, key));
        Ok(Arc::new(Identity { key, is_named: certificate.is_named }))
    }
}

fn mode(options: &mut Options, has_roots: bool, only_system: bool) -> Checked<Mode> {
    let modes = [
        ("disable", Mode::Disable),
        ("allow", Mode::Prefer),
        ("prefer", Mode::Prefer),
        ("require", Mode::Require),
        ("verify-ca", Mode::VerifyCa),
        ("verify-full", Mode::VerifyFull),
    ];
    match options.choice("sslmode", &modes)? {
        Some(Mode::Disable | Mode::Prefer) if only_system => {
            Err("sslrootcert=system needs sslmode=verify-full".into())
        }
        _ if only_system => Ok(Mode::VerifyFull),
        // As in libpq, naming a root certificate asks for it to be checked.
        Some(Mode::Require) if has_roots => Ok(Mode::VerifyCa),
        mode => Ok(mode.unwrap_or(Mode::Prefer)),
    }
}

fn versions(options: &mut Options) -> Checked<Vec<&'static SupportedProtocolVersion>> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let least = options.choice("ssl_min_protocol_version", &minors)?.unwrap_or(2);
    let most = options.choice("ssl_max_protocol_version", &minors)?.unwrap_or(3);
    let allowed = [(3, &TLS13), (2, &TLS12)]
        .into_iter()
        .filter_map(|(minor, version)| (least..=most).contains(&minor).then_some(version));
    Some(Vec::from_iter(allowed)).filter(|versions| !versions.is_empty()).ok_or_else(|| {
        "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3".into()
    })
}

/// Reads exactly one byte, so that nothing sent before the handshake can pass as encrypted.
async fn is_offered(socket: &mut Box<dyn Io>) -> Checked<bool> {
    let answer = async {
        socket.write_all(&SSL_REQUEST).await?;
        socket.read_u8().await
    };
    match answer.await.map_err(|error| format!("error communicating with the server: {error}"))? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        _ => Err("the server is not PostgreSQL, or cannot take a connection now".into()),
    }
}

fn unreadable(option: &str, path: &Path, cause: impl std::fmt::Display) -> String {
    format!("{option} {} cannot be read: {cause}", path.display())
}

fn read(option: &str, path: &Path) -> Checked<Vec<u8>> {
    std::fs::read(path).map_err(|error| unreadable(option, path, error))
}

fn certificates(option: &str, path: &Path) -> Checked<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(&read(option, path)?).collect::<Result<Vec<_>, _>>();
    match all.map_err(|error| unreadable(option, path, error))? {
        none if none.is_empty() => Err(unreadable(option, path, "it holds no PEM certificate")),
        some => Ok(some),
    }
}

/// This client's certificate and key.
#[derive(Debug)]
struct Identity {
    key: Arc<CertifiedKey>,
    is_named: bool,
}

impl ResolvesClientCert for Identity {
    /// The default certificate may be meant for another server. One that does not know its issuer
    /// would end the handshake, so it is not shown there.
    fn resolve(&self, issuers: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let mut own_issuers = self.key.cert.iter().filter_map(issuer);
        let is_known = issuers.is_empty() || own_issuers.any(|it| issuers.contains(&it.as_slice()));
        (self.is_named || is_known).then(|| self.key.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

"""Certificates and TLS options, compared with libpq."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID
from libpq_oracle import Server, agreed, isolate, refusal, refused_by_both, with_zenzip

from support.cluster import PASSWORD

PEM = serialization.Encoding.PEM
CA = x509.BasicConstraints(ca=True, path_length=None)
NOT_CA = x509.BasicConstraints(ca=False, path_length=None)
SHA256_WITH_RSA = bytes.fromhex("300d06092a864886f70d01010b0500")


class Certificate:
    """Without extensions it is version 1, as the recipes in PostgreSQL's manual make it."""

    def __init__(self, name, issuer=None, *extensions, days=(-1, 1), key=None):
        self.key = key or rsa.generate_private_key(65537, 2048)
        self.name, signer = x509.Name.from_rfc4514_string(f"CN={name}"), issuer or self
        start, end = (datetime.now(UTC) + timedelta(days=it) for it in days)
        builder = x509.CertificateBuilder(
            signer.name, self.name, self.key.public_key(), x509.random_serial_number(), start, end
        )
        for extension in extensions:
            critical = not isinstance(extension, x509.SubjectAlternativeName)
            builder = builder.add_extension(extension, critical)
        made = builder.sign(signer.key, hashes.SHA256())
        self.pem = (made if extensions else as_version_1(made, signer.key)).public_bytes(PEM)
        self.chain = self.pem + (issuer.chain if issuer else b"")
        self.key_pem = self.key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


def as_version_1(certificate, key):
    def element(tag, content):
        return bytes([tag, 0x82]) + len(content).to_bytes(2) + content

    fields = element(0x30, certificate.tbs_certificate_bytes[9:])  # What follows the version.
    signature = element(0x03, b"\0" + key.sign(fields, padding.PKCS1v15(), hashes.SHA256()))
    return x509.load_der_x509_certificate(element(0x30, fields + SHA256_WITH_RSA + signature))


def names(*all):
    kinds = [x509.DNSName(it) if isinstance(it, str) else x509.IPAddress(it) for it in all]
    return x509.SubjectAlternativeName(kinds)


HOST, LOOPBACK = "db.zenzip.test", ip_address("127.0.0.1")
ROOT = Certificate("root", None, CA)


@pytest.fixture(scope="module")
def server():
    rules = [
        "hostssl all certified 127.0.0.1/32 cert",
        "hostssl all unencrypted 127.0.0.1/32 reject",
    ]
    server, first = Server("ssl = on", rules=rules), Certificate(HOST, ROOT)
    pem, root = server.write("tls", first.key_pem + first.chain), server.write("ca", ROOT.pem)
    server.settings += [f"ssl_cert_file = '{pem}'", f"ssl_key_file = '{pem}'"]
    server.settings += [f"ssl_ca_file = '{root}'"]
    with server:
        for role in ["certified", "unencrypted"]:
            server.ask(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{PASSWORD}'")
        yield server


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    """Where libpq looks for certificates by default."""
    isolate(monkeypatch, tmp_path)
    (tmp_path / ".postgresql").mkdir()
    return tmp_path / ".postgresql"


@pytest.fixture
def serve(server, tmp_path):
    """Has the server show a certificate, puts a root in `root.pem`, and gives a string."""

    def serve(certificate, root=ROOT):
        server.write("tls", certificate.key_pem + certificate.chain)
        (tmp_path / "root.pem").write_bytes(root.pem)
        server.stop()
        server.start()
        return f"{server.string} host={HOST} hostaddr=127.0.0.1"

    return serve


def under(*extensions, root=ROOT, **settings):
    return Certificate(HOST, Certificate("middle", root, *extensions, **settings))


def own_root(*extensions, **settings):
    return (certificate := Certificate(HOST, None, *extensions, **settings)), certificate


def under_own_root(*extensions, **settings):
    return Certificate(HOST, root := Certificate("own", None, *extensions, **settings)), root


def too_deep():
    root = Certificate("own", None, x509.BasicConstraints(ca=True, path_length=0))
    return under(CA, root=root), root


SOUND = {
    "version 1": lambda: [Certificate(HOST, ROOT)],
    "version 1 under an intermediate": lambda: [under(CA)],
    "version 1 under a version 1 root": under_own_root,
    "self-signed version 1": own_root,
    "self-signed CA": lambda: own_root(CA),
    "only a common name": lambda: [Certificate(HOST, ROOT, NOT_CA)],
    "a wildcard": lambda: [Certificate("*.zenzip.test", ROOT)],
    "an elliptic key": lambda: [
        Certificate(HOST, ROOT, NOT_CA, key=ec.generate_private_key(ec.SECP384R1()))
    ],
}


@pytest.mark.parametrize("kind", SOUND)
def test_certificates_that_libpq_accepts(server, serve, kind):
    store = serve(*SOUND[kind]())
    for options in [
        "",
        "sslmode=require channel_binding=require",
        "sslmode=verify-ca sslrootcert=root.pem host=other.test",
        "sslmode=verify-full sslrootcert=root.pem",
        "sslmode=verify-full sslrootcert=root.pem ssl_max_protocol_version=TLSv1.2",
    ]:
        assert agreed(f"{store} {options}", server).tls
    for host in [f"a.{HOST}", "zenzip.test", "127.0.0.1"]:
        wrong = f"{store} sslmode=verify-full sslrootcert=root.pem host={host}"
        assert "not valid for name" in refused_by_both(wrong)


ONLY_ELSEWHERE = x509.NameConstraints([x509.DNSName("other.test")], None)
SIGNS_NO_CERTIFICATES = x509.KeyUsage(True, *[False] * 8)
FOR_CLIENTS = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
UNKNOWN = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3.4"), b"\5\0")
UNSOUND = {
    "a namesake of the root": lambda: [Certificate(HOST, Certificate("root", None, CA))],
    "a namesake of the self-signed one": lambda: [own_root(CA)[0], own_root(CA)[0]],
    "expired": lambda: [Certificate(HOST, ROOT, days=(-2, -1))],
    "not valid yet": lambda: [Certificate(HOST, ROOT, days=(1, 2))],
    "self-signed and expired": lambda: own_root(CA, days=(-2, -1)),
    "an expired intermediate": lambda: [under(CA, days=(-2, -1))],
    "an expired root": lambda: under_own_root(CA, days=(-2, -1)),
    "issued by a version 1 leaf": lambda: [under()],
    "issued by a version 3 leaf": lambda: [under(NOT_CA)],
    "issued by a CA that may not sign": lambda: [under(CA, SIGNS_NO_CERTIFICATES)],
    "issued by a CA for clients": lambda: [under(CA, FOR_CLIENTS)],
    "an unknown critical extension": lambda: [under(CA, UNKNOWN)],
    "outside the name constraints": lambda: [under(CA, ONLY_ELSEWHERE)],
    "a common name outside the name constraints": lambda: [
        Certificate(HOST, Certificate("middle", ROOT, CA, ONLY_ELSEWHERE), NOT_CA)
    ],
    "a chain longer than its root allows": too_deep,
    "a common name beside other names": lambda: [Certificate(HOST, ROOT, names("other.test"))],
}


@pytest.mark.parametrize("kind", UNSOUND)
def test_certificates_that_libpq_refuses(server, serve, kind):
    store = serve(*UNSOUND[kind]())
    assert "certificate" in refused_by_both(f"{store} sslmode=verify-full sslrootcert=root.pem")
    assert agreed(f"{store} sslmode=require", server).tls


def test_an_address_is_matched_as_libpq_does(server, serve):
    options = "host=127.0.0.1 sslmode=verify-full sslrootcert=root.pem"
    for certificate in [
        Certificate("127.0.0.1", ROOT, names(HOST)),
        Certificate(HOST, ROOT, CA, names(LOOPBACK)),
    ]:
        agreed(f"{serve(certificate)} {options}", server)
    refused_by_both(f"{serve(Certificate('127.0.0.1', ROOT, names(LOOPBACK + 1)))} {options}")


def test_a_handshake_that_fails_never_ends_in_plaintext(serve):
    store = serve(Certificate(HOST, ROOT, NOT_CA, key=ec.generate_private_key(ec.SECP521R1())))
    assert "sslmode=disable" in refusal(store)


def test_a_role_that_may_not_use_tls_connects_without_it_by_default(server, serve):
    store = f"{serve(Certificate(HOST, ROOT))} user=unencrypted"
    assert agreed(store, server).tls is None
    assert "pg_hba.conf" in refused_by_both(f"{store} sslmode=require")


def test_channel_binding_can_be_required_by_the_environment(server, serve, monkeypatch):
    store = serve(Certificate(HOST, ROOT))
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    assert agreed(store, server).tls
    for options in ["sslmode=disable", "user=unencrypted"]:
        assert "channel binding" in refused_by_both(f"{store} {options}")


def test_the_default_root_file(server, serve, folder):
    store = serve(Certificate(HOST, ROOT))
    assert "needs sslrootcert" in refused_by_both(f"{store} sslmode=verify-ca")
    (folder / "root.crt").write_bytes(ROOT.pem)
    for mode in ["verify-ca", "verify-full"]:
        agreed(f"{store} sslmode={mode}", server)
    refused_by_both(f"{store} sslrootcert=system")
    (folder / "root.crl").touch()
    assert "sslcrl is not supported" in refusal(f"{store} sslmode=verify-ca")


def test_the_systems_roots_serve_verify_full(server, serve, monkeypatch):
    store = serve(Certificate("any", ROOT, names(HOST)))
    monkeypatch.setenv("SSL_CERT_FILE", "root.pem")
    for options in ["sslmode=verify-full", "sslrootcert=system"]:
        assert with_zenzip(f"{store} {options}", server.newest_session).tls


def test_client_certificates(server, serve, folder, monkeypatch):
    def keep(certificate, name):
        (folder / f"{name}.crt").write_bytes(certificate.pem)
        (folder / f"{name}.key").write_bytes(certificate.key_pem)
        (folder / f"{name}.key").chmod(0o600)

    plain = serve(Certificate(HOST, ROOT))
    store = f"{plain} user=certified sslmode=require"
    keep(Certificate("stranger"), "postgresql")
    assert with_zenzip(plain, server.newest_session).tls
    keep(Certificate("certified", ROOT), "named")
    monkeypatch.setenv("PGSSLCERT", f"{folder}/named.crt")
    assert "is not the key" in refused_by_both(store)
    assert agreed(f"{store} sslkey={folder}/named.key", server).client_name == "/CN=certified"
    monkeypatch.delenv("PGSSLCERT")
    keep(Certificate("certified", ROOT), "postgresql")
    assert agreed(store, server).client_name == "/CN=certified"
    assert "client certificate" in refused_by_both(f"{store} sslcertmode=disable")


def shake_hands_directly(folder, options, spoil=lambda flight: flight):
    """Plays a server with direct TLS. Gives zenzip's error, the protocol and the server name."""
    certificate, asked_for = Certificate(HOST, ROOT), []
    (folder / "mock").write_bytes(certificate.key_pem + certificate.chain)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "mock")
    context.set_alpn_protocols(["postgresql"])
    context.sni_callback = lambda _, name, __: asked_for.append(name)
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = context.wrap_bio(incoming, outgoing, server_side=True)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        place = f"host={HOST} hostaddr=127.0.0.1 port={listener.getsockname()[1]}"
        error = pool.submit(refusal, f"{place} sslmode=require sslnegotiation=direct {options}")
        with listener.accept()[0] as client:
            while not tls.version():
                incoming.write(client.recv(65_536) or pytest.fail(error.result()))
                try:
                    tls.do_handshake()
                except ssl.SSLWantReadError:
                    client.sendall(spoil(outgoing.read()))
                except ssl.SSLError:
                    break
        return error.result(), tls.selected_alpn_protocol(), asked_for[0]


def test_direct_tls_names_its_protocol_and_its_host(folder):
    assert shake_hands_directly(folder, "")[1:] == ("postgresql", HOST)
    assert shake_hands_directly(folder, "sslsni=0")[1:] == ("postgresql", None)


def test_a_server_must_hold_the_key_of_a_version_1_certificate(folder):
    def spoil(flight):
        """In TLS 1.2, the server's signature comes just before its last nine bytes."""
        return flight[:-10] + bytes([flight[-10] ^ 1]) + flight[-9:]

    error, *_ = shake_hands_directly(folder, "ssl_max_protocol_version=TLSv1.2", spoil)
    assert "BadSignature" in error

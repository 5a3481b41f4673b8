"""Certificates, password hashes and a fixed source, for tests of the endpoint and its readers."""

import asyncio
import ssl

import bcrypt
import trustme
import yaml

from rocm_exporter.model import Snapshot
from rocm_exporter.sources.source import Source

SALT = b"$2b$04$" + b"." * 22  # fixed, since hashes end up in the ids of tests


class Authority:
    """A CA whose certificates are files in `folder`."""

    def __init__(self, folder, name="ca"):
        self._ca, self._folder = trustme.CA(), folder
        self.file = str(folder / f"{name}.pem")
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, name, *identities, **options):
        issued = self._ca.issue_cert(*(identities or ["127.0.0.1"]), **options)
        files = {
            "cert_file": f"{self._folder}/{name}.crt",
            "key_file": f"{self._folder}/{name}.key",
        }
        issued.cert_chain_pems[0].write_to_path(files["cert_file"])
        issued.private_key_pem.write_to_path(files["key_file"])
        return files

    def trusted(self, cert_file=None, key_file=None):
        """A client's context."""
        context = ssl.create_default_context(cafile=self.file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file)
        return context

    def mutual_tls(self):
        """A `tls_server_config`."""
        policy = {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": self.file}
        return self.issue("server") | policy


def hashed(password):
    return bcrypt.hashpw(password.encode()[:72], SALT).decode()


def write_web_config(folder, **sections):
    (folder / "web.yml").write_text(yaml.safe_dump(sections))
    return str(folder / "web.yml")


class FixedSource(Source):
    def __init__(self, snapshot=None):
        super().__init__(3600)
        first = Snapshot(sequence=1, interval_seconds=3600, node_read=True)
        self._publish(snapshot or first)

    async def _run(self):
        await asyncio.Event().wait()

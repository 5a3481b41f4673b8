"""What Kubernetes gives a pod to reach its API server with."""

import base64
import json
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from rocm_exporter._helpers.tls_files import client_context
from rocm_exporter.settings import SettingsError

FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")
COMPONENT = "rocm-exporter"
OBJECT_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class Account(NamedTuple):
    node: str
    server: URL
    folder: Path
    manager: str  # the server notes it with each write, which tells one release's from another's

    def credentials(self) -> tuple[str, ssl.SSLContext]:
        """The token and the CA, read anew since they are rotated. Raises ValueError."""
        file = self.folder / "token"
        try:
            token = file.read_bytes().strip()
        except OSError as error:
            raise ValueError(f"{file}: {error.strerror}") from None
        if not re.fullmatch(rb"[!-~]+", token):
            raise ValueError(f"{file}: not a token")
        context = client_context(str(self.folder / "ca.crt"), None, None)
        # Python 3.13 refuses a certificate with no Authority Key Identifier. Older clusters have
        # such, and Kubernetes' own clients accept them.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return token.decode(), context

    def node_uid(self) -> str:
        """A pod's token names its Node, from Kubernetes 1.30 on. Empty if this one does not."""
        try:
            claims = base64.urlsafe_b64decode(self.credentials()[0].split(".")[1] + "==")
            return str(json.loads(claims)["kubernetes.io"]["node"]["uid"])
        except (ValueError, LookupError):
            return ""


def account_of(setting: str, environment: Mapping[str, str], folder: Path = FOLDER) -> Account:
    """Raises SettingsError, which names the setting that needs it, unless all of it is there."""
    manager = environment.get("KUBERNETES_FIELD_MANAGER", "").strip() or COMPONENT
    try:
        account = Account(_node(environment), _server(environment), folder, manager)
    except ValueError as error:
        raise SettingsError(f"{setting}: {error}") from None
    try:
        account.credentials()
    except ValueError as error:
        raise SettingsError(
            f"{setting}: needs the pod's service account, which the chart's option mounts: {error}"
        ) from None
    return account


def _node(environment: Mapping[str, str]) -> str:
    name = environment.get("NODE_NAME", "").strip()
    if not name:
        raise ValueError("set NODE_NAME to the pod's spec.nodeName")
    if not OBJECT_NAME.fullmatch(name):
        raise ValueError(f"NODE_NAME is no name of a Node: {name!r:.80}")
    return name


def _server(environment: Mapping[str, str]) -> URL:
    host = environment.get("KUBERNETES_SERVICE_HOST", "").strip().strip("[]")
    port = environment.get("KUBERNETES_SERVICE_PORT", "").strip() or "443"
    if not host:
        raise ValueError("needs a pod, and KUBERNETES_SERVICE_HOST is not set")
    try:
        return URL.build(scheme="https", host=host, port=int(port))
    except ValueError:
        raise ValueError(
            f"KUBERNETES_SERVICE_HOST and _PORT are no address: {host!r:.80} and {port!r:.20}"
        ) from None

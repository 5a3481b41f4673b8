"""Loads certificates and keys, with errors that say what is wrong with them."""

import ssl


def client_context(
    ca_file: str | None, cert_file: str | None, key_file: str | None
) -> ssl.SSLContext:
    """With no CA, the system's are trusted. Raises ValueError, which names the file."""
    files = ca_file
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if cert_file:
            files = " and ".join(filter(None, (cert_file, key_file)))
            context.load_cert_chain(cert_file, key_file, password="")  # never prompt for one
    except OSError as error:
        raise ValueError(f"{files}: {pem_problem(error)}") from None
    return context


def pem_problem(error: OSError) -> str:
    """OpenSSL's own words for a bad file are `PEM lib`, or none."""
    if not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
        return "the key does not belong to the certificate"
    if error.reason in (None, "PEM_LIB", "NO_CERTIFICATE_OR_CRL_FOUND"):
        return "not unencrypted PEM of the right kind"
    return error.reason.lower().replace("_", " ")

"""What the fleet service's tests need."""

from tests.support.components import component, unpack_debs


@component
def postgres(folder):
    """With the libraries that a small system may lack. Its JIT compiler is left out."""
    needs = "libpq5 libicu72 libldap-2.5-0 libsasl2-2 libxml2 libgssapi-krb5-2 libkrb5-3"
    needs += " libk5crypto3 libkrb5support0 libkeyutils1"
    unpack_debs(folder, "bookworm", "postgresql-15", "postgresql-client-15", *needs.split())

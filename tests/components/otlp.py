"""Receivers of OTLP."""

from tests.support.components import component, pip_install, unpack_debs


@component
def victoria_metrics(folder):
    unpack_debs(folder, "trixie", "victoria-metrics")


@component
def rotel(folder):
    """A collector that takes gRPC. Its makers' wheel is linked to Python 3.13's library."""
    pip_install(folder, "--no-deps", "--prerelease=allow", "--python-version=3.13", "rotel")
    unpack_debs(folder, "trixie", "libpython3.13", "libc6", "libexpat1", "zlib1g")

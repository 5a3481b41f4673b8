"""What the store's tests need."""

from tests.support.components import CHECKOUT, component, run


@component
def troubled_disk(folder):
    source = CHECKOUT / "tests/support/troubled_disk.c"
    run("cc", "-shared", "-fPIC", "-o", folder / "troubled_disk.so", source)

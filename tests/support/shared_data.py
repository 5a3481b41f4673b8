"""Files captured from real GPUs. They are not ours to distribute, so tests skip without them."""

import pytest

from tests.support.components import CHECKOUT

DATA = CHECKOUT.parent / "shared/data"
needs_captures = pytest.mark.skipif(not DATA.is_dir(), reason="no captures beside the checkout")

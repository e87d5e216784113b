"""The contract suite that every model must pass. It needs pytest."""

import pytest

pytest.register_assert_rewrite("sessionrank.testing.contract")

from sessionrank.testing.contract import ModelContract  # noqa: E402

__all__ = ["ModelContract"]

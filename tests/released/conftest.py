import pytest
from stores.conftest import children, postgres, where  # noqa: F401

pytest.register_assert_rewrite("released.samples")

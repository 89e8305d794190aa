"""Two of the slow tests, so that every run of the suite takes a pull and a build to their end."""

import pytest

pytest.register_assert_rewrite("slow_tenant_images")

from slow_tenant_images import (  # noqa: E402, F401
    pytestmark,
    registries,
    served_registries,
    server,
    test_a_build,
    test_a_sandbox_pulls_its_image_for_its_tenant_alone,
)

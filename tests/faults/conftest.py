from collections import Counter, defaultdict

import pytest
from kills import table

FIGURES = defaultdict(Counter)


@pytest.fixture
def figures():
    """What the kills of each front end came to, for the summary."""
    return FIGURES


def pytest_terminal_summary(terminalreporter):
    if FIGURES:
        terminalreporter.write_line(table(FIGURES))

"""For `make test-pauses`: more cycles than `make test` has time for."""

from live import check_pause_cycles


def test_a_hundred_pauses_change_neither_memory_nor_files(release):
    check_pause_cycles(release, 100)

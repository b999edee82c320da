import pytest

from tests.chaos.runner import run_chaos_test


@pytest.mark.timeout(400)
def test_short_chaos_run_has_no_violations(tmp_path):
    report = run_chaos_test(tmp_path, runs=90, seed=1, processes_only=True)

    assert not report.violations, report

"""`warmloop plan` with a combined token limit. The planner's tests cover other cases."""

from click.testing import CliRunner

from app.cli import main

WORKLOAD = "--prefix-tokens 9000 --tokens-per-call 0 --calls 1 --output-tokens 100"


def test_a_combined_limit_shows_the_burst_that_max_tokens_allows():
    command = f"plan {WORKLOAD} --seconds-per-call 6 --tpm 1000000 --max-tokens 11000"

    *_, heading, uncached, _ = CliRunner().invoke(main, command).stdout.splitlines()

    assert (heading.split()[-1], uncached.split()[-1]) == ("burst", "50")
    assert "tokens" in uncached.split()

"""`python -m tests.chaos`. The seed fixes the workload and the faults, but not their timing."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.runner import run_chaos_test

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--runs", type=int, default=1000, help="default: %(default)s")
parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
parser.add_argument("--keep", action="store_true", help="keep the logs even if all checks pass")
options = parser.parse_args()

directory = Path(tempfile.mkdtemp(prefix="warmloop-chaos-"))
print(f"{options.runs} runs, seed {options.seed}, logs in {directory}", flush=True)
report = run_chaos_test(directory, options.runs, options.seed)
print(f"\n{report}")
if report.violations:
    sys.exit(f"\nFAILED. The logs are kept in {directory}")
if not options.keep:
    shutil.rmtree(directory)

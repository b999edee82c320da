"""`BucketCost` and its counterparts in `lua/buckets.lua` compute the same amounts."""

import json
import random
from dataclasses import asdict
from pathlib import Path

import pytest
import redis

from app import scheduling
from app.cli.dev.datastores import Valkey
from app.providers.bucket_costs import get_bucket_costs
from app.providers.rate_limits import BUCKETS, USAGE_DIMENSIONS

BUCKETS_SCRIPT = Path(scheduling.__file__).parent / "lua" / "buckets.lua"

# Redis truncates a returned number to an integer, so the amounts are returned as strings.
EVALUATE_CASES = """
local results = {}
for index, case in ipairs(cjson.decode(ARGV[1])) do
  local bucket_cost, usage, ceiling = unpack(case)
  results[index] = {
    string.format('%.17g', get_consumption(bucket_cost, usage)),
    string.format('%.17g', get_reserved_amount(bucket_cost, usage, ceiling)),
  }
end
return results
"""


def generate_amount(generator):
    return generator.choice([0, 1, generator.randrange(200_000), generator.uniform(0, 200_000)])


def generate_cases(generator, usage_count):
    for _ in range(usage_count):
        usage = {dimension: generate_amount(generator) for dimension in USAGE_DIMENSIONS}
        ceiling = generate_amount(generator)
        for bucket_cost in get_bucket_costs(BUCKETS, burndown=generator.choice([1, 2.5, 5])):
            yield bucket_cost, usage, ceiling


def test_python_and_lua_compute_the_same_consumption_and_reservation(tmp_path):
    cases = list(generate_cases(random.Random(0), usage_count=250))
    encoded_cases = json.dumps(cases, default=asdict)

    with Valkey(tmp_path) as valkey, redis.Redis.from_url(valkey.url) as client:
        results = client.eval(BUCKETS_SCRIPT.read_text() + EVALUATE_CASES, 0, encoded_cases)

    for (bucket_cost, usage, ceiling), amounts in zip(cases, results, strict=True):
        expected = [
            bucket_cost.get_consumption(usage),
            bucket_cost.get_reserved_amount(usage, ceiling),
        ]
        assert list(map(float, amounts)) == pytest.approx(expected, rel=1e-12), (
            bucket_cost,
            usage,
            ceiling,
        )

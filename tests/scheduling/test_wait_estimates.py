"""Property tests of the scheduler's pure functions."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from app.providers.bucket_costs import create_zero_usage, get_bucket_costs
from app.providers.rate_limits import BUCKETS
from app.providers.token_estimates import ContentSize, TokenEstimator
from app.scheduling.route_selection import RouteCandidate, select_candidate
from app.scheduling.wait_estimates import BucketState, QueuedCall, WaitEstimate, estimate_waits

fast_settings = settings(max_examples=60, derandomize=True, database=None, deadline=None)

amounts = st.integers(0, 100_000)
backlog_seconds = st.integers(-100, 100)


@st.composite
def queues(draw, flows="abc"):
    rows = draw(
        st.lists(st.tuples(st.sampled_from(flows), amounts, amounts), min_size=1, max_size=8)
    )
    return [
        QueuedCall(
            f"{flow}|1|{rank}|0", 1, input_tokens, output_tokens, calls_left=0, follows=False
        )
        for rank, (flow, input_tokens, output_tokens) in enumerate(rows)
    ]


# Each bucket's capacity exceeds any single call.
bucket_states = st.builds(
    BucketState,
    reason=st.just("queued"),
    meter=st.sampled_from(get_bucket_costs(BUCKETS, burndown=2)),
    rate=st.integers(1, 10_000),
    capacity=st.just(1_000_000),
    level=st.integers(-100_000, 300_000),
    margin=st.integers(0, 1000),
)
candidates = st.lists(
    st.builds(
        RouteCandidate, route=st.none(), preference=st.integers(0, 3), backlog=backlog_seconds
    ),
    min_size=1,
)
sizes = st.builds(ContentSize, amounts, amounts, st.integers(0, 20))


def compute_waits(queue, *bucket_states, pause=None):
    return estimate_waits(queue, list(bucket_states), pause, 0, 0, create_zero_usage())


@fast_settings
@given(queues(), bucket_states)
def test_last_call_waits_for_capacity_for_the_whole_queue(queue, bucket_state):
    total = sum(bucket_state.meter.get_consumption(entry.usage) for entry in queue)

    longest = max(wait.seconds for wait in compute_waits(queue, bucket_state).values())

    assert longest == pytest.approx(max(bucket_state.get_seconds_until(total), 0))


@fast_settings
@given(queues(flows="a"), bucket_states, bucket_states)
def test_wait_estimates_are_monotonic_within_a_flow(queue, first, second):
    estimates = [compute_waits(queue, first, second)[entry.id].seconds for entry in queue]

    assert estimates == sorted(estimates)


@fast_settings
@given(queues(), bucket_states, st.randoms(use_true_random=False))
def test_waits_do_not_depend_on_the_order_in_which_redis_lists_the_queue(
    queue, bucket_state, random
):
    assert compute_waits(random.sample(queue, len(queue)), bucket_state) == compute_waits(
        queue, bucket_state
    )


@fast_settings
@given(queues(), bucket_states, amounts)
def test_a_fuller_bucket_never_lengthens_a_wait(queue, bucket_state, extra_level):
    before, after = (
        compute_waits(queue, bucket_state),
        compute_waits(queue, replace(bucket_state, level=bucket_state.level + extra_level)),
    )

    assert all(after[id].seconds <= before[id].seconds for id in before)


@fast_settings
@given(queues(), bucket_states, st.integers(1, 100))
def test_pause_sets_the_minimum_wait_and_its_reason(queue, bucket_state, pause_seconds):
    estimates = compute_waits(
        queue, bucket_state, pause=WaitEstimate("rate_limit", pause_seconds, "requests")
    ).values()

    assert all(wait.seconds >= pause_seconds and wait.reason == "rate_limit" for wait in estimates)


@fast_settings
@given(bucket_states, st.integers(1, 10**7))
def test_a_call_larger_than_its_bucket_waits_only_for_a_full_one(bucket_state, excess):
    size = bucket_state.capacity + excess
    (wait,) = compute_waits([QueuedCall("a|1|0|0", 1, size, size, 0, False)], bucket_state).values()

    assert wait.seconds <= (bucket_state.capacity - bucket_state.level) / bucket_state.rate


@fast_settings
@given(candidates)
def test_selects_the_most_preferred_route_with_capacity_or_the_shortest_backlog(candidates):
    selected = select_candidate(candidates, None, switch_threshold_seconds=0)

    if with_capacity := [candidate for candidate in candidates if candidate.has_capacity]:
        assert selected.has_capacity
        assert selected.preference == min(candidate.preference for candidate in with_capacity)
    else:
        assert selected.backlog == min(candidate.backlog for candidate in candidates)


@fast_settings
@given(candidates, st.integers(0, 60))
def test_route_changes_only_if_the_saving_exceeds_the_threshold(candidates, threshold):
    current = candidates[0]
    saving = max(current.backlog, 0) - min(max(candidate.backlog, 0) for candidate in candidates)

    selected = select_candidate(candidates, current, threshold)

    assert (selected is not current) == (saving > threshold)
    assert select_candidate(candidates, selected, threshold) is selected


@fast_settings
@given(st.text(), st.integers(0, 5), st.integers(0, 100_000))
def test_images_are_counted_and_their_bytes_are_not(text, image_count, image_bytes):
    text_block = {"type": "text", "text": text}
    image = {"type": "image", "source": {"type": "base64", "data": "A" * image_bytes}}

    size = ContentSize.from_content(to_json([text_block, *[image] * image_count]))

    assert size.images == image_count
    assert size.text_bytes == pytest.approx(len(to_json(text_block)), abs=2)


@fast_settings
@given(st.recursive(st.none() | st.text(), lambda inner: st.fixed_dictionaries({"source": inner})))
def test_tool_input_is_sized_as_text_regardless_of_its_keys(source):
    content = to_json([{"type": "tool_use", "name": "copy", "input": {"source": source}}])

    assert ContentSize.from_content(content) == pytest.approx((0, len(content), 0), abs=2)


@fast_settings
@given(sizes, sizes)
def test_token_estimate_is_additive(first, second):
    estimate_tokens = TokenEstimator().estimate_tokens

    assert estimate_tokens(first.plus(second)) == pytest.approx(
        estimate_tokens(first) + estimate_tokens(second), abs=1
    )


@fast_settings
@given(sizes, st.integers(0, 500_000))
def test_a_correction_never_makes_the_same_prediction_worse(size, actual_tokens):
    before, after = TokenEstimator(), TokenEstimator().calibrate(size, actual_tokens)

    assert (
        abs(after.estimate_tokens(size) - actual_tokens)
        <= abs(before.estimate_tokens(size) - actual_tokens) + 1
    )
    assert after.per_byte > 0
    assert after.per_image > 0


@fast_settings
@given(st.floats(0.1, 1.5), st.integers(100, 5000))
def test_token_estimator_converges_to_the_models_rates(per_byte, per_image):
    reference = TokenEstimator(per_byte, per_image)
    estimator = TokenEstimator()

    for size in [ContentSize(text_bytes=20_000), ContentSize(text_bytes=200, images=2)] * 20:
        estimator = estimator.calibrate(size, reference.estimate_tokens(size))

    assert (estimator.per_byte, estimator.per_image) == pytest.approx(
        (per_byte, per_image), rel=0.02
    )

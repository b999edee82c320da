"""`Consumer.stop` sets Celery's undocumented `state.should_stop`."""

from types import SimpleNamespace

import pytest
from celery.exceptions import WorkerShutdown
from celery.worker import state

from workers.consumer import Consumer


def test_stop_makes_the_celery_loop_exit(monkeypatch):
    monkeypatch.setattr(state, "should_stop", None)  # Restores the global after the test.
    settings = SimpleNamespace(redis_url="redis://unused.invalid")  # The consumer is not started.
    consumer = Consumer(SimpleNamespace(settings=settings), "worker")
    state.maybe_shutdown()  # Celery's loop calls this in each iteration.

    consumer.stop()

    with pytest.raises(WorkerShutdown):
        state.maybe_shutdown()

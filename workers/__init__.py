"""The worker process: the Celery consumer, the run loop and the periodic tasks."""

import uvloop

from app.core.errors import StartupError
from app.startup import initialize_process
from workers.main import run_worker

try:
    uvloop.run(run_worker(initialize_process("worker")))
except StartupError as error:
    raise SystemExit(f"Error: {error}") from None

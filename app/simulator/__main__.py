from app.simulator.command import simulator

simulator(prog_name="python -m app.simulator")

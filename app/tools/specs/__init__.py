"""Tools as an agent's author configures them. `workers.tools` executes them."""

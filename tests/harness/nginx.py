"""A real nginx in front of an API replica. Installed from conda-forge, like Postgres and Valkey."""

from contextlib import contextmanager

from app.cli.dev import conda
from app.cli.dev.ports import HOST, find_free_port, is_listening
from tests.harness.service import Service

# Sets only the listen address and file paths. All proxy settings keep their defaults.
_CONFIG = """
daemon off;
user {user} {group};
master_process off;
pid {directory}/nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary_paths}
    server {{
        listen {host}:{port};
        location / {{ proxy_pass {upstream}; }}
    }}
}}
"""
_TEMP_PATH_KINDS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def run_nginx(upstream, directory):
    """Yield a proxy to the URL `upstream`. `Api.with_replica` accepts it in place of a replica."""
    port = find_free_port()
    config = directory / "nginx.conf"
    paths = " ".join(f"{kind}_temp_path {directory / kind};" for kind in _TEMP_PATH_KINDS)
    owner = {"user": directory.owner(), "group": directory.group()}
    parameters = {"directory": directory, "temporary_paths": paths, "host": HOST, "port": port}
    config.write_text(_CONFIG.format(upstream=upstream, **owner, **parameters))
    executable = conda.installed("nginx", "nginx") / "sbin/nginx"
    proxy = Service(
        "nginx",
        [executable, "-p", directory, "-c", config, "-e", "stderr"],
        log=directory / "nginx.log",
        url=f"http://{HOST}:{port}",
        ready=lambda _: is_listening(port),
    )
    try:
        proxy.start()
        proxy.wait_ready()
        yield proxy
    finally:
        proxy.kill()

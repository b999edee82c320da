"""A stack whose Postgres and Redis are behind TCP relays and can fail over to a real replica."""

import shutil
import tempfile
from pathlib import Path

import psycopg
import redis

from app.cli.dev.datastores import Valkey
from app.cli.dev.ports import HOST, find_free_port
from tests.harness.relay import Relay
from tests.harness.stack import Stack
from tests.harness.waiting import wait_until


class FailoverStack(Stack):
    """`postgres`, `valkey`, `redis` and `sql` bypass the relays and use the current primary."""

    _demoted_valkey = None

    def start_standby(self):
        """Return a synchronous standby of the current primary."""
        standby = self.postgres.create_standby(self._create_directory("standby"))
        self._cleanup.enter_context(standby)
        set_parameter(self.postgres, "synchronous_standby_names", "*")
        wait_until(lambda: self.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        return standby

    def promote_standby(self, standby):
        """Kill the primary, and send new connections to `standby`."""
        self.postgres.kill()
        self.postgres_relay.set_target(standby.port)  # At first it is still read-only.
        with psycopg.connect(standby.url, autocommit=True) as connection:
            connection.execute("SELECT pg_promote()")
        shutil.rmtree(self.postgres.data_directory, ignore_errors=True)
        self.postgres, self.database_url = standby, standby.url

    def promote_replica(self):
        """Swap the roles of Redis and a new replica. Open connections stay on the demoted one."""
        if self._demoted_valkey:
            self._demoted_valkey.stop()
        primary, primary_client = self.valkey, self.redis
        self._demoted_valkey = primary
        replica = Valkey(self._create_directory("replica"), primary.password)
        self._cleanup.enter_context(replica)
        client = self._cleanup.enter_context(redis.Redis.from_url(replica.url))
        client.replicaof(HOST, primary.port)
        wait_until(lambda: client.info("replication")["master_link_status"] == "up")
        client.replicaof("NO", "ONE")
        primary_client.replicaof(HOST, replica.port)
        self.redis_relay.set_target(replica.port)
        self.valkey, self.redis = replica, client

    def _create_directory(self, prefix):
        return Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=self.directory))

    def _start_datastores(self):
        super()._start_datastores()
        self.postgres_relay = self._start_relay(self.postgres, "database_url")
        self.redis_relay = self._start_relay(self.valkey, "redis_url")

    def _start_relay(self, datastore, setting):
        port = find_free_port()
        self.settings[setting] = datastore.url.replace(f":{datastore.port}/", f":{port}/")
        return self._cleanup.enter_context(Relay(port, datastore.port))


def set_parameter(postgres, name, value):
    """Set the server parameter `name` to `value`, also for open sessions."""
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        connection.execute("SELECT pg_reload_conf()")

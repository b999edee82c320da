# Warmloop on one host. docs/deployment.md has the command that writes the secrets to .env.
name: warmloop

x-environment: &environment
  WARMLOOP_DATABASE_URL: &database postgresql://warmloop:${POSTGRES_PASSWORD:?see .env.example}@postgres:5432/warmloop
  WARMLOOP_REDIS_URL: redis://:${REDIS_PASSWORD:?see .env.example}@redis:6379/0
  WARMLOOP_ADMIN_KEY: &admin_key ${WARMLOOP_ADMIN_KEY:?see .env.example}
  WARMLOOP_SECRET_KEY: ${WARMLOOP_SECRET_KEY:?see .env.example}
  ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}

x-image: &image
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *image
  restart: unless-stopped
  env_file: [{path: .env, required: false}]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-healthcheck: &healthcheck
  interval: 5s
  timeout: 5s
  start_period: 60s

# The image has no curl. Takes an address and a path.
x-probe: &probe |
  import http.client, sys
  connection = http.client.HTTPConnection(sys.argv[1])
  connection.request("GET", sys.argv[2])
  sys.exit(connection.getresponse().status != 200)

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    # A Warmloop process opens up to 17.
    command: [postgres, -c, max_connections=300]
    shm_size: 256m
    environment:
      POSTGRES_USER: warmloop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see .env.example}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *healthcheck
      # Over TCP, which the server that sets up a new volume does not answer.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, warmloop]

  # It holds nothing that must last, so it has no volume.
  redis:
    image: valkey/valkey:9
    restart: unless-stopped
    command: [valkey-server, --save, "", --requirepass, "${REDIS_PASSWORD:?see .env.example}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see .env.example}
    healthcheck:
      <<: *healthcheck
      test: [CMD, valkey-cli, -e, -p, "6379", ping]

  migrate:
    <<: *image
    command: [migrate]
    environment:
      WARMLOOP_DATABASE_URL: *database
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *service
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment: *environment
    ports: ["${API_ADDRESS:-127.0.0.1:8000}:8000"]
    stop_grace_period: 15s
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, *probe, "127.0.0.1:8000", /readyz]

  worker:
    <<: *service
    command: [worker]
    environment:
      <<: *environment
      WARMLOOP_WORKER_PORT: "8001"
      WARMLOOP_SHUTDOWN_GRACE_SECONDS: ${WARMLOOP_SHUTDOWN_GRACE_SECONDS:-25}
    # An upper bound: the longest timeout of a `once` tool, and time to store its result.
    stop_grace_period: 62m${WARMLOOP_SHUTDOWN_GRACE_SECONDS:-25}s
    deploy:
      replicas: ${WORKERS:-2}
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, *probe, "127.0.0.1:8001", /readyz]

  simulator:
    <<: *image
    profiles: [simulator]
    restart: unless-stopped
    command: [simulator, --host, 0.0.0.0, --port, "8100"]

  # The account is reserved for one agent, so that no real run ever gets a made-up reply.
  simulator-setup:
    <<: *image
    profiles: [simulator]
    environment:
      WARMLOOP_ADMIN_KEY: *admin_key
    depends_on:
      api: {condition: service_healthy}
      worker: {condition: service_healthy}
      simulator: {condition: service_started}
    entrypoint: [python, -c]
    command:
      - |
        import os, httpx2
        from app.core.resources import get_bundled_directory

        def send(method, path, **body):
            url, key = f"http://api:8000/v1/admin/{path}", os.environ["WARMLOOP_ADMIN_KEY"]
            reply = httpx2.request(method, url, json=body, headers={"X-API-Key": key}, trust_env=False)
            return reply.raise_for_status().json()

        send("PUT", "accounts/simulator", api_key="simulated", base_url="http://simulator:8100", reserved=True)
        send("PUT", "prompts/simulated", text=(get_bundled_directory("prompts") / "assistant.md").read_text())
        send("PUT", "agents/simulated", prompt="simulated", models=["claude-sonnet-5-5"], tools=[{"type": "clock"}], accounts=["simulator"])
        send("PUT", "tenants/simulated")
        key = send("POST", "tenants/simulated/keys", scopes=["runs:write", "runs:read", "usage:read"])
        print(f"export KEY={key['key']}")

volumes:
  postgres:

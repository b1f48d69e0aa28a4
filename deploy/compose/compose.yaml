# One host, with Temporal on PostgreSQL and its UI. Copy example.env to .env and fill it in, then:
#   docker compose up --build --detach
# Temporal has no authentication here. Other machines and web pages cannot reach it, but every user
# of this machine can, so give it a machine or a VM of its own.
# On Ubuntu 24.04 and later, `local` sandboxes also need this on the machine itself:
#   sysctl kernel.apparmor_restrict_unprivileged_userns=0
name: retinue

x-password: &password ${POSTGRES_PASSWORD:?set it in .env}

services:
  host:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    restart: unless-stopped
    depends_on:
      namespace: {condition: service_completed_successfully}
    env_file:
      - {path: keys.env, required: false}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      RETINUE_SECRET: ${RETINUE_SECRET:?set it in .env}
      RETINUE_UI_URL: http://127.0.0.1:8233
      # For a cloud backend, set RETINUE_BRIDGE_URL in keys.env to a TLS proxy in front of this port.
      RETINUE_BRIDGE_LISTEN: 0.0.0.0:8770
    # bubblewrap makes a user namespace and mounts /proc in it, which Docker's defaults forbid.
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    cap_drop: [ALL]
    stop_grace_period: 75s
    volumes: [retinue:/var/lib/retinue]
    ports: ["127.0.0.1:8770:8770", "127.0.0.1:9464:9464"]

  # With the token, a model key and any settings in bot.env, and BOT_ARGUMENTS in .env:
  #   docker compose --profile bot up --build --detach
  # It hosts its own runs, so no other container needs the token or access to the repository.
  bot:
    profiles: [bot]
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: retinue bot ${BOT_ARGUMENTS:-}
    restart: unless-stopped  # so after `retinue cancel`, stop this too, or a new bot starts
    depends_on:
      namespace: {condition: service_completed_successfully}
    env_file:
      - {path: bot.env, required: false}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      RETINUE_SECRET: ${RETINUE_SECRET:?set it in .env}
      RETINUE_UI_URL: http://127.0.0.1:8233
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    cap_drop: [ALL]
    stop_grace_period: 75s
    volumes: [bot:/var/lib/retinue]

  postgres:
    image: postgres:16
    restart: unless-stopped
    environment: {POSTGRES_USER: temporal, POSTGRES_PASSWORD: *password}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, since the server that initialises a new database answers on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=temporal]
      interval: 2s
      retries: 60

  schema:
    image: &tools temporalio/admin-tools:1.31.0
    depends_on:
      postgres: {condition: service_healthy}
    environment: {SQL_PASSWORD: *password}
    volumes: [./schema.sh:/schema.sh:ro]
    entrypoint: [/bin/sh, /schema.sh]

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    depends_on:
      schema: {condition: service_completed_successfully}
    environment:
      DB: postgres12
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      # A database keeps the number that it starts with. See example.env.
      NUM_HISTORY_SHARDS: "${NUM_HISTORY_SHARDS:-4}"
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/tuning.yaml
    volumes: [./tuning.yaml:/etc/temporal/tuning.yaml:ro]
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 60

  namespace:
    image: *tools
    depends_on:
      temporal: {condition: service_healthy}
    environment: {TEMPORAL_ADDRESS: temporal:7233}
    volumes: [./namespace.sh:/namespace.sh:ro]
    entrypoint: [/bin/sh, /namespace.sh]

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      temporal: {condition: service_healthy}
    # Browsers refuse to use this port, so a page cannot use the container's own address.
    environment: {TEMPORAL_ADDRESS: temporal:7233, TEMPORAL_UI_PORT: "6566"}

  ui-proxy:
    image: nginx:1.28-alpine
    restart: unless-stopped
    depends_on:
      ui: {condition: service_started, restart: true}
    volumes: [./ui-proxy.conf:/etc/nginx/conf.d/default.conf:ro]
    ports: ["127.0.0.1:8233:8233"]

volumes:
  bot:
  postgres:
  retinue:

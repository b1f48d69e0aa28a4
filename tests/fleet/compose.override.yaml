# What `make fleet` changes in deploy/compose/compose.yaml. Of `host` it changes nothing.
x-temporal-cli: &temporal-cli ${TEMPORAL_CLI}:/usr/local/bin/temporal:ro

services:
  # A second machine, with a volume and a port of its own.
  host-2:
    extends: {file: compose.yaml, service: host}
    image: retinue-host
    volumes: !override [retinue-2:/var/lib/retinue]
    ports: !override ["127.0.0.1:9465:9464"]

  # The development server, in place of Temporal's image and PostgreSQL.
  temporal:
    image: fleet-base
    depends_on: !reset {}
    entrypoint: temporal server start-dev --headless --ip=0.0.0.0 --log-level=error
    volumes: [*temporal-cli]

  namespace:
    image: fleet-base
    # The CLI also asks for records that only an outside name server has, and there is none.
    dns: 127.0.0.1
    dns_opt: ["timeout:1", "attempts:1"]
    volumes: [*temporal-cli]

networks:
  default:
    ipam:
      config: [{subnet: 172.31.0.0/24, gateway: 172.31.0.1}]

volumes:
  retinue-2:

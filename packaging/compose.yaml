# Three nodes and a Redis, for trying a cluster on one machine. See docs/install.md.
# Not run: a test starts a cluster with these commands, but no Docker engine has run this file.
#
#   openssl rand -hex 32 > packaging/admin-token
#   docker compose -f packaging/compose.yaml up --build
#
# Clients need no login, so the ports are published on loopback only.
name: heirmq

x-node: &node
  build: ..
  restart: unless-stopped
  stop_grace_period: 30s
  # Nodes must not wait for each other: none is ready until a majority is running.
  depends_on: [redis]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [admin-token]
  environment:
    HEIRMQ_ADMIN_TOKEN_FILE: /run/secrets/admin-token
    # A published port's connections do not come from the container's loopback.
    HEIRMQ_HTTP_ALLOW_PLAIN_TOKENS: "true"
    HEIRMQ_EXPECT_NODES: "3"
  healthcheck:
    test: [CMD, /usr/bin/heirmq, status]
    interval: 10s

services:
  redis:
    image: redis:7
    restart: unless-stopped
    # No message depends on Redis's data.
    command: [redis-server, --save, "", --maxmemory-policy, noeviction]

  a:
    <<: *node
    command: [serve, --node=a, "--cluster=redis://redis:6379", "--listen=mqtt://:1883", "--http=:8080", --allow-anonymous]
    ports: ["127.0.0.1:1881:1883", "127.0.0.1:8081:8080"]
    volumes: ["data-a:/data"]

  b:
    <<: *node
    command: [serve, --node=b, "--cluster=redis://redis:6379", "--listen=mqtt://:1883", "--http=:8080", --allow-anonymous]
    ports: ["127.0.0.1:1882:1883", "127.0.0.1:8082:8080"]
    volumes: ["data-b:/data"]

  c:
    <<: *node
    command: [serve, --node=c, "--cluster=redis://redis:6379", "--listen=mqtt://:1883", "--http=:8080", --allow-anonymous]
    ports: ["127.0.0.1:1883:1883", "127.0.0.1:8083:8080"]
    volumes: ["data-c:/data"]

volumes:
  data-a:
  data-b:
  data-c:

secrets:
  admin-token:
    file: admin-token

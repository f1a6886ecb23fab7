# Three NATS servers and two nodes. docs/guides/deploy.md says how to make the .env file that this needs.
name: callboard

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-nats: &nats
  <<: *service
  build: {context: ., target: nats}
  read_only: true
  healthcheck:
    # Not the full check: after a failover that can go on failing for a consumer that nobody uses any more.
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz?js-server-only=true"]
    interval: 5s
    timeout: 5s
    start_period: 10m # A large store takes minutes to check after a crash.

# The inner quotes are for nats-server: see deploy/nats.conf.
x-nats-environment: &nats-environment
  NATS_LISTEN: '"0.0.0.0:4222"'
  NATS_MONITOR: '"127.0.0.1:8222"'
  NATS_STORE: '"/data"'
  NATS_TOKEN: '"${NATS_TOKEN:?see docs/guides/deploy.md}"'
  NATS_ROUTE_LISTEN: '"0.0.0.0:6222"'
  NATS_ROUTE_PASSWORD: '"${NATS_ROUTE_PASSWORD:?see docs/guides/deploy.md}"'
  NATS_ROUTES: >-
    ["nats://route:${NATS_ROUTE_PASSWORD}@nats-1:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-2:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-3:6222"]

x-node: &node
  <<: *service
  build: {context: ., target: node}
  command: [serve, /flows, --replicas, "3", --http, "0.0.0.0:8470"]
  init: true # Collects the processes that shell.run leaves behind.
  stop_grace_period: 1m # A node hands its partitions over before it exits.
  environment:
    # Not --nats, which would show the token in every list of processes.
    CALLBOARD_NATS: nats://${NATS_TOKEN}@nats-1:4222,nats://${NATS_TOKEN}@nats-2:4222,nats://${NATS_TOKEN}@nats-3:4222
    CALLBOARD_HTTP_TOKEN: ${CALLBOARD_HTTP_TOKEN:?see docs/guides/deploy.md}
    CALLBOARD_SECRETS_KEY: ${CALLBOARD_SECRETS_KEY:?see docs/guides/deploy.md}
  volumes:
    - {type: bind, source: "${FLOWS:-./examples/requests}", target: /flows, read_only: true}
  depends_on:
    nats-1: {condition: service_healthy}
    nats-2: {condition: service_healthy}
    nats-3: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        import http.client, os, sys
        node = http.client.HTTPConnection("127.0.0.1", 8470)
        node.request("GET", "/health/ready", headers={"Authorization": "Bearer " + os.environ["CALLBOARD_HTTP_TOKEN"]})
        sys.exit(node.getresponse().status != 200)
    interval: 10s
    timeout: 5s
    start_period: 1m

services:
  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: '"nats-1"'}
    volumes: ["nats-1:/data"]
    ports: ["127.0.0.1:4222:4222"]
  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: '"nats-2"'}
    volumes: ["nats-2:/data"]
    ports: ["127.0.0.1:4223:4222"]
  nats-3:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: '"nats-3"'}
    volumes: ["nats-3:/data"]
    ports: ["127.0.0.1:4224:4222"]
  node-1:
    <<: *node
    ports: ["127.0.0.1:8470:8470"]
  node-2:
    <<: *node
    ports: ["127.0.0.1:8471:8470"]

volumes:
  nats-1:
  nats-2:
  nats-3:

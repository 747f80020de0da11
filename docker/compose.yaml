# Replicas behind HAProxy, on localhost:9090: docker compose -f docker/compose.yaml up
# docs/deployment.md lists the variables.
name: whisper-live

services:
  server:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
    environment:
      WHISPER_LIVE_API_KEY:
      WHISPER_LIVE_ALLOWED_ORIGINS:
      WHISPER_LIVE_MODEL:
      # Each replica would otherwise use all the machine's cores.
      WHISPER_LIVE_THREADS: ${WHISPER_LIVE_THREADS:-2}
      # Only the proxy can reach the servers, so they believe what it says of a client's address.
      FORWARDED_ALLOW_IPS: "*"
    volumes:
      - cache:/cache
    deploy:
      replicas: 2
    # Longer than --drain_s.
    stop_grace_period: 40s
    restart: unless-stopped

  proxy:
    image: haproxy:lts-alpine
    # Usually only its owner may read a TLS key. So HAProxy reads it as root, and then changes to the image's own user.
    user: root
    environment:
      RUN_AS: haproxy
      CERTIFICATE: ${CERTIFICATE:+/etc/ssl/proxy.pem}
      PREFIX: ${PREFIX:-}
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
      - ${CERTIFICATE:-/dev/null}:/etc/ssl/proxy.pem:ro
    ports:
      - ${PUBLISH:-127.0.0.1:9090}:9090
    ulimits:
      nofile: 65536
    # It waits for the sessions, which the servers end.
    stop_grace_period: 40s
    restart: unless-stopped

volumes:
  cache:

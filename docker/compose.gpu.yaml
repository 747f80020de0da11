# One replica on a GPU: docker compose -f docker/compose.yaml -f docker/compose.gpu.yaml up
services:
  server:
    build:
      target: ${TARGET:-gpu}
    image: whisper-live-${TARGET:-gpu}
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

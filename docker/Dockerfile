# From the source folder: docker build -f docker/Dockerfile --target cpu|gpu|tensorrt -t whisper-live .
# CUDA's libraries come with the Python packages, and the driver from NVIDIA's container toolkit.
# Those packages are built for CUDA 13, so the host needs NVIDIA driver 580 or later. For a driver from 525 on, build the
# gpu image with CUDA 12: --build-arg TORCH='torch<2.11'

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH \
    HF_HOME=/cache/huggingface \
    WHISPER_LIVE_CACHE_PATH=/cache/whisper-live \
    WHISPER_LIVE_HOST=0.0.0.0
RUN python -m venv /opt/venv \
    && useradd --uid 10001 --home-dir /cache --no-create-home whisper \
    && install -d -o whisper -g whisper /cache
COPY docker/healthcheck.py /opt/healthcheck.py
# Kernel caches go under the home folder. This keeps them in the volume for any --user.
ENV HOME=/cache
VOLUME /cache
EXPOSE 9090
# The first start downloads the model, and may build engines.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m CMD ["python", "/opt/healthcheck.py"]
ENTRYPOINT ["whisper-live"]

FROM base AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE does not use the container toolkit. It mounts the driver here, and leaves the search paths to the image.
ENV PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# Triton compiles a launcher for each kernel when it first runs. Debian keeps only a package's newest version.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

FROM cuda AS tensorrt
RUN --mount=target=/src pip install --no-cache-dir "/src[tensorrt,wyoming]"
USER 10001
CMD ["serve", "--backend", "tensorrt"]

FROM cuda AS gpu
ARG TORCH=torch
# pyproject.toml bounds the versions.
# hadolint ignore=DL3013
RUN --mount=target=/src pip install --no-cache-dir "/src[torch,cuda,wyoming]" "$TORCH"
USER 10001
# Without --gpus all it should say so, not serve from the CPU.
CMD ["serve", "--device", "cuda"]

FROM base AS cpu
RUN --mount=target=/src pip install --no-cache-dir "/src[wyoming]"
USER 10001
CMD ["serve"]

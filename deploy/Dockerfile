# From the root of a checkout: docker build --file deploy/Dockerfile --tag raydqn .
# CUDA comes in the wheels, so the host needs only its driver. For a driver older than 580, or a
# card older than Turing, add --build-arg CUDA=12.
FROM python:3.12-slim

# Triton compiles a small launcher at run time, and KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY raydqn /source/raydqn
ARG CUDA=13
RUN if [ "$CUDA" = 12 ]; then \
        pip install --no-cache-dir "$(grep ^torch== /source/constraints.txt)" \
            --index-url https://download.pytorch.org/whl/cu126; \
    fi \
    && pip install --no-cache-dir --constraint /source/constraints.txt "/source[cuda$CUDA]" s3fs

# GKE mounts the host's driver here, and does not tell the linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib PATH=$PATH:/usr/local/nvidia/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_JOB_STOP_WAIT_TIME_S=120
CMD ["python", "-m", "raydqn", "train", "arcade"]

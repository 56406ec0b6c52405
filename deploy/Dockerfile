# From the root of a checkout: docker build --file deploy/Dockerfile --tag raydqn .
# CUDA comes in the wheels, so the host needs only its driver.
FROM python:3.12-slim

# Triton compiles a small launcher at run time, and KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY raydqn /source/raydqn
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[cuda13]" s3fs

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_JOB_STOP_WAIT_TIME_S=120
CMD ["python", "-m", "raydqn", "train", "arcade"]

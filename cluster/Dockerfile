# The image of every pod in rayjob.yaml. From the root of the checkout:
#   docker build -f cluster/Dockerfile -t IMAGE .
# PyTorch's wheels bring CUDA with them, so a node needs only NVIDIA's driver.
FROM python:3.14-slim-bookworm

# KubeRay's health probes may call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

ENV PIP_NO_CACHE_DIR=1
WORKDIR /opt/raytrain

# The large libraries have their own layer, which a change to raytrain leaves alone.
COPY cluster/pins.txt cluster/
RUN pip install --requirement cluster/pins.txt

COPY pyproject.toml README.md ./
COPY raytrain raytrain
RUN pip install --constraint cluster/pins.txt ".[all]"
COPY experiments experiments

# GKE mounts the driver in /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV RAY_USAGE_STATS_ENABLED=0
ENV MLFLOW_DISABLE_TELEMETRY=true

# A Ray head that does not find this file asks the cloud metadata addresses where it is, statistics or not.
RUN useradd --create-home --uid 1000 ray && echo '{}' > /home/ray/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/ray

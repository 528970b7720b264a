# The image for cluster/rayjob.yaml. It has not been built or run by the project's tests.
#
#   docker build -f cluster/Dockerfile -t REGISTRY/novadist:0.1.0 .
FROM python:3.12-slim

# KubeRay's health probes call wget. PyTorch's wheels bring CUDA's libraries, so the node needs only NVIDIA's
# driver, 580 or newer.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY configs /src/configs
COPY novadist /src/novadist
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src && rm -rf /src
# The image has no C compiler, which the kernels that PyTorch builds with Triton would need.
ENV TORCH_DISABLE_NATIVE_JIT=1

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# With these three, Ray neither probes the cloud's metadata service nor reports its use.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=nowhere:

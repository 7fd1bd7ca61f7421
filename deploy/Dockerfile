# From the repository's root:
#   docker build -f deploy/Dockerfile -t tumorboard:cpu .
#   docker build -f deploy/Dockerfile -t tumorboard:cuda --build-arg DEVICE=cuda .
# PyTorch's wheels bring their own CUDA libraries, so the host needs only the driver: 580 or later.
FROM python:3.11-slim-bookworm AS build
ARG DEVICE=cpu
# hnswlib builds from source, and must run on other processors than this one.
ENV HNSWLIB_NO_NATIVE=1 PIP_NO_CACHE_DIR=1 PATH=/opt/tumorboard/bin:$PATH
RUN apt-get update && apt-get install -y --no-install-recommends g++ && python -m venv /opt/tumorboard
RUN if [ "$DEVICE" = cpu ]; then \
      pip install "torch<2.15" torchvision --index-url https://download.pytorch.org/whl/cpu; \
    fi
COPY pyproject.toml README.md /source/
COPY platform /source/platform
RUN pip install /source
# Both packages install the module onnxruntime, so the one for GPUs must take the other's place.
RUN if [ "$DEVICE" = cuda ]; then \
      version=$(pip show onnxruntime | sed -n 's/^Version: //p') \
      && pip uninstall -y onnxruntime && pip install "onnxruntime-gpu==$version"; \
    fi

FROM python:3.11-slim-bookworm
# For `ray up`, this must be the id of ssh_user, who owns the token that is mounted.
ARG USER_ID=1000
# rsync and ssh for Ray's cluster launcher, wget for KubeRay's probes, g++ for torch.compile.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid $USER_ID tumorboard \
    && echo 'export PATH=/opt/tumorboard/bin:$PATH' > /etc/profile.d/tumorboard.sh
COPY --from=build /opt/tumorboard /opt/tumorboard
# `ray up` mounts files under /root unless the image itself sets HOME.
ENV HOME=/home/tumorboard \
    PATH=/opt/tumorboard/bin:$PATH \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP=0 \
    RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD=0 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled
USER $USER_ID
WORKDIR /home/tumorboard
COPY --chown=$USER_ID jobs jobs
# Without this file, a Ray head asks the cloud metadata addresses which provider it runs on.
RUN echo '{}' > ray_bootstrap_config.yaml
# Docker would make these mount points root's.
RUN mkdir -m 700 .ray work
EXPOSE 8000
CMD ["tumorboard", "--help"]

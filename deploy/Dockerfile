# From the repository's root:
#   docker build -f deploy/Dockerfile -t tumorboard:cpu .
#   docker build -f deploy/Dockerfile -t tumorboard:cuda --build-arg DEVICE=cuda .
# PyTorch's wheels bring their own CUDA libraries, so the host needs only the driver.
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

FROM python:3.11-slim-bookworm
# rsync and ssh for Ray's cluster launcher, wget for KubeRay's probes, gcc for torch.compile.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 tumorboard \
    && echo 'export PATH=/opt/tumorboard/bin:$PATH' > /etc/profile.d/tumorboard.sh
COPY --from=build /opt/tumorboard /opt/tumorboard
ENV PATH=/opt/tumorboard/bin:$PATH \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled
USER 1000
WORKDIR /home/tumorboard
COPY --chown=1000 jobs jobs
# Without this file, a Ray head asks the cloud metadata addresses which provider it runs on.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir -m 700 .ray
EXPOSE 8000
CMD ["tumorboard", "--help"]

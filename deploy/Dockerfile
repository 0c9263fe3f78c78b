# One image for the scheduler, the workers and the flows. From the repository's root:
#   docker build -f deploy/Dockerfile -t ctxdask .
# Add --build-arg EXTRAS=s3,pretrained for the pretrained detectors.
FROM python:3.13-slim
ARG EXTRAS=s3

COPY pyproject.toml README.md constraints.txt /source/
COPY ctxdask /source/ctxdask
COPY flows /source/flows
COPY storage_schemas /source/storage_schemas
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]" \
    && useradd --create-home --uid 1000 ctxdask

# Compose runs the image as the user who owns the keys, so the home folder must suit any user.
ENV HOME=/home/ctxdask \
    NUMBA_CACHE_DIR=/home/ctxdask/kernels \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false

# So that workers of the same processor type start warm.
RUN ctxdask compile && chmod -R a+rwX /home/ctxdask
USER ctxdask
WORKDIR /home/ctxdask
CMD ["ctxdask", "--help"]

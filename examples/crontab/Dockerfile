# From the root of a clone: docker build -f examples/crontab/Dockerfile -t jobs .
FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY Cargo.toml Cargo.lock pyproject.toml README.md LICENSE /source/
COPY .cargo /source/.cargo
COPY rust /source/rust
COPY python /source/python
RUN python3 -m venv /venv && /venv/bin/pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.13-slim-bookworm
COPY --from=build /wheels /wheels
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[dashboard,metrics,notify]" \
    && useradd --create-home jobs && install -d -o jobs /data
COPY examples/crontab/crontab /etc/zenzip/crontab
USER jobs
ENV ZENZIP_STORE=/data/zenzip.db
VOLUME /data
EXPOSE 8765
HEALTHCHECK CMD ["python", "-c", "import urllib.request as it; it.urlopen('http://127.0.0.1:8765/healthz')"]
# `docker stop` waits 10 seconds by default, and a stop takes up to 2 more than its drain.
CMD ["zenzip", "cron", "/etc/zenzip/crontab", "--listen", "0.0.0.0:8765", "--drain", "7s"]

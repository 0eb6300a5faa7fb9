# From the top of the repository: docker build --file scripts/deploy/Dockerfile --tag wardmq .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package wardmq

FROM debian:bookworm-slim
# The certificates are for login modules that call out over TLS.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin wardmq \
    && install -d -m 0700 -o wardmq -g wardmq /var/lib/wardmq \
    && install -d /etc/wardmq
COPY --from=build /source/target/release/wardmq /usr/local/bin/wardmq
COPY --chmod=0644 scripts/deploy/container.toml /etc/wardmq/broker.toml
USER 10001:10001
# Every command finds the broker.toml here, whether it is the image's or a mounted one.
WORKDIR /etc/wardmq
ENV WARDMQ_DATA_DIR=/var/lib/wardmq
VOLUME /var/lib/wardmq
EXPOSE 5672 15672
ENTRYPOINT ["wardmq"]
CMD ["serve"]

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
# Compose files written for Kafka's image put their data in the second directory.
RUN useradd --uid 1000 klamm && install -d -o klamm -m 700 /var/lib/klamm /var/lib/kafka/data
COPY --from=build /usr/local/bin/klamm /usr/local/bin/klamm
# The entry point tells a mounted file from the defaults by its own copy of them.
COPY docs/deploy/container.sh docs/deploy/container.properties /usr/local/lib/klamm/
COPY docs/deploy/container.properties /etc/klamm/server.properties
USER 1000
WORKDIR /var/lib/klamm
VOLUME /var/lib/klamm
EXPOSE 9092
HEALTHCHECK --interval=5s --timeout=5s CMD ["/usr/local/lib/klamm/container.sh", "check-health"]
ENTRYPOINT ["/usr/local/lib/klamm/container.sh"]

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
# Compose files written for Kafka's image put their data in the second directory.
RUN useradd --uid 1000 klamm && install -d -o klamm -m 700 /var/lib/klamm /var/lib/kafka/data
COPY --from=build /usr/local/bin/klamm /usr/local/bin/klamm
COPY docs/deploy/container.sh /usr/local/bin/container.sh
USER 1000
WORKDIR /var/lib/klamm
VOLUME /var/lib/klamm
EXPOSE 9092
HEALTHCHECK --interval=5s --timeout=5s CMD ["container.sh", "check-health"]
ENTRYPOINT ["container.sh"]

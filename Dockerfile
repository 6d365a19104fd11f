FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
RUN useradd --uid 1000 klamm && install -d -o klamm -m 700 /var/lib/klamm
COPY --from=build /usr/local/bin/klamm /usr/local/bin/klamm
COPY docs/deploy/container.properties /etc/klamm/server.properties
USER 1000
WORKDIR /var/lib/klamm
VOLUME /var/lib/klamm
EXPOSE 9092
HEALTHCHECK --interval=5s --timeout=3s CMD ["klamm", "health", "--timeout", "2s"]
ENTRYPOINT ["klamm"]
CMD ["serve", "/etc/klamm/server.properties"]

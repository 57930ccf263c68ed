FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN binary=$(tools/build-static) && install -D "$binary" /image/usr/local/bin/afresh
# For https:// probes and reload URLs.
RUN install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt
# For the drill.
RUN mkdir -m 1777 /image/tmp

FROM scratch
COPY --from=build /image/ /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/afresh"]

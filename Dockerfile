# Not run: this file has never been built by a Docker engine. See docs/install.md.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN make build && go run ./scripts/notices bin/heirmq >bin/copyright && mkdir /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/share/doc/ca-certificates/copyright /usr/share/doc/ca-certificates/
COPY --from=build /src/bin/heirmq /usr/bin/heirmq
COPY --from=build /src/bin/copyright /usr/share/doc/heirmq/
COPY --from=build --chown=65532:65532 /empty /data
COPY --from=build --chown=65532:65532 /empty /tmp
USER 65532:65532
ENV HEIRMQ_DATA=/data
VOLUME /data
EXPOSE 1883
ENTRYPOINT ["/usr/bin/heirmq"]
# With no login method and no HEIRMQ_ALLOW_ANONYMOUS=true, this refuses to start.
CMD ["serve", "--listen=mqtt://:1883"]

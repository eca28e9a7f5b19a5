FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o /out/assay ./cmd/assay && mkdir -m 700 /out/data

# The image has no Postgres, so it needs ASSAY_DATABASE_URL.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/assay /assay
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV ASSAY_HOME=/data ASSAY_DATA=/data ASSAY_LISTEN=0.0.0.0:8080
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["/assay"]
CMD ["serve"]

# Needs POSTGRES_PASSWORD, for which there is no default. docs/production.md has the steps.
name: assay

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: assay
      POSTGRES_DB: assay
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a random secret}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, assay]
      interval: 2s
      retries: 30
    volumes:
      - postgres:/var/lib/postgresql

  # It has no sign-in, so only the other services may reach it.
  oci:
    image: registry:2.8
    restart: unless-stopped
    environment:
      REGISTRY_STORAGE_DELETE_ENABLED: "true"
    volumes:
      - oci:/var/lib/registry

  assay:
    build: .
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      oci: {condition: service_started}
    environment:
      ASSAY_DATABASE_URL: postgres://assay@postgres:5432/assay?sslmode=disable
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a random secret}
      ASSAY_OCI_REPOSITORY: http://oci:5000/mcp
      ASSAY_LOG_FORMAT: json
    ports:
      - 127.0.0.1:8080:8080
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 15s
    volumes:
      - assay:/data

volumes:
  postgres:
  oci:
  assay:

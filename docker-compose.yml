# See docs/running.md. POSTGRES_PASSWORD has no default: put it in a file named .env.

x-minga: &minga
  build: .
  restart: unless-stopped
  stop_grace_period: 20s
  environment:
    MINGA_DATABASE_URL: postgresql://minga@database/minga
    MINGA_LISTEN: 0.0.0.0:8000
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
  volumes:
    - project:/project
  depends_on:
    database:
      condition: service_healthy

services:
  web:
    <<: *minga
    command: [up, --role, web]
    ports:
      - ${PORT:-8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s

  duties:
    <<: *minga
    command: [up, --role, duties]

  database:
    image: postgres:18
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: minga
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes:
      - database:/var/lib/postgresql
    healthcheck:
      # Over TCP, since the image's first start briefly serves on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, minga]
      interval: 2s
      retries: 30

volumes:
  project:
  database:

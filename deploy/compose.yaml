# Prefect on PostgreSQL, and a Dask cluster over TLS. There are no default secrets: see docs/deployment.md.
name: ctxdask

x-ctxdask: &ctxdask
  image: ctxdask
  pull_policy: never  # The service `prefect` builds it for all.
  user: "${CTXDASK_USER:?set it to the owner of the certificates, as uid:gid}"
  restart: unless-stopped
  init: true

x-dask: &dask
  <<: *ctxdask
  environment: &dask-environment
    DASK_CONFIG: /etc/dask/dask.yaml
  volumes:
    - ./dask.yaml:/etc/dask/dask.yaml:ro
    - ./certificates:/certificates:ro
    - "${CTXDASK_FOLDER:?set it to the folder of your datasets and outputs}:/data"

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?choose one}"
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, -U, prefect]
      interval: 3s
      retries: 20

  prefect:
    <<: *ctxdask
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: database
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: "${POSTGRES_PASSWORD:?choose one}"
      PREFECT_SERVER_API_AUTH_STRING: "${PREFECT_AUTH:?choose one, as user:password}"
      PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED: "true"
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: ""
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/ctxdask/ui
    ports: ["127.0.0.1:4200:4200"]
    networks: [default, database]
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 40

  scheduler:
    <<: *dask
    command: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, ":8787"]
    ports: ["127.0.0.1:8787:8787"]

  worker:
    <<: *dask
    # Left to itself, Dask divides the memory by the host's cores, however few the workers are.
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "1", --no-dashboard,
              --memory-limit, "${CTXDASK_WORKER_MEMORY:-4GiB}"]
    depends_on: [scheduler]
    deploy:
      replicas: ${CTXDASK_WORKERS:-2}

  flows:
    <<: *dask
    command:
      - ctxdask
      - serve
      - /data/${CTXDASK_DATASET:?set it to the dataset inside that folder}
      - --registry=/data/registry
      - --cron=${CTXDASK_CRON:-0 2 * * *}
      - --scheduler=tls://scheduler:8786
    environment:
      <<: *dask-environment
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: "${PREFECT_AUTH:?choose one, as user:password}"
      DASK_DISTRIBUTED__DASHBOARD__LINK: http://127.0.0.1:8787/status
    depends_on:
      prefect: {condition: service_healthy}
      scheduler: {condition: service_started}

networks:
  database: {internal: true}

volumes:
  database:

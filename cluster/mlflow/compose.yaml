# A shared MLflow server: runs in Postgres, files in your bucket. See docs/launching.md for the variables, then:
#   docker compose -f cluster/mlflow/compose.yaml up --detach --build --wait
name: raytrain-mlflow

services:
  mlflow:
    build:
      context: ../..
      dockerfile: cluster/mlflow/Dockerfile
    command:
      - mlflow
      - server
      - --host=0.0.0.0  # of the container; `ports` decides who can connect
      - --port=5000
      - --workers=2
      - --backend-store-uri=postgresql+psycopg://mlflow@postgres:5432/mlflow
      - --serve-artifacts
      - --artifacts-destination=${MLFLOW_BUCKET_URI:?set it to s3://BUCKET/PREFIX or gs://BUCKET/PREFIX}
      - --allowed-hosts=${MLFLOW_ADDRESS:-127.0.0.1}:5000,127.0.0.1:5000,localhost:5000,mlflow:5000
      - --cors-allowed-origins=http://${MLFLOW_ADDRESS:-127.0.0.1}:5000
    environment:
      # Not in the URI, where it would need escaping and show in the list of processes.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      # Passed on when set. On a cloud machine, leave them unset and give the machine a role.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_DEFAULT_REGION:
      MLFLOW_S3_ENDPOINT_URL:
    ports:
      # This server has no login, so the address must be a private one.
      - ${MLFLOW_ADDRESS:-127.0.0.1}:5000:5000
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5000/health')"]
      interval: 10s
      start_period: 60s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_DB: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      # Over TCP, because the image's first, temporary server answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      start_period: 30s
    restart: unless-stopped

networks:
  database:
    internal: true

volumes:
  database:

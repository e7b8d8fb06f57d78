# MLflow with its Postgres, S3 and Google Cloud Storage clients. compose.yaml builds it.
FROM python:3.14-slim-bookworm

COPY cluster/pins.txt /opt/
RUN pip install --no-cache-dir --constraint /opt/pins.txt mlflow "psycopg[binary]" boto3 google-cloud-storage

RUN useradd --create-home --uid 1000 mlflow
USER 1000
WORKDIR /home/mlflow

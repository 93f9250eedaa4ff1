"""moto's S3 server, which accepts any credentials."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

import boto3
from botocore.config import Config

from tests.servers import Place, free_port, running

KEY = "fsstore-test-key"
SECRET = "fsstore-test-secret"


@contextmanager
def moto_server() -> Iterator[Place]:
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with running(command, port) as endpoint:
        yield new_bucket("moto", endpoint)


def new_bucket(name: str, endpoint: str, bucket: str = "fsstore", **settings) -> Place:
    """Make a bucket on any of the S3 servers."""
    options = {"endpoint_url": endpoint, "key": KEY, "secret": SECRET}
    place = Place(name, f"s3://{bucket}", options, endpoint)
    with closing(s3_client(place)) as client:
        client.create_bucket(Bucket=bucket, **settings)
    return place


def s3_client(place: Place, **config):
    """A boto3 client, to set a bucket up or to look at it from outside."""
    return boto3.client(
        "s3",
        endpoint_url=place.endpoint,
        aws_access_key_id=place.options["key"],
        aws_secret_access_key=place.options["secret"],
        region_name="us-east-1",
        config=Config(**config),
    )

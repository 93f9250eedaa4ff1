"""moto's S3 server, which accepts any credentials."""

import io
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import boto3
from botocore.config import Config

from tests.servers import Place, free_port, running

KEY = "fsstore-test-key"
SECRET = "fsstore-test-secret"


@contextmanager
def moto_server() -> Iterator[Place]:
    port = free_port()
    command = [sys.executable, "-m", __name__, str(port)]
    with running(command, port, {"PYTHONPATH": str(Path(__file__).parents[2])}) as endpoint:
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


def _serve(port: int) -> None:
    """Run moto one request at a time: it checks a condition and writes in two steps."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug import Request, run_simple

    moto, turn = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def in_turn(environ, start_response):
        environ["wsgi.input"] = io.BytesIO(Request(environ, populate_request=False).get_data())
        with turn:
            return moto(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    run_simple("127.0.0.1", port, in_turn, threaded=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))

"""A local S3 server that lists the requests it gets, and can limit them to a grant, delay them or fail them.

s3_server.client.put_object(Bucket="posts", Key="lake/a.csv", Body=b"text")
s3_server.grant(read=["lake/"], write=["scored/"])
"""

import time
from http import HTTPStatus
from io import BytesIO
from threading import Thread
from typing import NamedTuple
from xml.etree import ElementTree

import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response


class Seen(NamedTuple):
    method: str  # HTTP's, or LIST
    key: str  # of a LIST, the prefix
    status: int
    size: int  # of the answer's body


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


def _refusal(status, code):
    body = f"<Error><Code>{code}</Code><Message>{HTTPStatus(status).phrase}</Message></Error>"
    return Response(body, status, mimetype="application/xml")


class S3Server:
    """`client` is the owner's: no grant, delay or failure applies to it, and its requests are not listed."""

    def __init__(self):
        self.requests = []
        self.delay = 0  # seconds added to each request
        self.failure = lambda method, key: None  # may give a status and an S3 error code to answer with
        self._readable = self._writable = self._listable = ("",)
        self._hides_missing = False
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._http = make_server("127.0.0.1", 0, self._serve, threaded=True, request_handler=_Quiet)
        self.endpoint = f"http://127.0.0.1:{self._http.server_port}"
        Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        keys = {"aws_access_key_id": "owner", "aws_secret_access_key": "x"}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=self.endpoint, **keys)

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    def grant(self, read=(), write=(), list_only=(), hides_missing=False):
        """Deny all but these key prefixes. Writing includes reading and deleting, and each includes listing.

        With `hides_missing`, a missing key is a 403, as S3 makes it for those who may not list the bucket.
        """
        self._writable, self._readable = (*write,), (*read, *write)
        self._listable, self._hides_missing = (*read, *write, *list_only), hides_missing

    def stored(self):
        """Every key in the bucket `posts`, folder markers too."""
        return [found["Key"] for found in self.client.list_objects_v2(Bucket="posts").get("Contents", [])]

    def _allows(self, request, method, key):
        if method == "POST" and "delete" in request.args:
            body = request.get_data()
            request.environ["wsgi.input"] = BytesIO(body)
            named = ElementTree.fromstring(body).iterfind(".//{*}Key")
            return all(each.text.startswith(self._writable) for each in named)
        if method == "LIST" or (method == "HEAD" and not key):
            return key.startswith(self._listable)
        return key.startswith(self._readable if method in ("GET", "HEAD") else self._writable)

    def _answer(self, request, method, key):
        if failure := self.failure(method, key):
            return _refusal(*failure)
        if not self._allows(request, method, key):
            return _refusal(403, "AccessDenied")
        response = Response.from_app(self._moto, request.environ, buffered=True)
        is_hidden = self._hides_missing and response.status_code == 404
        return _refusal(403, "AccessDenied") if is_hidden else response

    def _serve(self, environ, start_response):
        request = Request(environ)
        if "Credential=owner/" in request.headers.get("Authorization", ""):
            return self._moto(environ, start_response)
        method, key = request.method, request.path[1:].partition("/")[2]
        if method == "GET" and not key:
            method, key = "LIST", request.args.get("prefix", "")
        time.sleep(self.delay)
        response = self._answer(request, method, key)
        self.requests.append(Seen(method, key, response.status_code, len(response.get_data())))
        return response(environ, start_response)


@pytest.fixture
def s3_server(s3, monkeypatch):
    """Stands before the `s3` fixture's storage, so it has the empty bucket `posts`."""
    server = S3Server()
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, server.endpoint)
    yield server
    server.stop()


@pytest.fixture
def server(s3_server, monkeypatch):
    """The same, for a client that does not retry."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    return s3_server

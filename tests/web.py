"""Servers on 127.0.0.1 for remote sources and deliveries: a web site that fails on request, and moto's S3."""

import hashlib
import http.client
import logging
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote
from uuid import uuid4

import pytest

S3_KEY, S3_SECRET = "dummy-key-id", "dummy-s3-secret"


class Site:
    """Serves `files`, or passes requests on to the server at the port `behind`.

    `interfere(method, path)` may give a status with its headers, or "cut" to end an answer halfway.
    """

    def __init__(self, behind=None):
        self.files, self.requests, self.has_etags, self.behind = {}, [], True, behind
        self.interfere = lambda method, path: None
        self.port = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def fail(self, *answers, method=None, path=""):
        """The next requests that match get these answers, one each."""
        waiting = list(answers)
        self.interfere = lambda m, p: (
            waiting.pop(0) if waiting and method in (None, m) and path in p else None
        )

    def downloads(self):
        """The paths whose content was asked for since the last call."""
        paths = [path for method, path in self.requests if method == "GET" and "list-type" not in path]
        self.requests.clear()
        return sorted(unquote(path.partition("?")[0]) for path in paths if not path.endswith("/"))

    def answer(self, method, path, headers, body):
        if self.behind:
            connection = http.client.HTTPConnection("127.0.0.1", self.behind)
            connection.request(method, path, body, dict(headers))
            with connection.getresponse() as answer:
                return answer.status, dict(answer.getheaders()), answer.read()
        name = unquote(path.partition("?")[0]).lstrip("/")
        if name.endswith("/") and (
            inside := [f.removeprefix(name) for f in self.files if f.startswith(name)]
        ):
            links = {"".join(rest.partition("/")[:2]) for rest in inside} | {"../", "?C=N;O=D", "/"}
            page = "".join(f'<a href="{link}">{link}</a>' for link in links)
            return 200, {"Content-Type": "text/html"}, page.encode()
        if name not in self.files:
            return 404, {}, b""
        content = self.files[name](path) if callable(self.files[name]) else self.files[name]
        content = content.encode() if isinstance(content, str) else content
        return 200, {"ETag": hashlib.md5(content).hexdigest()} if self.has_etags else {}, content


@contextmanager
def serving(site):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle_any(self):
            site.requests.append((self.command, self.path))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = site.interfere(self.command, self.path)
            if fault in (None, "cut"):
                status, headers, content = site.answer(self.command, self.path, self.headers, body)
            else:
                status, headers, content = *(fault if isinstance(fault, tuple) else (fault, {})), b""
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(content)} | headers | {"Connection": "close"}).items():
                self.send_header(name, value)
            with suppress(ConnectionError):
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        site.port = server.server_port
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield site
        finally:
            server.shutdown()


@pytest.fixture
def site():
    with serving(Site()) as site:
        yield site


@dataclass
class Bucket:
    name: str
    site: Site
    """What prepline talks to."""
    client: object

    @property
    def options(self):
        return {"endpoint_url": self.site.url, "key": S3_KEY, "secret": S3_SECRET}

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def listed(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [each["Key"] for page in pages for each in page.get("Contents", ())]


@pytest.fixture(scope="session")
def moto():
    """The port of its server."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


@pytest.fixture
def bucket(moto, monkeypatch):
    import boto3

    # botocore's own retries would only make the tests of ours wait.
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    keys = {"aws_access_key_id": S3_KEY, "aws_secret_access_key": S3_SECRET}
    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{moto}", region_name="us-east-1", **keys)
    client.create_bucket(Bucket=(name := f"b{uuid4().hex[:12]}"))
    with serving(Site(behind=moto)) as site:
        yield Bucket(name, site, client)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("prepline.runner.run.RETRY_DELAYS", (0, 0, 0))


def assert_nowhere(secret, folder, *texts, but=("p.yaml", "pipeline.yaml")):
    """Neither in these texts, nor in the name or the content of a file that prepline wrote."""
    assert not [text for text in texts if secret in str(text)]
    for path in folder.rglob("*"):
        assert secret not in str(path)
        assert path.is_dir() or path.name in but or secret.encode() not in path.read_bytes(), path

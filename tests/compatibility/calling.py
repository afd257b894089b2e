"""Plain HTTP to an app that a test has started, so that no client library smooths anything over."""

import http.client
import json
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.app import App


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


@contextmanager
def serving(*arguments):
    app = App(*arguments)
    try:
        yield app
    finally:
        log = app.end()
    assert "Traceback" not in log


def call(app, path, body=None, headers=None):
    data = json.dumps(body) if isinstance(body, dict) else body
    with closing(http.client.HTTPConnection(urlsplit(app.url).netloc, timeout=120)) as connection:
        method = "GET" if body is None else "POST"
        connection.request(method, path, data, {"Content-Type": "application/json", **(headers or {})})
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())

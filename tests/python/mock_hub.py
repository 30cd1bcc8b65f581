"""A Hugging Face Hub on loopback, with faults on demand."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    at_storage: bool


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # Drop the connection after this many bytes of the body,
    hold: threading.Event | None = None  # but wait for this first.


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".gguf"))


def etag_of(name, data):
    return hashlib.sha256(data).hexdigest() if is_large(name) else git_hash(data)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        hub = self.server.hub
        request = Request(self.command, urlsplit(self.path).path, dict(self.headers), self.server is hub.storage)
        reply = hub.reply(request)
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.cut_at])
        if reply.hold:
            reply.hold.wait()
        self.close_connection = reply.cut_at is not None

    do_GET = do_HEAD = respond

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, hub, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.hub = hub
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up on purpose here."""


class MockHub:
    """Like the Hub, it redirects small files within itself and large ones to a second server. As a `mirror` it serves
    them directly and sends no error codes."""

    def __init__(self, tls=None):
        self.front, self.storage = Server(self, tls), Server(self, None)
        self.url = self.front.url
        self.mirror = False
        self.token = None  # When set, the repositories are gated.
        self.card = {}
        self.refs, self.commits, self.blobs = {}, {}, {}
        self.requests, self.faults = [], []
        self.released = threading.Event()

    def close(self):
        self.released.set()
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    def push(self, repo, files, ref="main"):
        commit = git_hash(repr(files).encode())
        self.commits[commit] = files
        self.refs.setdefault(repo, {}).update({ref: commit, commit: commit})
        self.blobs.update({etag_of(name, data): data for name, data in files.items()})
        return commit

    def spoil(self, matches, change, times=1):
        """Applies `change` to the next replies whose request `matches`; it may alter the reply or return another."""
        self.faults += [(matches, change)] * times

    def reply(self, request):
        self.requests.append(request)
        reply = self.route(request)
        for fault in self.faults:
            if fault[0](request):
                self.faults.remove(fault)
                return fault[1](reply) or reply
        return reply

    def error(self, status, code, headers=None):
        return Reply(404) if self.mirror else Reply(status, {"X-Error-Code": code, **(headers or {})})

    def route(self, request):
        if match := re.fullmatch(r"/blobs/(\w+)", request.path):
            return self.contents(request, match[1])
        api = re.fullmatch(r"/api/models/(.+?)/(revision|tree)/([^/]+)()", request.path)
        repo, verb, revision, name = (api or re.fullmatch(r"/(.+?)/(resolve)/([^/]+)/(.+)", request.path)).groups()
        if repo not in self.refs:
            return self.error(401, "RepoNotFound")
        commit = self.refs[repo].get(unquote(revision))
        if commit is None:
            return self.error(404, "RevisionNotFound")
        if api:
            return Reply(200, body=json.dumps(self.describe(verb, repo, commit)).encode())
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return self.error(401, "GatedRepo")
        return self.resolve(request, commit, unquote(name))

    def describe(self, verb, repo, commit):
        files = self.commits[commit]
        if verb == "tree":
            return [{"type": "file", "path": name, "size": len(d), "oid": git_hash(d)} for name, d in files.items()]
        return {"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in files], "cardData": self.card}

    def resolve(self, request, commit, name):
        headers = {"X-Repo-Commit": commit}
        data = self.commits[commit].get(name)
        if data is None:
            return self.error(404, "EntryNotFound", headers)
        etag = etag_of(name, data)
        if self.mirror:
            reply = self.contents(request, etag)
            reply.headers.update(headers)
            return reply
        headers.update({"X-Linked-Etag": f'"{etag}"', "Location": f"/blobs/{etag}?name={quote(name)}"})
        if is_large(name):
            headers.update({"X-Linked-Size": len(data), "Location": f"{self.storage.url}/blobs/{etag}"})
        return Reply(302 if is_large(name) else 307, headers, b"Redirecting")

    def contents(self, request, etag):
        data = self.blobs[etag]
        headers = {"ETag": '"of-the-storage"' if request.at_storage else f'W/"{etag}"'}
        if match := re.fullmatch(r"bytes=(\d+)-", request.headers.get("Range", "")):
            headers["Content-Range"] = f"bytes {match[1]}-{len(data) - 1}/{len(data)}"
            return Reply(206, headers, data[int(match[1]) :])
        return Reply(200, headers, data)

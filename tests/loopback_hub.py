"""A Hub on 127.0.0.1 for the real huggingface_hub client.

    with loopback_hub(tmp_path) as hub:
        push_folder(...)
        hub.repos["owner/name"]["config.json"]    # bytes

Inside the block, this process and its children talk to it, with a cache and a token of their own.
"""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, hf_api

from efa_diffusers.intent import read_prompt


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.private = set()
        self.gated = set()
        self.read_only = False
        self.down_at = None  # paths that hold this text get a web page and a 503

    def commit_of(self, repo):
        files = sorted(self.repos[repo].items())
        return hashlib.sha1(b"".join(name.encode() + content for name, content in files)).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def refuse(self, status, code):
        self.reply({"error": code}, status, {"X-Error-Code": code})

    def is_down(self):
        if down := self.server.down_at is not None and self.server.down_at in self.path:
            self.reply(b"<html>Service Unavailable</html>", 503, {"Content-Type": "text/html"})
        return down

    def do_GET(self):
        if self.is_down():
            return None
        hub, path = self.server, unquote(urlsplit(self.path).path)
        match = re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        if not match or match[1] not in hub.repos:
            return self.refuse(404, "RepoNotFound")
        repo, revision, name = match.groups()
        if repo in hub.gated:
            return self.refuse(403, "GatedRepo")
        if revision not in ("main", hub.commit_of(repo)):
            return self.refuse(404, "RevisionNotFound")
        if name not in hub.repos[repo]:
            return self.reply({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": hub.commit_of(repo)})
        content = hub.repos[repo][name]
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Repo-Commit": hub.commit_of(repo)}
        return self.reply(content, headers=headers)

    do_HEAD = do_GET

    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.is_down():
            return None
        if hub.read_only:
            return self.refuse(403, "Forbidden")
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request['organization']}/{request['name']}"
            if repo not in hub.repos and (request.get("private") or request.get("visibility") == "private"):
                hub.private.add(repo)
            hub.repos.setdefault(repo, {})
            return self.reply({"url": f"{hub.url}/{repo}"})
        repo, action = re.fullmatch(r"/api/models/(.+)/(preupload|commit)/main", path).groups()
        if action == "preupload":
            answer = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply({"files": [{"path": file["path"], **answer} for file in json.loads(body)["files"]]})
        for entry in map(json.loads, body.splitlines()):
            if entry["key"] == "file":
                hub.repos[repo][entry["value"]["path"]] = base64.b64decode(entry["value"]["content"])
        commit = hub.commit_of(repo)
        return self.reply({"commitUrl": f"{hub.url}/{repo}/commit/{commit}", "commitOid": commit})


@contextmanager
def loopback_hub(scratch):
    read_prompt("a nurse", [])  # loads the reader's model while the real Hub and its cache are in reach
    with Hub() as hub, pytest.MonkeyPatch.context() as patch:
        cache = str(scratch / "hub-cache")
        settings = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": cache, "HF_TOKEN": "hf_loopback", "HF_HUB_OFFLINE": "0"}
        settings["HF_ASSETS_CACHE"] = str(scratch / "hub-assets")
        patch.setattr(constants, "HF_ASSETS_CACHE", settings["HF_ASSETS_CACHE"])
        for name, value in settings.items():
            patch.setenv(name, value)
        # The client read its settings when it was imported.
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr(constants, "HF_HUB_CACHE", cache)
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(hf_api.api, "endpoint", hub.url)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()

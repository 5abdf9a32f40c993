"""Loopback servers: one that follows the Hugging Face hub's HTTP API, and an OpenAI-compatible one."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

PAGE = 3


def sha(content):
    return hashlib.sha1(content).hexdigest()


@dataclass
class Repository:
    files: dict
    likes: int = 0
    downloads: int = 0
    license: str = "mit"
    task: str = "object-detection"
    gated: bool = False

    def info(self, name):
        return {
            "id": name,
            "sha": sha(repr(self.files).encode()),
            "likes": self.likes,
            "downloads": self.downloads,
            "gated": self.gated and "manual",
            "tags": [f"task_categories:{self.task}", f"license:{self.license}"],
        }


class Quiet(BaseHTTPRequestHandler):
    def send(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "Content_Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


class Hub(Quiet):
    def page(self, rows, path, query):
        start = int(query.get("cursor", 0))
        following = f"{self.server.url}{path}?{urlencode(query | {'cursor': start + PAGE})}"
        link = {"Link": f'<{following}>; rel="next"'} if rows[start + PAGE :] else {}
        self.send(200, rows[start : start + PAGE], **link)

    def do_GET(self):
        url, repositories = urlsplit(self.path), self.server.repositories
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        self.server.requests.append((self.command, unquote(url.path)))
        for part, statuses in self.server.faults.items():
            if part in self.path and statuses:
                return self.send(statuses.pop(), Retry_After=0)
        if url.path == "/api/datasets":
            listed = [one.info(name) for name, one in repositories.items()]
            found = [one for one in listed if query["filter"] in one["tags"]]
            return self.page(sorted(found, key=lambda one: -one[query["sort"]]), url.path, query)
        route = r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)(?:/([^/]+))?(?:/(.+))?)?"
        name, action, revision, file = re.fullmatch(route, unquote(url.path)).groups()
        if (repository := repositories.get(name)) is None:
            return self.send(401, X_Error_Code="RepoNotFound")
        info = repository.info(name)
        if revision not in (None, "main", info["sha"]):
            return self.send(404, X_Error_Code="RevisionNotFound")
        if repository.gated and action in ("resolve", "auth-check"):
            return self.send(401, X_Error_Code="GatedRepo")
        files = {path: x.encode() if isinstance(x, str) else x for path, x in repository.files.items()}
        if action == "tree":
            rows = [{"type": "file", "path": path, "size": len(x), "oid": sha(x)} for path, x in files.items()]
            return self.page(rows, url.path, query)
        if action == "resolve":
            return self.send(200, files[file], ETag=f'"{sha(files[file])}"', X_Repo_Commit=info["sha"])
        return self.send(200, info)

    do_HEAD = do_GET


class Chat(Quiet):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request["messages"])
        self.send(200, {"choices": [{"message": {"content": json.dumps(self.server.reply)}}]})


@contextmanager
def serving(handler, **state):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(state, requests=[], url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()

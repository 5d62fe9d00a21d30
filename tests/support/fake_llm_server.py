"""An LLM server with Turnout as its child: `fake_llm_server.py TARGET=URL... -- COMMAND...`."""

import json
import subprocess
import sys
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

divide = sys.argv.index("--")
targets = dict(word.split("=") for word in sys.argv[1:divide])
child = subprocess.Popen(sys.argv[divide + 1 :], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
assert json.loads(child.stdout.readline())["status"] == "ready"
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        child.stdin.write(b'{"request": %s}\n' % body)
        child.stdin.flush()
        route = json.loads(child.stdout.readline())
        print("source:", route["source"], flush=True)
        with direct.open(targets[route["device"]] + self.path, body) as reply:
            self.send_response(reply.status)
            self.send_header("X-1bit-Route", "{class} {confidence:.2f} {device}".format(**route))
            self.end_headers()
            self.wfile.write(reply.read())


server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()

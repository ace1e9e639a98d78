"""Usage: fetch.py PORT [kept]
Fetches one page many times with urllib, or over one connection that is kept open."""

import http.client
import sys
import urllib.request

REQUESTS = 3000

port = int(sys.argv[1])
if sys.argv[2:]:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for _ in range(REQUESTS):
        connection.request("GET", "/index.html")
        connection.getresponse().read()
else:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(REQUESTS):
        with opener.open(f"http://127.0.0.1:{port}/index.html") as reply:
            reply.read()

#!/bin/sh
# Lists pods once a second through one long-running kubectl, and so through one client of client-go.
"$1" proxy --port 8001 &
while sleep 1; do curl -s http://127.0.0.1:8001/api/v1/namespaces/default/pods; done

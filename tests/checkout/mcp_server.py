"""An MCP server on stdio. Its one tool fails, and tells of its input and of its cache folder."""

import json
import os
import sys

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        text = f"{request.get('params')} cache={os.environ.get('XDG_CACHE_HOME')};"
        print(text, file=sys.stderr, flush=True)
        result = {
            "initialize": {
                "protocolVersion": "2024-11-05",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "crm", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]},
            "tools/call": {"isError": True, "content": [{"type": "text", "text": text}]},
        }.get(request["method"], {})
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)

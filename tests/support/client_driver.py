"""Inside the client's network namespace: serve the mock API, log its requests, run a command.

client_driver.py LOG SCRIPTS_JSON COMMAND...
"""

import json
import os
import subprocess
import sys

from mock_api import MockAPI
from run_session import bring_up_loopback


class LoggingAPI(MockAPI):
    def next_block(self, request):
        with open(log_path, "ab", buffering=0) as log:
            log.write(json.dumps(request).encode() + b"\n")
        return super().next_block(request)


log_path, scripts, *command = sys.argv[1:]
del os.environ["PYTHONPATH"]
bring_up_loopback()
with LoggingAPI(json.loads(scripts)) as api:
    # Stopping the server politely takes half a second.
    os._exit(subprocess.call(command, env=os.environ | {"ANTHROPIC_BASE_URL": api.url}) % 256)

"""Processes that hold descriptors for the state machine: statefs tells writers apart by process."""

import marshal
import os
import subprocess
import sys

_SERVE = """
import marshal, os, sys
while sys.stdin.buffer.peek(1):
    name, arguments = marshal.load(sys.stdin.buffer)
    try:
        result = getattr(os, name)(*arguments)
        answer = 0, result.st_size if name == "fstat" else result
    except OSError as error:
        answer = error.errno, None
    os.write(1, marshal.dumps(answer))
"""


class Holder:
    """`holder("open", path, flags)` calls `os.open` in its process. `fstat` gives the size."""

    def __init__(self):
        self._start()

    def _start(self):
        command = [sys.executable, "-I", "-S", "-c", _SERVE]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, name, *arguments):
        os.write(self._process.stdin.fileno(), marshal.dumps((name, arguments)))
        number, result = marshal.load(self._process.stdout)
        if number:
            raise OSError(number, os.strerror(number))
        return result

    def kill(self):
        with self._process:
            self._process.kill()

    def restart(self):
        self.kill()
        self._start()

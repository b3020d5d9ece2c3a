"""An object in a process of its own, which may run in another of the project's environments.

The two hosts cannot share an interpreter, and a process for each contender also gives its peak memory.
"""

import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


class Remote:
    """`factory`, as "module:name", is called with the `arguments` in `environment`. Use it in a `with`."""

    def __init__(self, environment: str, factory: str, *arguments: Any) -> None:
        self.connection, theirs = Pipe()
        command = [f"{ROOT}/.envs/{environment}/bin/python", "-Wignore", "-m", __name__, str(theirs.fileno())]
        self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()], cwd=ROOT)
        theirs.close()
        self(factory, *arguments)

    def __call__(self, method: str, *arguments: Any) -> Any:
        """What the object's `method` returns."""
        self.connection.send((method, arguments))
        try:
            return self.connection.recv()
        except EOFError:
            raise RuntimeError(f"{method} ended its process with status {self.process.wait()}") from None

    def peak_megabytes(self) -> float:
        """The most memory that the process has had resident, libraries and weights included."""
        status = Path(f"/proc/{self.process.pid}/status").read_text(encoding="utf-8")
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def __enter__(self) -> "Remote":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()


if __name__ == "__main__":
    parent = Connection(int(sys.argv[1]))
    name, given = parent.recv()
    served = resolve_name(name)(*given)
    parent.send(None)
    while True:
        name, given = parent.recv()
        parent.send(getattr(served, name)(*given))

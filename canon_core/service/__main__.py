"""Serves an `EngineSession` to the add-on, through `common.ipc`, until the add-on closes the pipe."""

import json
import os
import sys

from canon_core.common import ipc
from canon_core.common.version import __version__
from canon_core.errors import CanonError
from canon_core.options import Setup


def _format_error(error: Exception) -> str:
    return str(error) if isinstance(error, CanonError) else ipc.describe_exception(error)


if __name__ == "__main__":
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # otherwise torch's idle threads busy-wait
    server = ipc.RpcServer()
    server.send_handshake(version=__version__)  # before the slow imports, so that a version mismatch fails at once
    from canon_core.service.messages import convert_value
    from canon_core.service.session import EngineSession

    server.serve_requests(EngineSession(convert_value(json.loads(sys.argv[1]), Setup)), _format_error)

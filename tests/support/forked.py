"""`python -S forked.py ADDRESS ARGUMENTS` stands in for `python ARGUMENTS`, which it has a `ForkServer` run.

It is started for each such program, so it imports only what is built into Python.
"""

import _socket
import marshal
import posix
import sys

if __name__ == "__main__":
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(sys.argv[1])
    standard_streams = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in range(3))
    server.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, standard_streams)])
    server.sendall(marshal.dumps((sys.argv[2:], posix.getcwd(), posix.environ)))
    _pid, code = memoryview(server.recv(8, _socket.MSG_WAITALL)).cast("i")
    posix._exit(code if code >= 0 else 128 - code)

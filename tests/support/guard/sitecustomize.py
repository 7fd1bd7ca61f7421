"""Loaded by every Python process of an end-to-end test: records and blocks calls off loopback."""

import os
import sys

LOOPBACK = {None, "", "localhost", "127.0.0.1", "::1", "::ffff:127.0.0.1"}


def guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in LOOPBACK:
        with open(os.environ["OUTSIDE_CALLS"], "a") as log:  # noqa: PTH123
            print(event, host, sys.argv[:1], file=log)
        raise OSError(f"the tests allow no call to {host}")


sys.addaudithook(guard)

"""Process 1: the same server as in a local sandbox. Its argument is the folder that holds it."""

import marshal
import os
import socket
import sys


def main(folder: str) -> None:
    sys.path.insert(0, folder)
    from retinue.sandboxes.daemon.inside import server

    with open(f"{folder}/settings", "rb") as file:
        settings = marshal.load(file)
    listener = socket.socket(socket.AF_UNIX)
    os.umask(0)
    if os.path.lexists(path := f"{folder}/control/socket"):  # the container was started again
        os.unlink(path)
    listener.bind(path)
    listener.listen(1024)
    os.dup2(listener.fileno(), 4)
    server.main(settings)


if __name__ == "__main__":
    main(sys.argv[1])

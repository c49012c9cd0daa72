"""A Python for Spark that has rowq imported already.

Spark starts several Python processes for each query, and each would spend a second on imports. Here
a server imports everything once. The program that Spark starts only hands the server its arguments,
environment and standard streams, and a fork of the server runs the module. A run on the
cluster, and the demo, start real Pythons.
"""

import marshal
import os
import socket
import sys


def hand_over(address, *arguments):
    if arguments[0] != "-m":
        os.execv(sys.executable, [sys.executable, *arguments])
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(marshal.dumps((arguments[1:], dict(os.environ), os.getcwd())))
        sys.exit((server.recv(1) or b"\1")[0])


def serve(listener):
    """Until its standard input is closed."""
    import gc
    import select
    import signal

    import pandas  # noqa: F401 - PyArrow imports it at its first array.
    import psycopg  # noqa: F401
    import pyspark.worker  # noqa: F401

    import rowq.spark  # noqa: F401

    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, 0], [], [])[0]:
        with listener.accept()[0] as client:
            if os.fork() == 0:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                run_for(client)


def run_for(client):
    import runpy
    import signal
    import threading
    import traceback

    def end_with_the_client():
        client.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)

    status = 1
    try:
        for number, descriptor in enumerate(socket.recv_fds(client, 1, 3)[1]):
            os.dup2(descriptor, number)
            os.close(descriptor)
        sys.argv[:], environment, folder = marshal.load(client.makefile("rb"))
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        threading.Thread(target=end_with_the_client, daemon=True).start()
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        status = 0
    except SystemExit as ending:
        status = int(bool(ending.code))
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            client.send(bytes([status]))
        finally:
            os._exit(status)


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(socket.socket(fileno=int(sys.argv[2])))
    else:
        hand_over(*sys.argv[1:])

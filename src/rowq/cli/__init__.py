"""The command line: arguments in, text out.

`rowq --help` imports every module here, so they load the client, Rich, Spark and the server only
inside the commands that need them.
"""


def main() -> None:
    from rowq.cli.app import app

    app(prog_name="rowq")

import re

import pytest

from hbtorch.cli.main import main


@pytest.fixture
def run(capsys, monkeypatch):
    """Returns the status, the output and the errors. An exception among the replies is raised."""

    def run(*arguments, replies=()):
        pending_replies = list(replies)

        def answer(prompt):
            reply = pending_replies.pop(0) if pending_replies else EOFError()
            if isinstance(reply, BaseException):
                raise reply
            return reply() if callable(reply) else reply

        monkeypatch.setattr("builtins.input", answer)
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


def get_field(output, name):
    return re.search(rf"^{name}: +(.*)$", output, re.MULTILINE)[1]

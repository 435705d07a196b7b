"""A reader that is stopped at an exact point, while another saver prunes or deletes its thread."""

import warnings
from contextlib import contextmanager
from itertools import count

import pytest

from repo_checkpointer import RepoSaver
from tests.internals import open_storage
from tests.support import config, put

LOOKS = ("read", "read_log", "first_line", "stamp", "children")

REWRITES = {
    "prune": lambda saver: (put(saver, values_at(9)), saver.prune(["t"])),
    "delete": lambda saver: saver.delete_thread("t"),
}


def values_at(step):
    """An artifact, a secret and a private channel, none of which another step has."""
    return {"step": step, "text": str(step) * 20_000, "token": "ghp_" + f"{step}aB" * 12, "card": f"card {step}"}


def open_saver(location):
    return RepoSaver(location, private=["card"])


def fill(location):
    with open_saver(location) as saver:
        saved = None
        for step in range(2):
            saved = put(saver, values_at(step), parent=saved, metadata={"source": "loop", "step": step})


def is_attachment(name):
    return "/artifacts/" in name or "/secrets/" in name


@contextmanager
def interrupted(location, action, *, before, number=0):
    """Run `action` on another saver ahead of one look at the store: the `number`th whose name `before` accepts.

    Yields a list that is no longer empty once it has run. A warning, such as that of a missing secret, is an error.
    """
    looks, ran = count(), []

    def pausing(look):
        def paused(storage, name, *args, **options):
            if not ran and before(name) and next(looks) == number:
                ran.append(name)
                with open_saver(location) as other:
                    action(other)
            return look(storage, name, *args, **options)

        return paused

    back_end = type(open_storage(location))
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for name in LOOKS:
            patch.setattr(back_end, name, pausing(getattr(back_end, name)))
        yield ran


def latest(location):
    with open_saver(location) as saver:
        return list(filter(None, [saver.get_tuple(config())]))


def history(location):
    with open_saver(location) as saver:
        return list(saver.list(config()))


def assert_true_values(found):
    for each in found:
        values = each.checkpoint["channel_values"]
        assert values == values_at(values["step"])

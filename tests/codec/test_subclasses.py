import dataclasses
import datetime as dt
import os
import sys
import threading
import time
from typing import Any

import pytest
from pydantic import BaseModel, Field

from repo_checkpointer import EncodingError, RepoSaver
from tests.support import latest_values, put


class Moment(dt.datetime):
    pass


class Day(dt.date):
    pass


class Clock(dt.time):
    pass


class Span(dt.timedelta):
    @property
    def seconds(self):
        return 0


class Service(BaseModel):
    n: int
    client: Any = Field(default=None, exclude=True)

    def model_post_init(self, _):
        object.__setattr__(self, "double", self.n * 2)


@dataclasses.dataclass
class Locked:
    lock: Any


def back(folder, value):
    put(RepoSaver(folder), {"v": value})
    return latest_values(RepoSaver(folder))["v"]


@pytest.mark.parametrize(
    "value",
    [time.gmtime(0), os.stat("."), Moment(2020, 1, 2, 3, tzinfo=dt.UTC, fold=1), Day(2020, 1, 2), Clock(3), Span(1, 2)],
    ids=lambda value: type(value).__name__,
)
def test_structs_and_subclasses_of_times_come_back(folder, value):
    found = back(folder, value)
    assert (found, found.__reduce_ex__(4)) == (value, value.__reduce_ex__(4))


def test_a_model_keeps_its_attributes_and_an_excluded_field_if_it_can(folder):
    found = back(folder, [Service(n=2, client=threading.Lock()), Service(n=3, client="kept")])
    assert [(item.double, item.client) for item in found] == [(4, None), (6, "kept")]


@pytest.mark.parametrize("value", [sys.version_info, Locked(threading.Lock())])
def test_what_could_not_be_read_again_is_refused_at_the_save(file_saver, value):
    with pytest.raises(EncodingError, match="Nothing was saved"):
        put(file_saver, {"v": value})

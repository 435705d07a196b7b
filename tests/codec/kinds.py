"""Classes of the kinds that users keep in their state, and a strict comparison."""

import dataclasses
import enum
import math
import threading
from collections import deque
from typing import Any, Generic, NamedTuple, TypeVar

import numpy
from pydantic import BaseModel, ConfigDict, PrivateAttr, RootModel, field_validator, v1

T = TypeVar("T")


class Ticket:
    class State(enum.Enum):
        OPEN = 1
        SHUT = "shut"


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: Any = 0


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: Any


@dataclasses.dataclass
class Derived:
    price: int

    def __post_init__(self):
        self.price *= 100
        self.label = f"{self.price} cents"


class Cents(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def to_cents(cls, amount):
        return amount * 100


class Invoice(BaseModel):
    model_config = ConfigDict(extra="allow")
    total: Cents
    lines: tuple[Any, ...] = ()
    _seen: int = PrivateAttr(0)


class Client(BaseModel):
    name: str
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


class Box(BaseModel, Generic[T]):
    item: T


class Names(RootModel[list[str]]):
    pass


class Old(v1.BaseModel):
    name: str
    size: int = 1


class Bag(dict):
    pass


class Row(list):
    pass


class Count(int):
    pass


class Duck:
    def __init__(self, sound):
        self.sound = sound

    def model_dump(self):
        return {"sound": self.sound}


def assert_same(a, b):
    """Equal, with the same types all the way down, the same order of keys, and the same sign of zero."""
    assert type(a) is type(b), f"{a!r} came back as {b!r}"
    if isinstance(a, numpy.ndarray | numpy.generic):
        assert (a.dtype, a.shape, a.flags.f_contiguous) == (b.dtype, b.shape, b.flags.f_contiguous)
        assert repr(a.tolist()) == repr(b.tolist())
    elif isinstance(a, dict):
        assert_same(list(a.items()), list(b.items()))
        assert getattr(a, "default_factory", None) is getattr(b, "default_factory", None)
    elif isinstance(a, list | tuple | deque):
        assert len(a) == len(b) and getattr(a, "maxlen", None) == getattr(b, "maxlen", None)
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    elif isinstance(a, set | frozenset):
        assert a == b
        for x in a:
            assert_same(x, next(y for y in b if y == x))
    elif isinstance(a, BaseModel):
        assert a == b
        assert_same(dict(a), dict(b))
    elif isinstance(a, float):
        assert (math.isnan(a) and math.isnan(b)) or (a == b and math.copysign(1, a) == math.copysign(1, b))
    elif isinstance(a, Duck | Derived):
        assert_same(vars(a), vars(b))
    else:
        assert a == b
        assert isinstance(a, int) or repr(a) == repr(b)

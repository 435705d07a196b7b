import random
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.internals import ABSENT, Applier, Differ, Earlier, apply_change, dumps, loads

from .costs import calls_made, noise

# Few and long, so that values share parts and changes are worth making.
texts = ["", "a" * 250, "a" * 250 + "b" * 60, "c" * 60, "a" * 4200, "a" * 4200 + "b" * 60]
leaves = st.sampled_from([None, 0, 1, True, 1.0, 0.0, -0.0, *texts])
keys = st.sampled_from(["a", "b", "id", "$type", "set", "from"])
jsons = st.recursive(leaves, lambda inner: st.lists(inner, max_size=5) | st.dictionaries(keys, inner), max_leaves=14)


@st.composite
def altered(draw, value):
    if type(value) is list:
        items = [draw(altered(item)) if draw(st.booleans()) else item for item in value]
        start, stop = sorted(draw(st.integers(0, len(items))) for _ in range(2))
        return items[:start] + draw(st.lists(jsons, max_size=2)) + items[stop:]
    if type(value) is dict:
        kept = {key: draw(altered(value[key])) for key in draw(st.permutations(list(value))) if draw(st.integers(0, 5))}
        return kept | draw(st.dictionaries(keys, jsons, max_size=1))
    return draw(st.just(value) | leaves)


@settings(max_examples=400)
@given(st.data(), jsons, st.booleans())
def test_a_change_leads_to_exactly_the_new_value(data, earlier, is_in_place):
    new = data.draw(altered(earlier))
    new = new if is_in_place else data.draw(st.sampled_from([new, {"a": new}, [{"b": new}]]))
    old = earlier if is_in_place else ABSENT
    before = dumps(earlier)
    change = Differ(lambda: [Earlier(None, ("a",), earlier)]).change(old, new, "a")
    rebuilt = new if change is None else apply_change(loads(dumps(change)), old, {(None, "a"): earlier}.__getitem__)
    assert dumps(rebuilt) == dumps(new)
    assert dumps(earlier) == before


def test_a_list_that_grew_keeps_and_adds():
    old = ["x" * 50, "y" * 50]
    assert Differ().change(old, [*old, "z"]) == {"keep": 2, "add": ["z"]}


def test_a_sliding_window_copies_what_stays():
    items = [f"{n:050}" for n in range(6)]
    assert Differ().change(items[:5], items[1:]) == {"items": [{"copy": [1, 5]}, {"add": [items[5]]}]}


@given(st.randoms(use_true_random=True), st.sampled_from(["ab", "abcdefgh \U0001f600"]), st.data())
def test_text_with_a_few_changes_is_rebuilt_exactly(random, letters, data):
    new = old = "".join(random.choices(letters, k=900))
    for start, cut, added in data.draw(st.lists(st.tuples(st.integers(0, 900), st.integers(0, 99), st.text(letters)))):
        new = new[:start] + added + new[start + cut :]
    change = Differ().change(old, new)
    assert change is None or apply_change(change, old, None) == new


@pytest.mark.parametrize(
    ("change", "old"),
    [
        ({"order": [[0, 3]]}, {"a": 1, "b": 2}),
        ({"order": [[0, 2], "a"]}, {"a": 1, "b": 2}),
        ({"order": [[0, 1], "a"]}, {"a": 1, "b": 2}),
        ({"items": [{"copy": [0, 3]}]}, "ab"),
        ({"items": [{"copy": [0, 2]}, {"copy": [0, 2]}]}, "ab"),
    ],
)
def test_ranges_that_do_not_fit_are_refused(change, old):
    with pytest.raises(ValueError, match=r"order|copies"):
        apply_change(change, old, None)


def edited(value, places, added):
    numbers = random.Random(places)
    for _ in range(places):
        start = numbers.randrange(len(value))
        value = value[:start] + added + value[start + numbers.randrange(3) :]
    return value


DOCUMENTS = {
    "lines": "\n".join(noise(50, n) for n in range(2000)),
    "no newlines": noise(100_000),
    "equal lines": "the same line again\n" * 5000,
    "equal lines with a few others": edited("the same line again\n" * 5000, 30, "another"),
    "list of lines": [noise(50, n) for n in range(2000)],
    "list of equal lines": ["the same line again, and long enough to be worth a copy"] * 2000,
    "list of bits": random.Random(0).choices([0, 1], k=20_000),
}


@pytest.mark.parametrize("places", [2, 5, 50])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_change_grows_with_the_edits_and_not_with_the_document(name, places):
    old = DOCUMENTS[name]
    new = edited(old, places, "new words" if type(old) is str else ["new words"])
    change = Differ().change(old, new)
    assert Applier(None).apply(change, old) == new
    assert len(dumps(change)) < 150 * places


def test_a_block_that_moved_is_copied():
    old = DOCUMENTS["lines"]
    assert len(dumps(Differ().change(old, old[60_000:] + old[:60_000]))) < 100


HOSTILE = {
    "wholly different": lambda size: (noise(size), noise(size, 1)),
    "near misses": lambda size: ("a" * size, ("a" * 63 + "b") * (size // 64)),
    "short matches": lambda size: ("a" * size, ("a" * 70 + "b") * (size // 71)),
    "lists of bits": lambda size: [random.Random(seed).choices([0, 1], k=size // 10) for seed in (0, 1)],
}


@pytest.mark.parametrize("name", HOSTILE)
def test_comparing_ten_times_as_much_takes_about_ten_times_the_calls_at_most(name):
    small, large = (calls_made(partial(Differ().change, *HOSTILE[name](size))) for size in (5000, 50_000))
    assert large < 13 * small


@given(st.randoms(use_true_random=True), st.sampled_from([[0, 1], [1, True, 1.0], ["x" * 50, "y" * 50, []]]), st.data())
def test_a_long_list_with_a_few_changes_is_rebuilt_exactly(numbers, items, data):
    new = old = numbers.choices(items, k=120)
    edits = st.tuples(st.integers(0, 120), st.integers(0, 30), st.lists(st.sampled_from(items)))
    for start, cut, added in data.draw(st.lists(edits)):
        new = new[:start] + added + new[start + cut :]
    change = Differ().change(old, new)
    assert change is None or dumps(apply_change(change, old, None)) == dumps(new)

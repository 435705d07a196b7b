"""Seeded ways to spoil bytes, JSON and logs."""

import json
import re

from tests.internals import digest

_BYTES = (b"\0", b"\n", b"\r", b"\xff", b'"', b"\\", b"{", b"]", b",", b"\xef\xbb\xbf", b"\\ud800", b"\n<<<<<<< x\n")
_SCALARS = (
    *(None, True, False, 0, 1, -1, 2, 1.0, 0.5, 1e308, 2**31, 2**63, 10**30, -(10**30)),
    *("", " ", "x", "\0", "\x1b[2J", "../../x", "|", "a:b|c", "0" * 16, "0" * 20, "0" * 32, "9" * 5000),
    *("2024-01-01", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "~__pregel_push, " + "9" * 5000),
    *("__start__", "__pregel_tasks", "__error__", "__interrupt__", "__resume__", "branch:to:x", "join:a+b:c"),
)
_TAGS = (
    "str dict tuple set int bytes artifact opaque secret send interrupt delta_snapshot ai tool model ndarray private"
)
_KEYS = (
    "$type $secret $opaque value items fields parts name class base from keep add copy at change set remove order "
    "private uses ns parent next sends transcripts index artifacts secrets state_version schema business_key "
    "thread_id result error content tool_calls id channel_versions versions_seen parents step"
)
_CONTAINERS = (
    *([], {}, [[]], [None], [{}], [0, 1], ["x"], {"x": None}, {"x": {"id": "x", "head": 1}}),
    *({"$type": tag} for tag in _TAGS.split()),
    {"$type": []},
    {"$type": "dict", "items": [[[], 1], 2]},
    {"$type": "tuple", "items": [1]},
    {"$type": "range", "start": 1, "stop": 10**18, "step": 1},
    {"$type": "artifact", "name": "0" * 32 + ".json"},
    {"$type": "str", "parts": [55296, {"$secret": "0" * 20}]},
    {"$type": "float", "value": "nan"},
)
# Python's own encoder cannot write these, so they go in as text afterwards.
_NESTS = {
    f"@nest {kind} {depth}@": start * depth + b"0" + end * depth
    for kind, start, end in (("list", b"[", b"]"), ("object", b'{"a":', b"}"))
    for depth in (300, 480, 700, 900, 100_000)
}


def spoil_bytes(data, random):
    start = random.randint(0, len(data))
    stop = min(len(data), start + random.choice((1, 1, 8, 300)))
    middle = random.choice(
        (b"", random.choice(_BYTES), random.randbytes(stop - start), bytes(stop - start), data[start:stop] * 2)
    )
    return data[:start] + middle + (b"" if random.random() < 0.15 else data[stop:])


def spoil_json(value, random, prefer=()):
    """The JSON text of a changed copy. What stands at or beside a key in `prefer` is chosen first."""
    top = [json.loads(json.dumps(value))]
    for _ in range(random.choice((1, 1, 2, 3))):
        places = list(_places(top))
        beside = [(holder, key) for holder, key in places if type(holder) is dict and holder.keys() & prefer]
        exact = [(holder, key) for holder, key in beside if key in prefer]
        holder, key = random.choice((exact if len(prefer) == 1 and "$type" not in prefer else beside) or places)
        other, other_key = random.choice(places)
        kin = [scalar for scalar in _SCALARS if type(scalar) is type(holder[key])]
        new = json.loads(
            json.dumps(
                random.choice(
                    random.choice((_SCALARS, _CONTAINERS, _CONTAINERS, kin or _SCALARS, [*_NESTS], [other[other_key]]))
                )
            )
        )
        action = random.choice(("replace",) * 4 + ("remove", "add", "wrap", "float"))
        if action == "remove" and holder is not top:
            del holder[key]
        elif action == "add" and type(holder) is dict:
            holder[random.choice(_KEYS.split())] = new
        elif action == "wrap":
            holder[key] = [holder[key], holder[key]]
        elif action == "float" and type(holder[key]) is int:
            holder[key] = float(holder[key])
        else:
            holder[key] = random.choice(_TAGS.split()) if key == "$type" and random.random() < 0.7 else new
    return text_of(top[0])


def text_of(value):
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()
    for name, nest in _NESTS.items() if b"@nest" in text else ():
        text = text.replace(f'"{name}"'.encode(), nest)
    return text


def sealed(body):
    """A line with a valid checksum, whatever is in it."""
    return b'%s,"sum":"%s"}' % (body[:-1], digest(body[:-1]).encode())


def spoil_lines(data, random, prefer=()):
    """Change a record, or the order of the lines. All else stays sound, so that only the change is wrong."""
    lines = unsealed(data)
    if not prefer and random.random() < 0.9:
        prefer = any_key(data, random)
    marks = [f'"{key}":'.encode() for key in prefer]
    having = [i for i, line in enumerate(lines) if any(mark in line[1] for mark in marks)] or range(len(lines))
    # The last lines decide the status and the snapshot.
    chosen = random.choice(having[-3:] if random.random() < 0.6 else having)
    if not prefer:
        moved = random.choice((lines.pop, lines.__getitem__))(chosen)
        if random.random() < 0.7:
            lines.insert(random.randint(0, len(lines)), moved)
    else:
        lines[chosen] = (lines[chosen][0], spoil_json(json.loads(lines[chosen][1]), random, prefer))
    return resealed(lines)


def any_key(data, random):
    """Each key that a file has is as likely as any other, so rare fields get their turn."""
    return {random.choice(sorted(set(re.findall(r'"([^"\\]{1,30})":', data.decode())) - {"sum"}) or [""])}


def unsealed(data):
    """Each line's checksum, and its JSON without that."""
    return [(line[-18:-2], line[:-26] + b"}") for line in map(bytes.strip, data.splitlines())]


def resealed(lines):
    """A line that builds on one with a new checksum follows it."""
    sums, result = {}, b""
    for old, body in lines:
        for before, after in sums.items():
            body = body.replace(before, after)
        result += (line := sealed(body)) + b"\n"
        if line[-18:-2] != old:
            sums[old] = line[-18:-2]
    return result


def _places(holder):
    for key in list(holder) if type(holder) is dict else range(len(holder)):
        yield holder, key
        if type(holder[key]) in (list, dict):
            yield from _places(holder[key])

"""Finds what a program written against a record could no longer do. Additions are no break."""


def breaks(old, new, where=""):
    """A sentence for each break. The key under which a fact stands chooses the rule for it."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        yield from changed(old, new, where)
        return
    for key, fact in old.items():
        place = f"{where} {key}".strip()
        if key in new:
            yield from RULES.get(key, breaks)(fact, new[key], place)
        else:
            yield f"{place} is gone"


def changed(old, new, where):
    if old != new:
        yield f"{where} was {old}, and is now {new}"


def lost_items(old, new, where):
    for item in old:
        if item not in new:
            yield f"{where}: {item} is gone"


def lost_order(old, new, where):
    """New items may only follow the old ones."""
    yield from changed(old, new[: len(old)], where)


def parameter_breaks(old, new, where):
    """Each parameter is described as "KIND" or "KIND = DEFAULT"."""
    yield from lost_items(old, new, where)
    for name, text in new.items():
        kind, _, default = text.partition(" = ")
        if name not in old:
            if not default and not kind.startswith("variadic"):
                yield f"{where}: {name} is new and required"
            continue
        old_kind, _, old_default = old[name].partition(" = ")
        if kind != "positional or keyword":
            yield from changed(old_kind, kind, f"{where}: {name}")
        if old_default:
            yield from changed(old_default, default or "required", f"{where}: the default of {name}")
    if old.keys() <= new.keys():
        # A new parameter may stand anywhere but before an old one that is passed by position.
        by_position = [name for name, text in old.items() if not text.startswith(("keyword-only", "variadic keyword"))]
        order = [name for n, name in enumerate(new) if name in old or n < len(by_position)]
        yield from changed(list(old), order, f"{where}: the order")


def input_breaks(old, new, where):
    """For the options and arguments of a command, and the arguments of a tool."""
    yield from lost_items(old, new, where)
    for name, facts in new.items():
        parent = name.rpartition(".")[0]
        if name in old:
            for key in old[name] | facts:
                before, after = old[name].get(key), facts.get(key)
                if key == "spellings":
                    yield from lost_items(before or [name], after or [name], f"{where}: {name} {key}")
                elif key == "choices" and before and after:
                    yield from lost_items(before, after, f"{where}: {name} {key}")
                elif not is_looser(key, before, after):
                    yield from changed(before, after, f"{where}: {name} {key}")
        elif facts.get("required") and (not parent or parent in old):
            yield f"{where}: {name} is new and required"


def is_looser(key, before, after):
    if key == "envvar":
        return before is None
    if key in ("required", "pattern"):
        return after is None
    if key.startswith("min"):
        return after is None or (before is not None and after <= before)
    if key.startswith("max"):
        return after is None or (before is not None and after >= before)
    return False


def type_breaks(old, new, where):
    yield from lost_items(old, new, where)
    for path, types in old.items():
        # A key that was there only sometimes may now always be there.
        if path in new and [*new[path], "absent"] != types:
            yield from changed(types, new[path], f"{where}: {path}")


RULES = {
    "bases": lost_items,
    "supports": lost_items,
    "fields": lost_order,
    "order": lost_order,
    "parameters": parameter_breaks,
    "inputs": input_breaks,
    "types": type_breaks,
}

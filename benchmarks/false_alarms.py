"""How often the secret patterns take other text for a secret, and how often they miss a key.

    python -m benchmarks.false_alarms [--show]

Prose and code are the files of this Python's standard library and site-packages. Every match there counts as an alarm,
also a sample password or a test's private key. Base64 and keys are random, from a fixed seed.
"""

import argparse
import random
import sysconfig
from collections import Counter
from pathlib import Path

from tests.internals import Scanner
from tests.saver.provider_keys import random_blob, random_keys

PROSE = (".md", ".rst", ".txt", "METADATA")
CODE = (".py", ".js", ".css", ".html")
BLOBS = 50_000
KEYS_EACH = 20_000


def files(endings):
    paths = sysconfig.get_paths()
    found = {path for root in (paths["stdlib"], paths["purelib"]) for path in Path(root).rglob("*")}
    for path in sorted(found):
        if path.name.endswith(endings) and path.is_file():
            yield path.read_text("utf-8", "replace")


def blobs(size, *, url_safe):
    rng = random.Random(1)
    return (random_blob(rng, size, url_safe=url_safe) for _ in range(BLOBS))


def count_alarms(label, texts, *, show):
    scanner = Scanner()
    size, before, kinds = 0, 0, Counter()
    for text in texts:
        size += len(text)
        before += len(scanner.of_format_1().find(text))
        for start, end, what in scanner.find(text):
            kinds[what] += 1
            if show:
                print(f"    {what}: {text[max(0, start - 20) : min(end + 10, start + 60)]!r}")
    print(f"{label}: {size / 1e6:.0f} MB, {kinds.total()} alarms (format 1: {before}) {dict(kinds.most_common())}")


def count_misses():
    scanner, rng = Scanner(), random.Random(1)
    missed, total = Counter(), 0
    for _ in range(KEYS_EACH):
        for provider, (lead, key) in random_keys(rng).items():
            text = f"Use {lead}{key} now"
            total += 1
            if [text[found.start : found.end] for found in scanner.find(text)] != [key]:
                missed[provider] += 1
    print(f"keys: {total:,} of {total // KEYS_EACH} forms, {missed.total()} missed {dict(missed)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--show", action="store_true", help="print each alarm")
    show = parser.parse_args().show
    count_alarms("prose", files(PROSE), show=show)
    count_alarms("code", files(CODE), show=show)
    count_alarms("URL-safe base64 of 3,000 bytes", blobs(3000, url_safe=True), show=show)
    count_alarms("URL-safe base64 of 300 bytes", blobs(300, url_safe=True), show=show)
    count_alarms("base64 of 3,000 bytes", blobs(3000, url_safe=False), show=show)
    count_misses()


if __name__ == "__main__":
    main()

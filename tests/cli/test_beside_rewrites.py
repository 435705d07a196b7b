import json

import pytest

from repo_checkpointer import RepoSaver
from tests.internals import ThreadCheck
from tests.support import cli, put
from tests.threads.overlap import REWRITES, fill, interrupted, is_attachment, values_at


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("words", ["log t", "show t", "report -o -", "verify"])
def test_a_command_reports_nothing_missing_that_a_rewrite_took_from_under_it(folder, words, rewrite):
    fill(folder)
    with interrupted(folder, REWRITES[rewrite], before=is_attachment) as ran:
        result = cli(folder, *words.split())
    assert ran
    assert result.exit_code == 0, result.output
    assert "is missing" not in result.output


def test_a_log_that_is_pruned_half_way_goes_on_and_repeats_nothing(folder):
    with RepoSaver(folder) as saver:
        saved = None
        for step in range(12):
            saved = put(saver, {"text": chr(97 + step) * 20_000}, parent=saved, metadata={"step": step})
    with interrupted(folder, lambda saver: saver.prune(["t"]), before=is_attachment, number=9):
        steps = [event["step"] for event in json.loads(cli(folder, "log", "t", "--json").stdout)]
    assert steps == [*range(len(steps) - 1), 11]
    assert 1 < len(steps) < 12


@pytest.mark.parametrize("is_damaged", [False, True])
def test_verify_tells_damage_from_prunes_that_overlap_its_checks_again_and_again(folder, monkeypatch, is_damaged):
    fill(folder)
    writer, steps, unfinished = RepoSaver(folder), iter(range(2, 8)), ThreadCheck._unfinished
    if is_damaged:
        put(writer, {"text": "kept " * 4000}, ns="inner")
        [kept] = (path for path in (folder / "threads/t/artifacts").iterdir() if b"kept" in path.read_bytes())

    def prune_after_the_log_is_read(check, *args):
        if (step := next(steps, None)) is not None:
            put(writer, values_at(step))
            writer.prune(["t"])
        if is_damaged:
            kept.write_text("spoilt")
        return unfinished(check, *args)

    monkeypatch.setattr(ThreadCheck, "_unfinished", prune_after_the_log_is_read)
    result = cli(folder, "verify")
    assert result.exit_code == is_damaged
    assert ("was changed" in result.output) == is_damaged
    assert "is missing" not in result.output


def test_verify_reports_damage_in_a_thread_that_never_stops_growing(folder, monkeypatch):
    fill(folder)
    writer, unfinished = RepoSaver(folder), ThreadCheck._unfinished
    put(writer, {"n": 0})
    next((folder / "threads/t/artifacts").iterdir()).unlink()
    monkeypatch.setattr(ThreadCheck, "_unfinished", lambda *args: put(writer, {"n": 1}) and unfinished(*args))
    result = cli(folder, "verify")
    assert result.exit_code == 1
    assert "is missing" in result.output

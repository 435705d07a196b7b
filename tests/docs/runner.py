"""Follows a page of the manual as a reader would, in one shell and an empty folder.

Block                                   What is done with it
`python`, with a first line `# NAME`    It is saved as that file.
any other `python`                      It runs as a program of its own.
`console`                               Each `$ ` line runs. It must succeed, or fail if it ends in `# fails`.
any other, such as `sh` for an install  Nothing.

If lines follow a command, they are all that it prints. There `…` stands for any text, and white space does not count.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import ROOT


def blocks(text):
    """The language and the content of each fenced block."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text)


def imported(module, name):
    """An expression for `replace=` that gives an object of the tests, such as a scripted model."""
    return f"__import__('importlib').import_module({module!r}).{name}"


def steps(text):
    """Each shell command that a page comes to, with what the page says that it prints."""
    for language, block in blocks(text):
        if language == "python":
            name = re.match(r"# ([\w.-]+\.py)\n", block)
            yield (f"printf %s {shlex.quote(block)} > {name[1]}" if name else f"python -c {shlex.quote(block)}"), ""
        elif language == "console":
            for step in re.split(r"(?m)^\$ ", block)[1:]:
                command, _, shown = step.partition("\n")
                yield command, shown


def fits(printed, shown):
    parts = ["".join(part.split()) for part in shown.split("…")]
    return re.fullmatch(".*".join(map(re.escape, parts)), "".join(printed.split())) is not None


def follow(page, folder, replace=None, pass_fds=()):
    """Run a page's code and commands in `folder`, and fail where one does not do what the page says.

    Args:
        page: Its path in the repository.
        folder: Where the reader works.
        replace: Texts of the page, and what takes the place of each, as a scripted model does a provider's.
        pass_fds: Open files for the commands, such as a server's socket.
    """
    text = (ROOT / page).read_text(encoding="utf-8")
    for old, new in (replace or {}).items():
        assert old in text, f"{page} has no {old}"
        text = text.replace(old, new)
    found = list(steps(text))
    assert found, f"{page} has nothing to run"
    with TemporaryDirectory() as outputs:
        script = "".join(
            f"{{ {command}\n}} >{outputs}/{number} 2>&1; echo $? >{outputs}/{number}.status\n"
            for number, (command, _) in enumerate(found)
        )
        _run_shell(script, folder, pass_fds)
        for number, (command, shown) in enumerate(found):
            printed = Path(outputs, str(number)).read_text(encoding="utf-8")
            has_failed = Path(outputs, f"{number}.status").read_text() != "0\n"
            assert has_failed == command.endswith("# fails"), f"$ {command}\n{printed}"
            assert not shown.strip() or fits(printed, shown), f"$ {command}\n{printed}\nThe page has:\n{shown}"


def _run_shell(script, folder, pass_fds):
    # With no key, a provider's model that was left in a page cannot be called.
    env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "PYTHONPATH": str(ROOT)}
    env |= {"no_proxy": "*", "OPENAI_AGENTS_DISABLE_TRACING": "1", "FASTMCP_CHECK_FOR_UPDATES": "off"}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.com"}
    options = {"cwd": folder, "env": env, "pass_fds": pass_fds, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(["bash", "-c", script], start_new_session=True, **options) as shell:
        try:
            shell.wait()
        finally:
            # A page may leave its server running.
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

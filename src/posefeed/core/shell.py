"""Commands for messages, written so that the user can paste them into the shell of their system."""

import re
import shlex
import sys


def command_line(*words: object) -> str:
    """Return the `words` as one line, each quoted if the shell would change it."""
    return " ".join(map(_quoted_for_windows if sys.platform == "win32" else shlex.quote, map(str, words)))


def _quoted_for_windows(word: str) -> str:
    """Double quotes suit both PowerShell and the Command Prompt, but PowerShell expands `$` between them."""
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    return "'" + word.replace("'", "''") + "'" if set(word) & set('$`"') else f'"{word}"'


def installer(extra: str = "", *, cuda: int | None = None) -> str:
    """Return the command that installs posefeed in a clone, with this `extra` or for this version of `cuda`."""
    if sys.platform == "win32":
        words = [r"py tools\install.py", f"--cuda {cuda}" if cuda else "", extra]
    else:
        words = ["make install", f"CUDA={cuda}" if cuda else "", f"EXTRAS={extra}" if extra else ""]
    return " ".join(filter(None, words))

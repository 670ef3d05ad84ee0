"""Names for crontab lines that have none: the program's name, and a short hash of the command."""

import hashlib
import re
import shlex
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import count

from zenzip._declaring.crontab.syntax import Line

# These only prepare for the program that matters.
_PRELUDE = {"cd", "test", "[", "[[", ".", "source", "export", "set", "sleep", "command", "umask"}
_KEYWORDS = {"if", "then", "else", "do", "{", "}", "!", "fi", "done"}
_WRAPPERS = {"chronic", "env", "exec", "flock", "ionice", "nice", "nohup", "time", "timeout"}
_INTERPRETER = re.compile(r"(ba|da|z)?sh|(python|php|perl|ruby|node)[0-9.]*")
_SCRIPT = re.compile(r"\S+\.(sh|py|php|pl|rb|js)")
_PLAIN = re.compile(r"\w[\w.+-]{0,39}", re.ASCII)


def assign(lines: Sequence[Line], taken: Container[str]) -> list[str]:
    """One for each line. Lines with the same command are numbered in an order of their own."""
    names = [str(line.options.get("name", "")) for line in lines]
    used = set(names)
    numbers: dict[str, Iterator[int]] = {}
    unnamed = [at for at, name in enumerate(names) if not name]
    for at in sorted(unnamed, key=lambda at: (sorted(lines[at].env.items()), lines[at].time)):
        line = lines[at]
        base = f"{program(line.command)}-{digest(line.user, line.command, line.stdin)[:3].hex()}"
        candidates = (f"{base}-{n}" if n > 1 else base for n in numbers.setdefault(base, count(1)))
        names[at] = next(it for it in candidates if it not in used and it not in taken)
    return names


def digest(*parts: str | None) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()


def program(command: str) -> str:
    """It is never an argument, which could be a password, except an interpreter's script."""
    names = list(filter(None, map(_program_in, _simple_commands(command))))
    chosen = next((name for name in names if name not in _PRELUDE), names[0] if names else "")
    return chosen if _PLAIN.fullmatch(chosen) else "job"


def _simple_commands(command: str) -> list[list[str]]:
    # What a substitution holds is an argument too.
    command = re.sub(r"\$\([^()]*\)|`[^`]*`", "$_", command[:2_000])
    command = re.sub(r"(?<![^\s;&|])[0-9]?[<>]+&? *[\w/.-]+(?=\s|$)", "", command)
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands: list[list[str]] = [[]]
    with suppress(ValueError):
        for word in lexer:
            if word in (";", "&&", "||", "|", "&", "("):
                commands.append([])
            else:
                commands[-1].append(word)
    return commands


def _program_in(words: list[str]) -> str:
    wrapper = ""
    for at, word in enumerate(words):
        name = word.rpartition("/")[2]
        if "=" in word or word in _KEYWORDS or (wrapper and re.match(r"[-0-9]", word)):
            continue
        if name in _WRAPPERS or wrapper == "flock":
            # The first plain word after `flock` is its lock file.
            wrapper = name if wrapper != "flock" else "flock's file"
            continue
        script = "".join(words[at + 1 : at + 2])
        if _INTERPRETER.fullmatch(name) and _SCRIPT.fullmatch(script):
            name = script.rpartition("/")[2]
        return name.rpartition(".")[0] if _SCRIPT.fullmatch(name) else name
    return ""

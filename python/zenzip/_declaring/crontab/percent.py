"""cron's rule for `%`: the first bare one ends the command, and the rest is standard input."""

import re

from zenzip.errors import InvalidScheduleError

BARE_PERCENT = (
    r"a bare % ends the command, and cron sends the rest to its input; write \% for a percent sign"
)

_COMMAND = re.compile(r"(?:\\.?|[^\\%])*+", re.DOTALL)
# The pieces of shell text that open or close something, and those that hide such pieces.
_SHELL = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*+"|(?:^|\s)#.*|['"`(){}]""")
# The start of a word that is surely cut short: a date's format, an option's value, or a URL.
_CUT_WORD = re.compile(r"(^|\s)(\+\S*|\S*=|\S*://\S*)$|(printf|stat +-c) +$")
_ENDS_IN_REDIRECTION = re.compile(r"(\s[12&]?>>? ?/\S+|2>&1)\s*$")


def split_input(text: str) -> tuple[str, str | None]:
    """Returns the command as the shell gets it, and its input. It follows Debian's cron."""
    typed = _COMMAND.findall(text)[0]
    command, rest = re.sub(r"\\([\\%])", r"\1", typed), text[len(typed) + 1 :]
    if typed != text and _is_cut_short(command, rest):
        raise InvalidScheduleError(BARE_PERCENT)
    stdin = re.sub(r"(?<!\\)%", "\n", rest).replace("\\%", "%")
    return command, stdin.removesuffix("\n") + "\n" if stdin else None


def may_be_cut_short(command: str, stdin: str) -> bool:
    """Whether the `%` stands inside a word of a single line, or right after a number."""
    is_inside_word = re.search(r"(^|\s)(-\S{3,}|[0-9]+)$", command[-1_000:])
    return bool(is_inside_word) and stdin.count("\n") == 1


def _is_cut_short(command: str, rest: str) -> bool:
    pieces = _SHELL.findall(command)
    if pieces and pieces[-1].lstrip().startswith("#"):
        return False
    count = pieces.count
    is_open = count("'") or count('"') or count("`") % 2
    is_open = is_open or count("(") > count(")") or count("{") > count("}")
    return bool(
        is_open or _CUT_WORD.search(command[-1_000:]) or _ENDS_IN_REDIRECTION.search(rest[-1_000:])
    )

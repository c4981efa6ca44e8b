"""Which of a table's named columns make the pair."""

import json
from typing import Any, NamedTuple

from ..support.errors import InputError
from .text import clean

# With no --columns, these names mark a header. The first is Alpaca's, and the second OpenAI's.
KNOWN = [
    *(("instruction", "output"), ("prompt", "completion"), ("instruction", "response")),
    *(("prompt", "response"), ("question", "answer"), ("input", "output")),
    *(("source", "target"), ("src", "tgt")),
]
ASKS = ("instruction", "prompt", "question")
JOINS_THE_PROMPT = ("input", "context")  # after one of ASKS
FOR_A_CHAT = ("system", "history")  # Alpaca's


class Layout(NamedTuple):
    """The places of the columns, from 0."""

    prompt: list[int]  # its parts
    answer: int
    chat: dict[str, int]

    @property
    def places(self) -> list[int]:
        return [*self.prompt, self.answer, *self.chat.values()]

    def pair_in(self, values: list[Any]) -> tuple[Any, str]:
        """With a system prompt or a history, the first is a conversation."""
        first, *more = (text_of(values[i]) for i in self.prompt)
        prompt, answer = (
            "\n\n".join([first, *filter(str.strip, more)]),
            text_of(values[self.answer]),
        )
        system, history = (values[self.chat[x]] if x in self.chat else None for x in FOR_A_CHAT)
        history = None if history == "[]" else history  # as a CSV has it
        if not (text_of(system).strip() or history) or not (prompt.strip() and answer.strip()):
            return prompt, answer
        is_list = isinstance(history, list) and all(
            isinstance(x, list) and len(x) == 2 for x in history
        )
        if history and not is_list:
            raise InputError("history must be a JSON list of [prompt, answer] pairs, in a .jsonl")
        turns = [("system", text_of(system))] if text_of(system).strip() else []
        for asked, answered in [*(history or []), (prompt, answer)]:
            turns += [("user", text_of(asked)), ("assistant", text_of(answered))]
        return {"messages": [{"role": role, "content": text} for role, text in turns]}, answer


def text_of(value: Any) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"expected text, not a {type(value).__name__}")
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def names_in(row: Any) -> list[str]:
    return [clean(name).casefold() for name in row]


def wanted_by(columns: str) -> list[str]:
    if len(wanted := names_in(columns.split(","))) != 2 or "0" in wanted:
        raise InputError(f"columns must be two numbers from 1, or two names, not {columns!r}")
    return wanted


def by_number(columns: str | None) -> Layout | None:
    if not columns or not all(name.isdecimal() for name in wanted_by(columns)):
        return None
    prompt, answer = (int(name) - 1 for name in wanted_by(columns))
    return Layout([prompt], answer, {})


def named_pairs(names: list[str], columns: str | None) -> list[Any]:
    """The given pair of names if it is among these, or with no names given, the known pairs."""
    given = [wanted_by(columns)] if columns and not by_number(columns) else KNOWN
    found = [pair for pair in given if set(pair) <= set(names)]
    return [x for x in found if x != ("input", "output") or not any(y[0] in ASKS for y in found)]


def by_name(names: list[str], columns: str | None) -> Layout | None:
    if not (found := named_pairs(names, columns)):
        return None
    if found[1:]:
        choices = " or ".join(f"--columns {','.join(pair)}" for pair in found)
        raise InputError(f"its columns fit more than one layout; give {choices}")
    (prompt, answer), is_asked = found[0], not columns and found[0][0] in ASKS
    parts = [prompt, *(x for x in JOINS_THE_PROMPT if is_asked and x in names)]
    if twice := [name for name in (*parts, answer) if names.count(name) > 1]:
        raise InputError(f"two columns are called {twice[0]}; give their numbers, as --columns")
    chat = {name: names.index(name) for name in FOR_A_CHAT if is_asked and name in names}
    return Layout([*map(names.index, parts)], names.index(answer), chat)


def reading_note(path: str, layout: Layout, names: dict[int, str]) -> str:
    """`names` has each column that holds anything."""

    def listed(places: Any, joint: str) -> str:
        return joint.join(names.get(i, str(i + 1)) for i in places)

    prompt = listed([*layout.chat.values(), *layout.prompt], " + ")
    read = f"{prompt} and {listed([layout.answer], '')}"
    unused = listed((i for i in names if i not in layout.places), ", ")
    return f"{path}: reading the columns {read}" + (f", and not {unused}" if unused else "")

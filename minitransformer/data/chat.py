"""A conversation as tokens, through a published model's chat template.

A template is a small program from a stranger, so it runs in jinja2's sandbox.
"""

import functools
import itertools
import json
import operator
import re
import time
from typing import Any, NoReturn

from ..support.errors import InputError, rephrased, require
from .text import composed, valid

Messages = list[dict[str, str]]
ROW_KEYS = ("messages", "tools", "documents")  # what a template is given of a row

# transformers' own tag, which marks the answers and changes no text.
GENERATION = re.compile(r"({%[-+]?\s*)(end)?generation(\s*[-+]?%})")


def tokenizer_config(tokenizer: Any) -> dict[str, Any]:
    return dict(tokenizer.kept.get("tokenizer_config.json", {}))


def template_of(tokenizer: Any) -> str:
    template = tokenizer_config(tokenizer).get("chat_template")
    if isinstance(template, list):
        with rephrased(TypeError, KeyError, before="the list of chat templates is damaged: "):
            template = {x["name"]: x["template"] for x in template}.get("default")
    if not isinstance(template, str):
        raise InputError("this model has no chat template; give it a plain prompt")
    return template


@functools.lru_cache(maxsize=4)
def compiled(template: str) -> Any:
    """With the options and helpers that transformers gives a template."""

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    options = {"trim_blocks": True, "lstrip_blocks": True}
    sandbox = require("jinja2.sandbox", "hub").ImmutableSandboxedEnvironment
    environment = sandbox(extensions=["jinja2.ext.loopcontrols"], **options)
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals |= {"raise_exception": refuse, "strftime_now": time.strftime}
    plain = GENERATION.sub(lambda x: x[1] + ("endif" if x[2] else "if true") + x[3], template)
    return environment.from_string(plain)


def render(tokenizer: Any, messages: Messages, awaits_reply: bool, **more: Any) -> str:
    fits = isinstance(messages, list | tuple) and len(messages) > 0
    if not fits or not all(isinstance(x, dict) and {"role", "content"} <= set(x) for x in messages):
        raise InputError('messages must be a list such as [{"role": "user", "content": "Hi"}]')
    for message in messages:
        valid(message["content"])
    template, settings = template_of(tokenizer), tokenizer_config(tokenizer)
    given: dict[str, Any] = {"tools": None, "documents": None} | more
    given |= {k: x for k, x in settings.items() if k.endswith("_token") and isinstance(x, str)}
    with rephrased(Exception, before="the chat template failed: "):  # it can raise any kind
        options = {"messages": messages, "add_generation_prompt": awaits_reply}
        return str(compiled(template).render(**given, **options))


def ids_of(tokenizer: Any, text: str) -> list[int]:
    """The template writes any special tokens itself."""
    if not (ids := tokenizer.encode_alone(text)):
        raise InputError("the chat template gave no text")
    return list(ids)


def prompt_ids(tokenizer: Any, messages: Messages) -> list[int]:
    return ids_of(tokenizer, render(tokenizer, messages, awaits_reply=True))


def ends_of(tokenizer: Any) -> tuple[int, ...]:
    """The model's end tokens, and its tokenizer's, which is often the one that ends a turn."""
    named = tokenizer.model.token_to_id(str(tokenizer_config(tokenizer).get("eos_token")))
    return (*tokenizer.ends, *([] if named is None else [named]))


def conversation_in(row: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """From a row in OpenAI's layout: all of it up to the last reply to learn, and that reply."""
    messages = row["messages"]
    if not isinstance(messages, list) or not all(isinstance(x, dict) for x in messages):
        raise InputError('messages must be a list such as [{"role": "user", "content": "Hi"}]')
    messages = [x | {"content": content_of(x)} for x in messages]
    if not (places := list(filter(None, answers_in(messages)))):
        raise InputError("these messages have no reply from the assistant")
    given = {key: row[key] for key in ROW_KEYS if row.get(key) is not None}
    if not all(isinstance(x, list) for x in given.values()):
        raise InputError("tools and documents must be lists")
    return given | {"messages": messages[: places[-1] + 1]}, messages[places[-1]]["content"]


def content_of(message: dict[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(x, dict) and "text" in x for x in content):
        content = "".join(valid(part["text"]) for part in content)
    if not isinstance(content, str) or "role" not in message or message.get("tool_calls"):
        raise InputError("a message needs a role and a text, and no image or tool call")
    return composed(content)


def answers_in(messages: list[dict[str, Any]]) -> list[int]:
    """The places of the replies to learn. A weight of 0 says to leave one out."""
    return [i for i, x in enumerate(messages) if x["role"] == "assistant" and x.get("weight") != 0]


def exchanges(tokenizer: Any, prompt: Any, answer: str) -> list[tuple[list[int], list[int]]]:
    """For each reply, the ids of all that comes before it, and its own.

    `prompt` is a text, or a whole conversation, which holds the answer already.
    """
    if isinstance(prompt, str):
        turns = {"user": prompt, "assistant": answer}
        prompt = {"messages": [{"role": role, "content": text} for role, text in turns.items()]}
    messages, more = prompt["messages"], {k: x for k, x in prompt.items() if k != "messages"}
    return [exchange_ids(tokenizer, messages[: i + 1], **more) for i in answers_in(messages) if i]


def exchange_ids(tokenizer: Any, messages: Messages, **more: Any) -> tuple[list[int], list[int]]:
    """The conversation is encoded whole, since a text's first word may get other ids by itself.

    The answer stops at the first end token, if the template writes one.
    """
    start = render(tokenizer, messages[:-1], True, **more)
    whole = render(tokenizer, messages, False, **more)
    if not whole.startswith(start):
        raise InputError("the chat template writes a prompt differently once it has its answer")
    ids, ends = ids_of(tokenizer, whole), ends_of(tokenizer)
    shared = itertools.takewhile(bool, map(operator.eq, ids, ids_of(tokenizer, start)))
    cut = max(1, sum(shared))  # a token that spans the two is the answer's
    stop = next((i + 1 for i in range(cut, len(ids)) if ids[i] in ends), None)
    return ids[:cut], ids[cut:stop] if stop else [*ids[cut:], *ends[:1]]

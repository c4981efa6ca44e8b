"""Modes, such as `no_grad`, are context variables, so that each thread has its own."""

import functools
import inspect
import types
from collections.abc import Callable, Generator
from contextvars import ContextVar, Token
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

depth = ContextVar("depth", default=0)  # how many calls of `mt.grad` we are inside
paused = ContextVar("paused", default=-1)  # levels up to this one are not recorded


class Mode:
    """Sets a variable to `value()`, inside a `with` block or inside a decorated function."""

    def __init__(self, variable: ContextVar[Any], value: Callable[[], Any]) -> None:
        self.variable, self.value = variable, value
        self.tokens: list[Token[Any]] = []

    def __enter__(self) -> None:
        self.tokens.append(self.variable.set(self.value()))

    def __exit__(self, *_: object) -> None:
        self.variable.reset(self.tokens.pop())

    def __call__(self, f: Function) -> Function:
        def function(*args: Any, **kwargs: Any) -> Any:
            with Mode(self.variable, self.value):
                return f(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            return (yield from self.resuming(f(*args, **kwargs)))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await self.resuming(f(*args, **kwargs))

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            items, end = f(*args, **kwargs), object()
            while (item := await self.resuming(anext(items, end))) is not end:
                yield item

        wrapper: Any = generator if inspect.isgeneratorfunction(f) else function
        if inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f):
            wrapper = coroutine if inspect.iscoroutinefunction(f) else async_generator
        return cast(Function, functools.wraps(f)(wrapper))

    @types.coroutine
    def resuming(self, body: Any) -> Generator[Any, Any, Any]:
        """A generator's body runs in pieces, and its caller runs between them in its own mode."""
        resume, value = body.send, None
        while True:
            try:
                with Mode(self.variable, self.value):
                    item = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = body.send, (yield item)
            except BaseException as error:
                resume, value = body.throw, error


def temporarily(variable: ContextVar[Any], value: Any) -> Mode:
    return Mode(variable, lambda: value)

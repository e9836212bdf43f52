"""Running each kind of function inside an op, and outside it while it is suspended.

A value in transit waits in a one-item list, not in a variable: a suspended wrapper must not keep
alive what the wrapped function has let go of.
"""

import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from ._native import Op


def wrap(op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the same kind, as `inspect` sees it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with op:
            return function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _drive(op, function(*args, **kwargs)))

    async def run(*args: Any, **kwargs: Any) -> Any:
        return await _drive(op, function(*args, **kwargs))

    async def generate_async(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        step = _first_step(inner)
        while True:
            try:
                transit = [await _drive(op, step)]
            except StopAsyncIteration:
                return
            del step
            try:
                step = inner.asend((yield transit.pop()))
            except GeneratorExit:
                await _drive(op, inner.aclose())
                raise
            except BaseException as error:
                step = inner.athrow(error)

    if inspect.isgeneratorfunction(function):
        return generate
    if inspect.iscoroutinefunction(function):
        return run
    if inspect.isasyncgenfunction(function):
        return generate_async
    return call


def _first_step(inner: AsyncGenerator[Any, Any]) -> Any:
    """Keeps `inner` from the event loop, which would close it at the same time as its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


@types.coroutine
def _drive(op: Op, inner: Any) -> Generator[Any, Any, Any]:
    """Like `yield from inner`, with each of its steps inside `op`."""
    resume = inner.send
    transit: list[Any] = [None]
    while True:
        try:
            with op:
                transit.append(resume(transit.pop()))
        except StopIteration as stop:
            return stop.value
        try:
            transit.append((yield transit.pop()))
            resume = inner.send
        except GeneratorExit:
            with op:
                inner.close()
            raise
        except BaseException as error:
            transit.append(error)
            resume = inner.throw

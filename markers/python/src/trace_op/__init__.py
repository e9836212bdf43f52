"""Name what your code is doing, and `trace` charges its allocations to that name.

For example:

    with trace_op.op("decode"):
        ...

    @trace_op.op("train step")
    def step(batch): ...

    trace_op.snapshot("epoch 3")
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ._native import Op, snapshot
from ._tracer import await_probe
from ._wrappers import wrap

__all__ = ["op", "snapshot"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

await_probe()


class op(Op):
    """An op on the calling thread, as a context manager or a decorator. Ops nest.

    A decorated generator or coroutine is in its op only while it runs. A `with` block stays open
    across a `yield` or an `await`, so whatever the thread runs meanwhile is charged to it.
    """

    __slots__ = ()

    def __call__(self, function: _Function) -> _Function:
        if not callable(function):
            raise TypeError(
                f"op can decorate only a function, not {function!r}\n"
                "Put @op below @property, @classmethod and @staticmethod."
            )
        return cast(_Function, functools.wraps(function)(wrap(self, function)))

    def __reduce__(self) -> tuple[type["op"], tuple[str]]:
        """Pickled with a decorated function that is sent to a worker by value."""
        return type(self), (self.name,)

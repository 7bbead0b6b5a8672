from collections.abc import Generator, Sequence
from typing import Any, Generic, Literal, Protocol, TypeVar, final

import numpy
from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import Self

_T_co = TypeVar("_T_co", covariant=True)

class _Tensor(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...

class Error(RuntimeError):
    """Something that Sentinel cannot do. The message says what to do about it."""

class CommandError(Error):
    """A command failed. Later waits on its queue do too, until `acknowledge`."""

    handler: str
    code: int

class BorrowError(Error):
    """A use of memory or of a queue that Rust's borrow checker would refuse."""

class ClosedError(Error):
    """It has been closed, or belongs to the process that this one was forked from."""

@final
class Pending(Generic[_T_co]):
    """A command that has been sent. Any thread may wait for it, and any task may await it."""

    def wait(self, timeout: float | None = None) -> _T_co:
        """Gives the command's result. Raises if it, or one before it, has failed."""
    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
    def __await__(self) -> Generator[Any, None, _T_co]: ...

class Handle:
    """Contiguous elements that commands can use: a buffer, a borrowed tensor or part of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def read_only(self) -> bool: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int | slice, /) -> Self:
        """A part along the first axis."""
    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """The same elements in another shape, of which one side may be -1."""
    def rows(self, columns: int) -> Self:
        """The same elements for a handler that takes rows, of which the last may be short."""

@final
class Buffer(Handle):
    """Memory of a bus. Reading and writing it wait for its commands."""

    @property
    def memory(self) -> Literal["device", "pinned"]: ...
    def numpy(self) -> NDArray[Any]:
        """A copy of the elements."""
    def copy_from(self, data: ArrayLike) -> None:
        """Overwrites the elements."""
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Borrow:
    """The context manager of `Queue.borrow`."""

    def __enter__(self) -> tuple[Handle, ...]: ...
    def __exit__(self, *exception: object) -> None: ...

class Queue:
    """Commands that take effect in order. It belongs to the first thread that sends it one."""

    @property
    def backend(self) -> Literal["cuda", "cpu"]: ...
    @property
    def device_name(self) -> str: ...
    def zeros(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike | None = None,
        *,
        memory: Literal["device", "pinned"] = "device",
    ) -> Buffer:
        """A buffer of zeros, by default of float32."""
    def upload(
        self,
        data: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        memory: Literal["device", "pinned"] = "device",
    ) -> Buffer:
        """A buffer with a copy of `data`."""
    def borrow(self, *tensors: _Tensor) -> Borrow:
        """Handles on other libraries' tensors, for the length of a `with`."""
    def after(self, command: Pending[object]) -> None:
        """Has later commands wait, on the GPU, for a command of another queue."""
    def finish(self, timeout: float | None = None) -> None:
        """Waits for every command so far. Raises if one has failed."""
    def acknowledge(self, timeout: float | None = None) -> CommandError | None:
        """Waits for every command so far, clears the failures, and returns the first."""
    def close(self) -> None:
        """Finishes, and closes the queue, or a bus with all its queues."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    # The handlers.

@final
class Bus(Queue):
    """A resident kernel that runs this module's handlers, and its first queue."""

    def __new__(
        cls,
        *,
        backend: Literal["auto", "cuda", "cpu"] = "auto",
        device: int = 0,
        blocks: int | None = None,
        lanes: int | None = None,
        capacity: int | None = None,
        scratch_bytes: int | None = None,
        stack_bytes: int | None = None,
        ring: Literal["device", "pinned"] | None = None,
        keep_warm: bool = False,
        timeout: float | None = None,
        state: ArrayLike | None = None,
    ) -> Self: ...
    def queue(self) -> Queue:
        """Another queue, for another thread."""
    def set_state(self, state: ArrayLike) -> None:
        """Finishes, and gives later commands another state."""
    def stats(self) -> dict[str, int]:
        """The commands that are `processed` and `pending`, their `errors`, and `launches`."""

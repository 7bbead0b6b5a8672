__version__: str

@final
class Image:
    """An image, as a DLPack tensor. It keeps its slot while it, or an array on it, lives."""

    @property
    def sequence(self) -> int: ...
    @property
    def source_sequence(self) -> int: ...
    @property
    def run(self) -> int: ...
    @property
    def arrival_ns(self) -> int: ...
    @property
    def source_time(self) -> int | None: ...
    @property
    def missing(self) -> list[tuple[int, int]]: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def dtype(self) -> str: ...
    def numpy(self) -> NDArray[Any]:
        """A copy of the pixels on the host."""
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

class ImageStream:
    """Images in order. It closes at their end, and at the end of a `with`."""

    def __iter__(self) -> Self: ...
    def __next__(self) -> Image: ...
    def stats(self) -> dict[str, Any]:
        """The counters, under the names that the command's `--json` has."""
    def stop(self) -> None:
        """Takes no more input. The images that are on their way still come, and then the end."""
    def close(self) -> None:
        """Ends it now. The images that it has given stay valid."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Pipeline(ImageStream):
    """Assembles packets into images on the GPU. The keywords are `sentinel pipeline`'s flags."""

    def __new__(cls, **settings: object) -> Self: ...
    @staticmethod
    def settings() -> dict[str, str]:
        """Each keyword, and what it does."""

@final
class Receiver(ImageStream):
    """Takes images over UCX. The keywords are `sentinel receive`'s flags."""

    def __new__(cls, **settings: object) -> Self: ...
    @staticmethod
    def settings() -> dict[str, str]:
        """Each keyword, and what it does."""

"""Readers and writers of serialised engines."""

from typing import Any

_CHUNK_BYTES = 1 << 24


class IStreamReader:
    """Subclass it and define `read`, which returns at most `size` bytes, and none at the end."""

    def read(self, size: int) -> Any:
        raise NotImplementedError("a subclass of IStreamReader defines read(size)")


class IStreamReaderV2:
    """As IStreamReader. Plumb reads once from start to end, so it never seeks."""

    def read(self, num_bytes: int, stream: int) -> Any:
        raise NotImplementedError("a subclass of IStreamReaderV2 defines read(num_bytes, stream)")

    def seek(self, offset: int, where: Any) -> bool:
        return False


class IStreamWriter:
    """Subclass it and define `write`, which returns how many bytes it took."""

    def write(self, data: bytes) -> int:
        raise NotImplementedError("a subclass of IStreamWriter defines write(data)")


def read_all(reader: IStreamReader | IStreamReaderV2) -> bytes:
    stream = (0,) if isinstance(reader, IStreamReaderV2) else ()
    return b"".join(iter(lambda: bytes(reader.read(_CHUNK_BYTES, *stream)), b""))


def write_all(writer: IStreamWriter, data: bytes) -> bool:
    """Return False if the writer stops taking bytes."""
    done = 0
    while done < len(data):
        taken = writer.write(data[done : done + _CHUNK_BYTES])
        if not taken or taken < 0:
            return False
        done += taken
    return True

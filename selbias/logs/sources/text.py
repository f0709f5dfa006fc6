"""Files as UTF-8, a chunk of whole lines at a time."""

import codecs
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from selbias.errors import LogError, listing

CHUNK_BYTES = 8 * 2**20
ENCODING_ADVICE = (
    "If the whole file has another encoding, name it. For a CSV from Excel in a Western language, that is "
    '--encoding cp1252, or sb.LogFile(path, encoding="cp1252").'
)


def stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def require_unchanged(path: Path, since: tuple[int, int]) -> None:
    if stamp(path) != since:
        raise LogError(f"{path.name} changed while it was being read. Fit a copy that nothing writes to.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (LogError, MemoryError):
        raise
    except UnicodeError as error:
        raise LogError(
            f"{path.name} is not {getattr(error, 'encoding', 'such')} text. {ENCODING_ADVICE}"
        ) from error
    except Exception as error:  # every library has its own exception types
        raise LogError(f"{path.name} cannot be read: {ascii(str(error))[1:-1][:300]}") from error


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise LogError(f"{path.name} holds {len(names)} files ({listing(names)}). Unpack the log first.")
        return archive.open(names[0])


_OPENERS: dict[str, Any] = {
    ".zip": _only_member,
    ".xz": lzma.open,
    **{
        suffix: partial(pa.input_stream, compression=codec)
        for suffix, codec in {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}.items()
    },
}


def _whole_lines(stream: Any) -> bytes:
    if not isinstance(stream.raw, io.FileIO):
        return stream.read(CHUNK_BYTES) + stream.readline()
    # Looking ahead spares a copy, which would take a tenth of the time of a fit.
    start = stream.tell()
    stream.seek(start + CHUNK_BYTES)
    rest = len(stream.readline())
    stream.seek(start)
    return stream.read(CHUNK_BYTES + rest)


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self._encoding, self._stamp = path, encoding, stamp(path)
        with self._open() as stream:
            self._start = stream.read(2**20)
        self.head = self._start.decode(errors="replace")

    def chunks(self, lines_to_skip: int = 0) -> Iterator[bytes]:
        with self._open() as stream:
            lines = islice(re.finditer(rb"\r\n?|\n|\Z", self._start), lines_to_skip)
            stream.read(max((line.end() for line in lines), default=0))
            while chunk := _whole_lines(stream):
                require_unchanged(self.path, self._stamp)
                yield chunk
        require_unchanged(self.path, self._stamp)

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with reading(self.path), _OPENERS.get(self.path.suffix.lower(), io.FileIO)(self.path) as raw:
            stream = io.BufferedReader(raw)
            is_marked = stream.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if encoding := self._encoding or "utf-16" * is_marked:
                decoded = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
                stream = io.BufferedReader(decoded)
            if stream.peek().startswith(codecs.BOM_UTF8):
                stream.read(3)
            yield stream

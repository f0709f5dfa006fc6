"""Parquet files and folders, and Feather files."""

from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from selbias.errors import LogError
from selbias.logs.sources import frames
from selbias.logs.sources.source import Block, Source, block_rows
from selbias.logs.sources.text import reading, require_unchanged, stamp

# Their folders also hold rows that have been deleted or replaced.
_TABLE_FORMATS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}
_NOTES = (".md", ".txt", ".json", ".yml", ".yaml", ".crc")


def opener_for(path: Path) -> Callable[[Path], Source] | None:
    if path.is_dir():
        return _folder
    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith(b"PAR1"):
        return lambda path: _parquet({path: {}})
    return _feather if start == b"ARROW1" else None


def _feather(path: Path) -> Source:
    from pyarrow import dataset

    table, since = dataset.dataset(path, format="feather"), stamp(path)

    def read(columns: list[Hashable], _: object) -> Iterator[Block]:
        with reading(path):
            require_unchanged(path, since)
            yield from frames.from_arrow(table.to_table(columns=columns)).read(columns, ())

    return Source(table.schema.names, read)


def _folder(path: Path) -> Source:
    from pyarrow import dataset

    found = dataset.dataset(path, schema=pa.schema([]))
    files = [Path(name) for name in found.files if not name.lower().endswith(_NOTES)]
    for folder in {folder for file in files for folder in file.absolute().parents}:
        if owners := [name for name, sign in _TABLE_FORMATS.items() if any(folder.glob(sign))]:
            raise LogError(
                f"{folder.name} is a table of {owners[0]}, whose files may hold deleted rows. Read it with "
                f"{owners[0]}'s own library, and pass the frame."
            )
    if not files:
        raise LogError(f"The folder {str(path)!r} holds no Parquet files.")
    options = dataset.FileSystemFactoryOptions(path.as_posix(), dataset.HivePartitioning.discover())
    factory = dataset.FileSystemDatasetFactory(
        found.filesystem, [*map(Path.as_posix, files)], found.format, options
    )
    # As text, so that the whole column settles whether 007 is a number.
    names = factory.inspect_schemas()[-1].names
    hive = dataset.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    return _parquet(
        {file: dataset.get_partition_keys(hive.parse(file.relative_to(path).as_posix())) for file in files}
    )


def _parquet(partitions: dict[Path, dict[str, Any]]) -> Source:
    """Each file keeps its own types, which one schema for the folder would force into the first file's."""
    from pyarrow import parquet

    stored: dict[Hashable, None] = {}
    rows, stamps = 0, {path: stamp(path) for path in partitions}
    for path in partitions:
        with reading(path), parquet.ParquetFile(path) as file:
            stored |= dict.fromkeys(file.schema_arrow.names)
            rows += file.metadata.num_rows
    in_paths = {name: None for keys in partitions.values() for name in keys if name not in stored}

    def read(columns: list[Any], _: object) -> Iterator[Block]:
        for path, keys in partitions.items():
            with reading(path), parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                own, first = [name for name in columns if name in file.schema_arrow.names], 1
                for batch in file.iter_batches(block_rows(len(columns)), columns=own):
                    require_unchanged(path, stamps[path])
                    cells = {
                        name: batch[name]
                        if name in own
                        else pa.repeat(pa.scalar(keys.get(name), pa.string()), len(batch))
                        for name in columns
                    }
                    yield Block(frames.to_frame(pa.table(cells), first), f"{path.name} row")
                    first += len(batch)

    return Source([*stored, *in_paths], read, rows, untyped=in_paths)

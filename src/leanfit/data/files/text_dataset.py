"""Several text files, or the blocks of large ones, read as one table."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.files import check_same_columns
from leanfit.data.files.columns import ColumnProfile
from leanfit.data.files.layout import TextLayout
from leanfit.data.files.options import ReadOptions, get_verbatim_name, translate_parser_errors
from leanfit.data.files.text import Block, BlockParser

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_MAX_RECORD_LINES = 10_000  # beyond this, an unmatched quote is taken for a literal one


@dataclass(frozen=True)
class TextPartition:
    block: Block
    layout: TextLayout


@dataclass(frozen=True)
class BlockSummary:
    profiles: dict[str, ColumnProfile]
    text_names: set[str]
    decimal: str | None
    moments: np.ndarray


class TextDataset:
    """Scans every block once for the column types, so that partitions can be read independently."""

    def __init__(
        self, files: list[Path], options: ReadOptions, block_size: int | None, map_tasks: Mapper
    ) -> None:
        self.partitions: list[TextPartition] = []
        self.profiles: dict[str, ColumnProfile] = {}
        self.text_names: set[str] = set()
        scans = _scan_files(files, options, block_size, map_tasks)
        check_same_columns(files, [scan[0][0].layout.header.names for scan in scans])
        for scan in scans:
            for partition, summary in scan:
                for name, profile in summary.profiles.items():
                    self.profiles[name] = self.profiles.get(name, ColumnProfile()) + profile
                self.text_names |= summary.text_names
                self.partitions.append(partition)

    def read_partition(
        self, partition: TextPartition, columns: list[str] | None = None
    ) -> pd.DataFrame:
        with translate_parser_errors(partition.block.file, "text table"):
            parser = BlockParser(partition.block, partition.layout.options, partition.layout)
            frame = parser.parse_table(self.text_names).to_frame(self.profiles)
        copies = map(get_verbatim_name, partition.layout.options.verbatim_columns)
        names = [name for name in (*self.profiles, *copies) if name in frame]
        return frame[names if columns is None else columns].reset_index(drop=True)

    def build_empty_frame(self) -> pd.DataFrame:
        return self.read_partition(self.partitions[0]).iloc[:0].copy()


def _scan_files(
    files: list[Path], options: ReadOptions, block_size: int | None, map_tasks: Mapper
) -> list[list[tuple[TextPartition, BlockSummary]]]:
    """Parallel over the blocks of large files, and over the files that are one block."""
    blocks = {file: _split_file(file, block_size) for file in files}
    small = [file_blocks for file_blocks in blocks.values() if len(file_blocks) == 1]
    scanned = iter(map_tasks(partial(_scan_file, options=options, map_tasks=map), small))
    return [
        next(scanned) if len(file_blocks) == 1 else _scan_file(file_blocks, options, map_tasks)
        for file_blocks in blocks.values()
    ]


def _scan_file(
    blocks: list[Block], options: ReadOptions, map_tasks: Mapper
) -> list[tuple[TextPartition, BlockSummary]]:
    with translate_parser_errors(blocks[0].file, "text table"):
        layout = BlockParser(blocks[0], options).layout
        # Only the last block uses the values of `preceding`; in others it marks a continuation.
        blocks = blocks[:1] + [replace(block, preceding=np.empty(0)) for block in blocks[1:]]
        summaries = list(map_tasks(partial(_scan_block, layout=layout), blocks[:-1]))
        if summaries:  # a closing total is compared with the sum over all blocks
            blocks[-1] = replace(blocks[-1], preceding=np.sum([s.moments for s in summaries], 0))
        summaries.append(_scan_block(blocks[-1], layout))
    if len(blocks) > 1 and {",", None} <= {summary.decimal for summary in summaries}:
        return _scan_file(blocks, replace(options, decimal=","), map_tasks)
    return [(TextPartition(b, layout), s) for b, s in zip(blocks, summaries, strict=True)]


def _scan_block(block: Block, layout: TextLayout) -> BlockSummary:
    table = BlockParser(block, layout.options, layout).parse_table()
    text_names = {table.names[j] for j in table.text_columns}
    return BlockSummary(
        table.compute_profiles(), text_names, table.options.decimal, table.compute_frame_moments()
    )


def _split_file(file: Path, block_size: int | None) -> list[Block]:
    """Blocks of similar size that end at a line break outside quotes."""
    with translate_parser_errors(file, "text table"), file.open("rb") as stream:
        file_size = file.stat().st_size
        if block_size is None or file_size <= block_size or b"\0" in stream.read(4):
            return [Block(file)]  # in UTF-16, a newline byte need not be a line break
        stream.seek(0)
        target_size = math.ceil(file_size / math.ceil(file_size / block_size))
        blocks: list[Block] = []
        start, line_number = 0, 1
        while True:
            content = stream.read(target_size) + stream.readline()
            quote_count, line_count = content.count(b'"'), content.count(b"\n")
            for _ in range(_MAX_RECORD_LINES):
                if quote_count % 2 == 0:
                    break
                quote_count += stream.readline().count(b'"')
                line_count += 1
            if file_size - stream.tell() < target_size / 4:
                return [*blocks, Block(file, start, None, line_number)]
            blocks.append(Block(file, start, stream.tell() - start, line_number))
            start, line_number = stream.tell(), line_number + line_count

"""Reads back what offline W&B runs logged. wandb has no public reader for its own files."""

import json
import struct
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7
WHOLE, LAST = 1, 4


def records(folder):
    """Every record of every attempt under a run folder, oldest first."""
    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        data, position, payload = path.read_bytes(), HEADER, b""
        while position + HEADER <= len(data):
            if (room := BLOCK - position % BLOCK) < HEADER:
                position += room
                continue
            _, length, kind = struct.unpack_from("<IHB", data, position)
            position += HEADER + length
            if position > len(data):  # the process was killed while it wrote
                break
            payload += data[position - length : position]
            if kind in (WHOLE, LAST):
                yield Record.FromString(payload)
                payload = b""


def history(folder):
    """One dict for each logging call. The parts of a media value have keys such as `a.b`."""
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row.item}
        for record in records(folder)
        if (row := record.history).item
    ]

"""Batches for a network: from the device if the data fits there, and streamed if not."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from uq_cli.train.data.samples import Samples


class Batches:
    def __init__(self, samples: Samples, device: torch.device, eval_batch: int) -> None:
        self.count, self.device, self._eval_batch = samples.count, device, eval_batch
        self._read = samples.read
        labels = samples.labels
        self.labels = None if labels is None else torch.tensor(labels, device=device)
        self._on_device = None
        if samples.array is not None and _has_room(device, samples.array.nbytes):
            self._on_device = torch.from_numpy(samples.array).to(self.device)

    def in_order(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self._batches(torch.arange(self.count), self._eval_batch)

    def shuffled(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.randperm(self.count)
        # Batch norm cannot train on one row, so a last batch of one is left out of this epoch.
        return self._batches(order[:-1] if self.count % size == 1 else order, size)

    def _batches(self, order: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Row numbers and their inputs."""
        if self._on_device is None:
            yield from self._streamed(order.split(size))  # type: ignore[no-untyped-call]
            return
        for rows in order.to(self.device).split(size):  # type: ignore[no-untyped-call]
            yield rows, self._on_device.index_select(0, rows)

    def _streamed(self, batches: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        with ThreadPoolExecutor(1) as reader:
            next_batch = reader.submit(self._read, batches[0].numpy())
            for number, rows in enumerate(batches, 1):
                inputs = np.ascontiguousarray(next_batch.result())
                if number < len(batches):
                    next_batch = reader.submit(self._read, batches[number].numpy())
                yield rows.to(self.device), torch.from_numpy(inputs).to(self.device)


def _has_room(device: torch.device, size: int) -> bool:
    return device.type == "cpu" or size < torch.cuda.mem_get_info(device)[0] / 3

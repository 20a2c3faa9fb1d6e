"""Arrays and tensors that a Python caller hands over, seen as a file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uq_cli.backend import HostArray, is_tensor, to_host
from uq_cli.spec import UqError
from uq_cli.store.formats.container import Container, Held, Stored


class Memory(Container):
    format = "memory"

    def __init__(self, arrays: Mapping[str, Any], name: str) -> None:
        super().__init__(name)
        self._arrays = arrays

    def names(self) -> list[str]:
        return [str(key) for key, value in self._arrays.items() if value is not None]

    def array(self, key: str) -> Stored | None:
        value = self._arrays.get(key)
        if value is None or isinstance(value, Stored):
            return value
        if is_tensor(value):
            return Tensor(value.detach())
        if isinstance(value, list | tuple) and value and all(map(is_tensor, value)):
            value = [Tensor(member.detach())[()] for member in value]
        if np.ma.is_masked(value):
            raise UqError(f"{self.name}: '{key}' has masked entries. Fill them or drop their rows.")
        try:
            return Held(np.asarray(value))
        except ValueError as error:
            raise UqError(
                f"{self.name}: '{key}' is not one array ({error}). Give its parts the same shape."
            ) from error


class Tensor(Stored):
    in_memory = True

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.shape = tuple(tensor.shape)
        self.dtype = to_host(tensor.new_empty(0)).dtype

    def __getitem__(self, index: Any, /) -> HostArray:
        return to_host(self.tensor[index])

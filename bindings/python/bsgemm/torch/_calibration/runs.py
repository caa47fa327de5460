"""Runs a model on the calibration batches, and shows what reaches each layer, without changing the model."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bsgemm.torch import _private

_MOST_PAUSED = 64  # Each holds a thread, its activations and a cuBLAS workspace. Later batches start anew each time.


class Batch(NamedTuple):
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def rows(self, tensor: Tensor) -> Tensor:
        """[tokens, features], without the tokens that a Hugging Face attention mask marks as padding."""
        rows, mask = tensor.reshape(-1, tensor.shape[-1]), self.keywords.get("attention_mask")
        if isinstance(mask, Tensor) and mask.dim() == 2 and tensor.shape[:-1] in (mask.shape, (mask.numel(),)):
            return rows[mask.flatten().to(rows.device, torch.bool)]
        return rows


def read_batches(calibration: Iterable[Any], device: torch.device) -> list[Batch]:
    if isinstance(calibration, (Tensor, Mapping, str)) or not isinstance(calibration, Iterable):
        raise TypeError(f"calibration is a {type(calibration).__name__}; expected several batches, or a list of one")
    batches = []
    for each in calibration:
        if isinstance(each, Mapping):
            parts: tuple[Any, Any] = (), dict(each)
        elif isinstance(each, (Tensor, tuple, list)):
            parts = (each,) if isinstance(each, Tensor) else tuple(each), {}
        else:
            raise TypeError(f"a calibration batch is a {type(each).__name__}; expected a tensor, a tuple or a dict")
        batches.append(Batch(*_private.tree_map_only(Tensor, lambda tensor: tensor.detach().to(device), parts)))
    if not batches:
        raise ValueError("calibration is empty; expected at least one batch")
    return batches


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """With no dropout, no cache of keys, and no fused encoder, which would bypass its layers."""
    with contextlib.ExitStack() as undo:
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        for module in model.modules():
            for owner, setting in ((module, "training"), (getattr(module, "config", None), "use_cache")):
                if getattr(owner, setting, None) is True:
                    undo.callback(setattr, owner, setting, True)
                    setattr(owner, setting, False)
        yield


@contextlib.contextmanager
def intercepted(layers: Iterable[nn.Module], forward: Callable[[nn.Module, Tensor], Tensor]) -> Iterator[None]:
    def call(layer: nn.Module, *arguments: Tensor, **keywords: Tensor) -> Tensor:
        return forward(layer, *arguments, *keywords.values())

    with contextlib.ExitStack() as undo:
        for layer in layers:
            undo.callback(vars(layer).pop, "forward", None)
            vars(layer)["forward"] = functools.partial(call, layer)
        yield


class _Abandoned(BaseException):
    """Unwinds a paused run."""


class _Run(threading.Thread):
    """One call of the model, as a coroutine: it moves only while its owner waits for it."""

    def __init__(self, call: Callable[[], object]) -> None:
        super().__init__(daemon=True)
        self._call = call
        self._orders: queue.SimpleQueue[nn.Module | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Tensor | BaseException | None] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        try:
            self._await_order()
            self._call()
            self._answers.put(None)
        except BaseException as error:  # noqa: BLE001 (The owner raises it.)
            self._answers.put(error)

    def _await_order(self) -> None:
        self._wanted = self._orders.get()
        if self._wanted is None:
            raise _Abandoned

    def reach(self, layer: nn.Module, x: Tensor) -> None:
        if layer is self._wanted:
            self._answers.put(x)
            self._await_order()

    def next_input(self, layer: nn.Module) -> Tensor | None:
        """None if the model returns before it calls the layer."""
        self._orders.put(layer)
        if isinstance(answer := self._answers.get(), BaseException):
            raise answer
        return answer

    def close(self) -> None:
        self._orders.put(None)
        self.join()


class Runs:
    """Pauses each batch before a layer, so that pruning all the layers in order costs one pass, whatever the model."""

    def __init__(self, call: Callable[[Batch], object], batches: list[Batch]) -> None:
        self._call, self._batches = call, batches
        self._paused: dict[int, _Run] = {}
        self.stand_ins: dict[nn.Module, nn.Module] = {}
        """These run in place of the dense layers."""

    def forward(self, layer: nn.Module, x: Tensor) -> Tensor:
        if isinstance(run := threading.current_thread(), _Run):
            run.reach(layer, x)
        return self.stand_ins[layer](x) if layer in self.stand_ins else type(layer).forward(layer, x)

    def inputs(self, layer: nn.Module, is_shared: bool) -> list[Tensor]:
        """As [tokens, features], from the layer's first call in each batch, or from all calls of a shared one."""
        found: list[Tensor] = []
        for index, batch in enumerate(self._batches):
            x = self._paused[index].next_input(layer) if index in self._paused else None
            if x is None:  # This batch may have passed the layer already.
                self._close(index)
                self._paused[index] = _Run(functools.partial(self._call, batch))
                x = self._paused[index].next_input(layer)
            keeps_place = x is not None and not is_shared and index < _MOST_PAUSED
            while x is not None:
                found.append(batch.rows(x) if keeps_place else batch.rows(x).clone())
                x = self._paused[index].next_input(layer) if is_shared else None
            if not keeps_place:
                self._close(index)
        return [rows for rows in found if len(rows)]

    def _close(self, index: int) -> None:
        if index in self._paused:
            self._paused.pop(index).close()

    def close(self) -> None:
        for index in list(self._paused):
            self._close(index)


def caller(model: nn.Module, device: torch.device) -> Callable[[Batch], Any]:
    """Calls the model on any thread, with this one's autocast and stream."""
    autocast = torch.get_autocast_dtype(device.type), torch.is_autocast_enabled(device.type)
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None

    def call(batch: Batch, needs_gradients: bool = False) -> Any:
        on_stream = contextlib.nullcontext() if stream is None else torch.cuda.stream(stream)
        arguments, keywords = _private.tree_map_only(Tensor, Tensor.clone, tuple(batch))  # The model may write to them.
        with torch.set_grad_enabled(needs_gradients), torch.autocast(device.type, *autocast), on_stream:
            return model(*arguments, **keywords)

    return call

"""Calls into a build of the library, which raise its errors. Their structs are in generated.py."""

import ctypes
from pathlib import Path

PRODUCTS = ("forward", "backward_input", "backward_weights")


class Functions:
    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path.resolve()))
        self.functions.bsgemm_last_error.restype = ctypes.c_char_p
        self.functions.bsgemm_plan_destroy.restype = None

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self.functions, f"bsgemm_{name}")(*arguments):
            raise RuntimeError(f"bsgemm_{name}: {self.functions.bsgemm_last_error().decode()}")

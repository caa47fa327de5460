"""Long sums in fp8, beside PyTorch's own."""

import numpy as np
import pytest
import torch

import bsgemm

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 9), reason="needs a GPU with fp8"
)
ROWS, DEPTH, FEATURES = 2048, 16384, 2048  # tiles enough that no sum is split, which would shorten it


@pytest.mark.parametrize("block", [None, 32, 64, 128])
def test_positive_sums_are_about_as_accurate_as_scaled_mm(block):
    generator = torch.Generator("cuda").manual_seed(0)
    x, w = (
        (torch.rand(rows, DEPTH, generator=generator, device="cuda") * 448).to(torch.float8_e4m3fn)
        for rows in (ROWS, FEATURES)
    )
    one, y = torch.ones((), device="cuda"), torch.empty(ROWS, FEATURES, device="cuda")
    if block is None:
        bsgemm.matmul(x, w.T, x_scale=one, w_scale=one, out=y)
    else:
        mask = np.ones((DEPTH // block, FEATURES // block), bool)
        plan = bsgemm.Plan(mask, block, dtype="bfloat16", device="cuda", storage="dense")
        plan.forward(x, w.T, x_scale=one, w_scale=one, out=y)
    exact = x.double() @ w.double().T
    theirs = torch._scaled_mm(x, w.T, one, one, out_dtype=torch.float32)
    our_error, their_error = (float((result / exact - 1).abs().mean()) for result in (y, theirs))
    print(f"block {block}: {our_error:.3g}, and {their_error:.3g} for _scaled_mm")
    assert our_error <= 2 * their_error

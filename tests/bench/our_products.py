"""bsgemm's three products as contenders, called as a user would."""

from binding import Extras, Plan
from blocks import in_order
from cases import BACKWARD_INPUT, FORWARD
from contender import Contender
from generated import BSGEMM_ACTIVATION_GELU_TANH, BSGEMM_ACTIVATION_NONE
from problem import Problem


class OurProduct:
    """A problem's operands in the layouts that its variant asks for, ready for any plan of its case."""

    def __init__(self, problem: Problem) -> None:
        layer, variant = problem.layer, problem.case.variant
        self.product = problem.product
        x, dy = (in_order(activation, variant.column_major) for activation in (layer.x, layer.dy))
        w = layer.pack(layer.w) if variant.storage == "packed" else in_order(layer.w, variant.storage == "column-major")
        # An output starts as a copy of the operand that has its shape, and is poisoned before each check.
        operands = {FORWARD: (x, w, dy), BACKWARD_INPUT: (dy, w, x)}.get(self.product, (x, dy, w))
        self.sets = list(zip(*map(problem.copies, operands), strict=True))
        self.extras = Extras(
            activation=BSGEMM_ACTIVATION_GELU_TANH if variant.bias_gelu else BSGEMM_ACTIVATION_NONE,
            bias=layer.bias if variant.bias_gelu else None,
            gate=layer.gate if variant.gate else None,
        )

    def describe(self, plan: Plan) -> dict[str, int | str]:
        return plan.query(self.product, *self.sets[0], extras=self.extras)

    def contender(self, plan: Plan) -> Contender:
        calls = [plan.library.bind(self.product, plan, *tensors, extras=self.extras) for tensors in self.sets]
        return Contender(str(self.describe(plan)["kernel"]), calls, out=self.sets[0][-1])

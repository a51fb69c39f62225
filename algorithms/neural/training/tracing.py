"""Recording a step's operators once, so that they can be replayed without Python or autograd."""

import torch
from torch import Tensor

from .flat_step import CantRecord, FlatStep, Program


def graph_of(step: FlatStep) -> torch.fx.GraphModule:
    """The operators that the step runs on its example, the backward pass among them."""
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(lambda *leaves: step(*leaves))(*step.example)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def traced(step: FlatStep) -> Program:
    """The step's own operators in PyTorch's interpreter, which gives an eager step's very bits.

    Raises:
        CantRecord: The step can't be traced, or is not a pure function.
    """
    with CantRecord.explaining("traced"):
        graph = graph_of(step)
        for node in graph.graph.find_nodes(
            op="call_function", target=torch.ops.aten.detach.default
        ):
            node.replace_all_uses_with(node.args[0])
            graph.graph.erase_node(node)
        graph.recompile()
        with torch.no_grad():
            script = torch.jit.trace(  # type: ignore[no-untyped-call]
                lambda *leaves: tuple(graph(*leaves)), tuple(step.example), check_trace=False
            )

        def program(leaves: list[Tensor]) -> list[Tensor]:
            # Its optimiser would fuse operators after a few calls, and so change the rounding.
            with torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
                return list(script(*leaves))

        torch.testing.assert_close(
            program(step.example), step(*step.example), rtol=0, atol=0, equal_nan=True
        )
        return program

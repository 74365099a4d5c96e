"""A policy as one file for ONNX Runtime, checked against PyTorch before it is kept."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.common.files import atomic_file
from trackpolicy.datasets.spec.fields import INSTRUCTION
from trackpolicy.points.finders.detector import DetectorFinder
from trackpolicy.points.learning import finder_name
from trackpolicy.policy.deploy.acting_graph import SCHEDULE, ActingGraph
from trackpolicy.policy.deploy.graph import MEMORY, NOISE, PREVIOUS, Noise, PolicyGraph
from trackpolicy.policy.deploy.policy import Policy
from trackpolicy.policy.networks.replay import ReplayNetwork

_TOLERANCE = 0.01  # of the largest action; a faithful graph is far closer


def write_onnx(
    policy: Policy,
    file: Path,
    instruction: str | None = None,
    previous_action: bool = False,
    act: bool = False,
) -> float:
    """Returns the largest difference from PyTorch, on another input than the traced one."""
    runtime, passes = (import_extra(n, "onnx") for n in ("onnxruntime", "onnxscript.optimizer"))
    _require_exportable(policy, instruction)
    policy = policy.clone()
    policy.limits.observations = "ignore"
    (history, traced, _), (_, fed, expected) = (
        example_call(policy, seed, instruction, previous_action) for seed in (0, 1)
    )
    graph = (ActingGraph if act else PolicyGraph)(policy, history)
    zeros, outputs = dict[str, np.ndarray](), ["actions"]
    if isinstance(graph, ActingGraph):
        zeros[SCHEDULE] = np.zeros(graph.schedule_shape, np.float32)
        expected, outputs = expected[:, : graph.steps_between_calls], [*outputs, f"next_{SCHEDULE}"]
    if policy.follows_points:
        zeros[MEMORY] = np.zeros(graph.memory_size, np.float32)
        outputs += ["points", f"next_{MEMORY}"]
    traced, fed = traced | zeros, fed | zeros
    names, values = list(traced), tuple(map(torch.from_numpy, traced.values()))

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(graph(dict(zip(names, inputs, strict=True))).values())

    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with (
            torch.no_grad(),
            sdpa_kernel(SDPBackend.MATH),
            warnings.catch_warnings(action="ignore"),
        ):
            # Tracing with real values first settles the samplers' schedules, which index by value.
            flat = make_fx(lambda *each: run(*each), _error_on_data_dependent_ops=False)(*values)
            flat.graph.eliminate_dead_code()
            flat.recompile()
            program = torch.onnx.export(
                flat.eval(),
                values,
                input_names=names,
                output_names=outputs,
                dynamo=True,
                optimize=False,  # its rewriting takes minutes, and a runtime does that anyway
                verbose=False,
            )
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(
            f"The network uses something that ONNX cannot hold ({cause}). Use `trackpolicy serve`."
        ) from error
    assert program is not None
    passes.fold_constants(program.model)
    passes.remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which would double the file
    about: dict[str, Any] = {
        "fps": policy.fps,
        "n_action_steps": graph.steps_between_calls,
        "columns": policy.columns,
    }
    about["points"] = [
        [c, name] for c, model in policy.point_models.items() for name in model.names
    ]
    program.model.metadata_props["trackpolicy"] = json.dumps(about)
    with atomic_file(file) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())
        session = runtime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        difference = float(np.abs(session.run(None, fed)[0] - expected).max())
        if not difference <= _TOLERANCE * np.abs(expected).max():
            raise InputError(
                f"The graph's actions are {difference:.3g} from the policy's, so it was not kept. "
                "The network may branch on its inputs' values. Use `trackpolicy serve`."
            )
    return difference


def example_call(
    policy: Policy, seed: int, instruction: str | None = None, previous_action: bool = False
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], np.ndarray]:
    """A history, the graph's inputs that stand for it, and the chunk that `predict` gives."""
    history = policy.example(seed)
    inputs = {key: values for key, values in history.items() if key != INSTRUCTION}
    if instruction is not None:
        history[INSTRUCTION] = np.array([instruction])
    if previous_action:
        inputs[PREVIOUS] = policy.predict(history)[:, 0]
    with Noise() as noise:
        chunk = policy.clone().plan(history, inputs.get(PREVIOUS))  # as with a memory of zeros
    return history, inputs | ({NOISE: np.stack(noise.drawn)} if noise.drawn else {}), chunk


def _require_exportable(policy: Policy, instruction: str | None) -> None:
    for finder in {m.finder for m in policy.point_models.values()} - {
        finder_name(DetectorFinder())
    }:
        raise InputError(
            f"This policy finds its points with {finder}, which ONNX cannot hold. Train it with "
            "finder=detector, or use `trackpolicy serve`."
        )
    if isinstance(policy.network, ReplayNetwork) and policy.network.control.arm:
        raise InputError(
            "This policy solves for its joints in more steps than a graph can hold. Use "
            "`trackpolicy serve`."
        )
    if policy.depth_maps:
        raise InputError(
            "This policy reads a depth map, which its graph cannot. Use `trackpolicy serve`."
        )
    if policy.network.spec.augmentation.jpeg_quality:
        raise InputError(
            "This policy passes its frames through JPEG, which ONNX cannot do. Train it without "
            "augment.jpeg_quality, or use `trackpolicy serve`."
        )
    if (INSTRUCTION in policy.inputs) != (instruction is not None):
        raise InputError(
            "ONNX cannot hold a tokenizer, so a policy that reads language needs one fixed "
            "--instruction TEXT, and no other policy takes it."
        )

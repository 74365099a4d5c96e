"""A policy as one file for ONNX Runtime, checked against PyTorch before it is kept."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.common.files import atomic_file
from trackpolicy.datasets.spec.fields import INSTRUCTION
from trackpolicy.policy.deploy.graph import NOISE, PREVIOUS, Noise, PolicyGraph
from trackpolicy.policy.deploy.policy import Policy

_TOLERANCE = 0.01  # of the largest action; a faithful graph is far closer


def write_onnx(
    policy: Policy, file: Path, instruction: str | None = None, previous_action: bool = False
) -> float:
    """Returns the largest difference from `predict`, on another input than the traced one."""
    runtime, _ = import_extra("onnxruntime", "onnx"), import_extra("onnxscript", "onnx")
    _require_exportable(policy, instruction)
    policy = policy.clone()
    policy.limits.observations = "ignore"
    (history, traced, _), (_, fed, expected) = (
        example_call(policy, seed, instruction, previous_action) for seed in (0, 1)
    )
    graph, names = PolicyGraph(policy, history), list(traced)
    values = tuple(map(torch.from_numpy, traced.values()))

    def run(*inputs: Tensor) -> Tensor:
        return graph(dict(zip(names, inputs, strict=True)))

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
                output_names=["actions"],
                dynamo=True,
                verbose=False,
            )
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(
            f"The network uses something that ONNX cannot hold ({cause}). Use `trackpolicy serve`."
        ) from error
    assert program is not None
    about = {"fps": policy.fps, "n_action_steps": policy.n_action_steps, "columns": policy.columns}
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
        chunk = policy.predict(history, previous_action=inputs.get(PREVIOUS), seed=seed)
    return history, inputs | ({NOISE: np.stack(noise.drawn)} if noise.drawn else {}), chunk


def _require_exportable(policy: Policy, instruction: str | None) -> None:
    if policy.follows_points:
        raise InputError(
            "This policy finds points in its frames, by a search with a memory that ONNX cannot "
            "hold. Use `trackpolicy serve`."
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

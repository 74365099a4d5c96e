"""Models of timm and transformers are given their inputs as they were trained."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from support.npz import fit, save_some
from trackpolicy.common.errors import InputError
from trackpolicy.migrations import upgrade_config
from trackpolicy.pipeline import run_record
from trackpolicy.policy.deploy.export import read_export
from trackpolicy.policy.encoders.backbone import TimmEncoder
from trackpolicy.policy.features.cameras import CameraFeatures, frame_normalizer
from trackpolicy.policy.features.language import ModelEncoder

IMAGENET = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]
HALVES = "test_resnet.r160_in1k"  # a tiny one, whose mean and deviation are 0.5
TIMM = ["encoder=resnet18", f"policy.encoder.name={HALVES}", "policy.encoder.pretrained=false"]
TIMM += ["policy.encoder.stage=0", "inputs=[image]"]
WHITE_BY_IMAGENET = (1 - np.array(IMAGENET[0])) / IMAGENET[1]
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_some(Path("data"))


def white(normalizer):
    return normalizer(torch.full((1, 3), 255.0), torch.zeros(1, dtype=int))[0].numpy()


def camera_of(folder):
    network = read_export(Path(folder), ()).network
    return next(each for each in network.modules() if isinstance(each, CameraFeatures))


def test_a_timm_encoder_gets_its_own_mean_and_deviation(data):
    fit(*TIMM)

    camera, spec = camera_of("run/policy"), read_export(Path("run/policy"), ()).network.spec
    np.testing.assert_allclose(white(camera.normalizer), 1, rtol=1e-6)
    unit = replace(spec, normalization=replace(spec.normalization, images="unit"))
    assert not frame_normalizer(unit, "image", camera.encoder).offset.any()
    with pytest.raises(InputError, match="three positive deviations"):
        TimmEncoder(HALVES, mean_std=[0.5, 0.5])


def test_an_older_export_keeps_imagenets(tmp_path):
    old = Path(__file__).parents[1] / "compatibility/checkpoint-2-policy-2/policies/language"
    file = shutil.copytree(old, tmp_path / "policy") / "config.json"
    config = json.loads(file.read_text())
    config.pop("digest", None)
    config["network"]["encoder"]["options"] = {"pretrained_cfg_overlay": {"mean": [0.5] * 3}}
    file.write_text(json.dumps(config))

    np.testing.assert_allclose(white(camera_of(file.parent).normalizer), WHITE_BY_IMAGENET, 1e-6)


def test_an_older_run_resumes_with_imagenets(data):
    fit(*TIMM, "data.split.rule=diffusion_policy", "data.synthesis.route_gap=null")
    saved = run_record.read_checkpoint(Path("run/last.ckpt"))
    record = saved["trackpolicy"]
    record["format_version"], record["spec"]["actions"]["angles"] = 2, []
    del record["settings"]["policy"]["encoder"]["mean_std"]
    torch.save(saved, "run/last.ckpt")
    config = OmegaConf.to_container(OmegaConf.load("run/config.yaml"))
    del config["command"], config["policy"]["encoder"]["mean_std"]

    for steps in (3, 4):  # from the old format, and then from the new
        fit(*TIMM, f"trainer.max_steps={steps}")
        np.testing.assert_allclose(
            white(camera_of("run/policy").normalizer), WHITE_BY_IMAGENET, 1e-6
        )
    assert upgrade_config(config)["policy"]["encoder"]["mean_std"] == IMAGENET


@pytest.mark.parametrize("family", ["MPNet", "CLIP", "Siglip", "Siglip2"])
def test_an_instruction_is_the_models_own_vector_also_after_export(family, tmp_path):
    import transformers

    (tmp_path / "vocab.txt").write_text("[UNK]\n[PAD]\n[CLS]\n[MASK]\nred\nblock\n[SEP]")
    transformers.BertTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    text = SIZES | {"vocab_size": 7, "max_position_embeddings": 8}
    text |= {"pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 6}
    both = {"text_config": text, "vision_config": SIZES | {"image_size": 16, "patch_size": 16}}
    options = {"MPNet": text, "CLIP": both | {"projection_dim": 5}}.get(family, both)
    config = getattr(transformers, f"{family}Config")(**options)
    model = getattr(transformers, f"{family}Model")(config).eval().requires_grad_(False)
    model.save_pretrained(tmp_path)
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path)("red block")["input_ids"]
    if family == "MPNet":
        expected = model(torch.tensor([tokens])).last_hidden_state.mean(dim=1)
    else:
        expected = model.get_text_features(torch.tensor([(tokens + [1] * 8)[:8]])).pooler_output

    encoder = ModelEncoder(str(tmp_path))
    encoder.save(tmp_path / "export")

    for each in (encoder, ModelEncoder(str(tmp_path / "export"))):
        vectors = each.embed(np.array(["Red block", ""]))
        torch.testing.assert_close(vectors[0], expected[0] / expected.norm())
    assert b"vision" not in (tmp_path / "export/model.safetensors").read_bytes()

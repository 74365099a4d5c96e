"""Small networks of every kind, trained on a few episodes of the two-goal demo."""

import torch

from support.commands import overrides, stage

TINY = [
    *("task=custom", "logger=csv", "trainer.accelerator=cpu", "trainer.max_steps=2"),
    *("data.batch_size=4", "data.horizon=5", "data.image_size=32", "data.val_batches=0"),
    *("policy.n_action_steps=2", "policy.width=16", "policy.head.width=16", "policy.guide_grid=3"),
    *("optimizer.warmup_steps=5", "eval.episodes=0", "+data.image_points.truth.camera=image"),
    "policy.language=null",
]
RESNET = ["encoder=resnet18", "policy.encoder.pretrained=false", "policy.encoder.stage=1"]
VIT = [
    *("encoder=vit", "policy.encoder.pretrained=false"),
    *("+policy.encoder.options.depth=1", "+policy.encoder.options.embed_dim=24"),
]


def fit(store, run_dir, *words, code=0):
    """Returns the exported folder."""
    assert stage("train", *TINY, *overrides(*words, store=store, run_dir=run_dir)) == code
    return run_dir / "policy"


def write_text_encoder(folder):
    """A BERT with random weights that knows the demo's words."""
    from transformers import BertConfig, BertModel, BertTokenizer

    words = "[PAD] [UNK] [CLS] [SEP] [MASK] carry the red blue block to green pad ."
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text(words.replace(" ", "\n"))
    BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=14, num_hidden_layers=1, **sizes)).save_pretrained(folder)
    return folder

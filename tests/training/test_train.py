import json
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
import torch

from dasam.model.checkpoint import load_checkpoint, read_tensors
from dasam.training import loop
from dasam.training.settings import resolve
from rasters import table

QUICK = {
    "steps": 4,
    "batch": 2,
    "crop": 64,
    "wide_crop": 128,
    "validations": 1,
    "contrastive_every": 1,
    "precision": "no",
}


@pytest.fixture
def trainer(tiny_sam, labelled, tmp_path):
    def make(preset="paper", out="run", model=None, **recipe):
        sam = (
            {"sam": str(tiny_sam), "segformer": "scratch"}
            if preset == "paper"
            else {"hiera_blocks": 5}
        )
        settings = resolve(
            model={"preset": preset} | sam | (model or {}),
            train=QUICK | recipe,
            data={"folders": [str(labelled)]},
        )
        return loop.Trainer(settings, tmp_path / out)

    return make


@pytest.mark.parametrize("preset", ["paper", "compact"])
def test_frozen_weights_stay_and_all_others_get_a_gradient(trainer, preset):
    run = trainer(preset, coarse_share=0, batch=4)
    before = {name: value.clone() for name, value in run.model.named_parameters()}
    list(islice(run.train(), 3))
    for name, value in run.model.named_parameters():
        of_encoder = name.startswith("encoder.backbone") and not any(
            part in name for part in (".before.", ".after.", ".project")
        )
        frozen = of_encoder or (preset == "paper" and name.startswith("decoder"))
        assert value.requires_grad != frozen, name
        if frozen:
            assert torch.equal(value, before[name]), name
        elif "k_proj.bias" not in name:  # softmax ignores what is added to every key
            # At this size SegFormer has one key in each stage, so its queries and keys decide
            # nothing.
            assert value.grad is not None and (
                value.grad.any() or (preset == "compact" and "attention" in name)
            ), name


@pytest.mark.parametrize("part", ["points", "box", "mask", "fusion", "adapters", "contrastive"])
def test_each_part_of_table_5_can_be_left_out(trainer, part):
    run = trainer(model={part: False}, coarse_share=0)
    assert ("contrastive" in next(run.train())["loss"]) == (part != "contrastive")
    model, names = run.model.eval(), " ".join(run.model.state_dict())
    assert ("fusion" in names, ".before." in names) == (part != "fusion", part != "adapters")
    coarse, points, embedding = (
        torch.randn(1, 1, 32, 32),
        torch.rand(1, 6, 2),
        torch.randn(1, 256, 8, 8),
    )
    labels, moved = torch.tensor([[1, 1, 1, 0, 2, 3]]), (torch.arange(6) < 4)[:, None] * 0.1
    others = {
        "points": (coarse, points + moved),
        "box": (coarse, points + (0.1 - moved)),
        "mask": (-coarse, points),
    }
    for name, prompts in others.items():
        assert torch.equal(
            model.decoder(*prompts, labels, embedding),
            model.decoder(coarse, points, labels, embedding),
        ) == (name == part)


def test_fusion_starts_near_sams_own_embedding(trainer):
    model, pixels = trainer().model.eval(), torch.randint(0, 256, (1, 128, 128, 3))
    plain = model.encoder.backbone(model.encoder.normalise(pixels))[0]
    assert (
        model.encoder(pixels, *model.segformer(pixels)[1:])[0] - plain
    ).std() < 0.1 * plain.std()


def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(trainer, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    list((whole := trainer(out="whole")).train())
    list(islice(trainer().train(), 2))
    resumed = trainer()
    assert [row["step"] for row in resumed.train()] == [3, 4]
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_a_fine_tuning_saves_a_blend_with_its_start(labelled):
    recipe = QUICK | {"keep_start": 0.75}
    run = loop.Trainer(resolve(init="default", train=recipe, data={"folders": [str(labelled)]}))
    list(run.train())
    start, trained = load_checkpoint("default").state_dict(), run.model.state_dict()
    blend = run.candidate().state_dict()
    moved = [name for name in start if not torch.equal(start[name], trained[name])]
    assert len(moved) > 100
    for name in moved:
        torch.testing.assert_close(blend[name], 0.75 * start[name] + 0.25 * trained[name])


def test_a_run_of_0_3_0_carries_on_with_its_own_defaults(labelled, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    given = {"init": "default", "data": {"folders": [str(labelled)]}}
    flags = QUICK | {"validations": 4}  # which is today's default, and was not then
    defaults_then = {"augment": True, "keep_start": 0, "wide_share": 0.2, "freeze_norm": 0}
    earlier = loop.Trainer(resolve(train=defaults_then | flags, **given), Path("runs/compact-1"))
    list(islice(earlier.train(), 3))
    stored = json.loads(Path("runs/compact-1/settings.json").read_text())
    del stored["train"]["odds"], stored["train"]["keep_start"]
    Path("runs/compact-1/settings.json").write_text(json.dumps(stored))
    shutil.rmtree("runs/compact-1/.dasam")

    resumed = loop.Trainer(resolve(train=flags, **given))
    assert (resumed.run.folder.name, resumed.done) == ("compact-1", 2)
    assert resumed.recipe == earlier.recipe
    assert [row["step"] for row in resumed.train()] == [3, 4]


def test_training_learns_the_ponds(trainer):
    *_, last = trainer(
        "compact", steps=70, batch=4, crop=128, augment=False, wide_share=0, contrastive_every=20
    ).train()
    assert last["score"] > 0.7


def test_the_command_fine_tunes_the_default_and_evaluate_agrees(command, labelled):
    Path("small.toml").write_text("[train]\ncrop = 64\nvalidations = 1\nsteps = 99\n")
    words = (
        "dasam",
        "train",
        "--init",
        "default",
        "--data",
        labelled,
        "--config",
        "small.toml",
        "--steps",
        2,
    )
    status, out, _ = command(*words)
    (run,) = Path("runs").iterdir()
    assert (
        status == 0
        and out.startswith("Training the compact preset on")
        and "ponds: 3 images to train on, 1 to validate" in out
    )
    names = {
        "best.safetensors",
        "resume.safetensors",
        "settings.json",
        "metrics.jsonl",
        "curves.png",
        "predictions.png",
    }
    assert {path.name for path in run.glob("[!.]*")} == names
    assert json.loads((run / "settings.json").read_text())["train"]["steps"] == 2
    tuned, default = (
        load_checkpoint(model).decoder.detail.correct.weight
        for model in (run / "resume.safetensors", "default")
    )
    assert 0 < (tuned - default).abs().max() < 1e-2
    assert "Carrying on from step 2 of 2" in command(*words).out
    assert "other settings" in command(*words, "--seed", 1, "-o", run).err

    assert command("dasam", "evaluate", run, "--data", labelled, "-o", "scores").status == 0
    rows, pooled = (
        table("scores/images.csv"),
        json.loads(Path("scores/scores.json").read_text())["pooled"]["iou"],
    )
    hit, false, missed = (
        sum(int(row[name]) for row in rows) for name in ("hit", "false", "missed")
    )
    assert (
        pooled["low"] <= pooled["value"] == hit / (hit + false + missed) <= pooled["high"]
        and Path("scores/worst.png").exists()
    )


def test_equal_weighting_gives_a_small_image_a_full_vote():
    from dasam.training.evaluation import Evaluation, Scored
    from dasam_rt.metrics import Confusion

    evaluation = Evaluation()
    evaluation.add(Scored("large", 1000, Confusion(hit=500, dry=500), ()))
    evaluation.add(Scored("small", 10, Confusion(missed=5, dry=5), ()))
    figures = evaluation.figures()
    assert figures["pooled"]["iou"]["value"] == 500 / 505 and evaluation.worst[0].image == "small"
    assert figures["equal_weighted"]["iou"] == {"value": 0.5, "low": 0, "high": 1}


@pytest.mark.parametrize(
    ("words", "toml", "message"),
    [
        ("", "", "--data"),
        ("--data nowhere", "", "no folder nowhere"),
        ("--steps 0", "", "train.steps"),
        ("--preset huge", "", "no preset"),
        ("--without wheels", "", "--without takes"),
        ("--init nothing", "", "not a checkpoint"),
        ("--init default --preset paper", "", "cannot be changed"),
        ("", "[train]\nstepz = 3", "train.stepz: there is no such setting"),
        ("", "[train", "Cannot read the settings"),
        ("", "train = 3", "Setting train"),
    ],
)
def test_bad_settings_get_one_line(command, words, toml, message):
    Path("a.toml").write_text(toml)
    status, _, err = command("dasam", "train", "--config", "a.toml", *words.split())
    assert (
        status in (1, 2) and message in err and err.count("\n") == 1 and not Path("runs").exists()
    )


def test_two_processes_take_the_steps_of_one_with_the_whole_batch(
    trainer, tiny_sam, labelled, tmp_path
):
    recipe = {
        "steps": 2,
        "batch": 4,
        "coarse_share": 0,
        "freeze_norm": True,
        "validations": 1,
        "wrong_prompts": 0,
        "precision": "no",
    }
    list((one := trainer(**recipe)).train())
    (tmp_path / "a.toml").write_text(
        "[train]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in recipe.items())
    )
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--rdzv-backend",
        "c10d",
    ]
    launch += [
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
        "-m",
        "dasam",
        "train",
        "--config",
        "a.toml",
    ]
    launch += [
        "--preset",
        "paper",
        "--sam",
        tiny_sam,
        "--segformer",
        "scratch",
        "--data",
        labelled,
        "-o",
        "two",
    ]
    assert (
        subprocess.check_output(launch, cwd=tmp_path, text=True, timeout=200).count(
            "Training the paper preset"
        )
        == 1
    )
    (first, header), (second, other) = (
        read_tensors(folder / "resume.safetensors") for folder in (one.run.folder, tmp_path / "two")
    )
    assert other["history"][0]["loss"] == pytest.approx(header["history"][0]["loss"], rel=1e-3)
    assert other["history"][-1]["score"] == pytest.approx(header["history"][-1]["score"], abs=1e-3)
    gradients = [
        torch.cat([state[name].flatten() for name in sorted(first) if name.endswith("/exp_avg")])
        for state in (first, second)
    ]
    assert (gradients[0] - gradients[1]).norm() < 1e-2 * gradients[0].norm()

import json
import sys

from transformers import ResNetConfig, ResNetModel

import ablation


def test_every_baseline_trains_and_a_second_run_repeats_nothing(
    labelled, tmp_path, monkeypatch, capsys
):
    baselines = [variant for variant in ablation.GROUPS["baselines"] if variant.baseline]
    monkeypatch.setitem(ablation.GROUPS, "baselines", baselines)
    shape = ResNetConfig(layer_type="basic", depths=[1] * 4, hidden_sizes=[64, 128, 256, 512])
    ResNetModel(shape).save_pretrained(tmp_path / "resnet")
    monkeypatch.setattr("baselines.RESNET", str(tmp_path / "resnet"))
    flags = f"--group baselines --steps 2 --batch 2 --crop 64 -o {tmp_path}"
    flags += f" --json {tmp_path / 'all.json'}"
    monkeypatch.setattr(sys, "argv", ["ablation.py", "--train", str(labelled), *flags.split()])
    ablation.main()
    first = json.loads((tmp_path / "all.json").read_text())["results"]
    assert list(first) == ["DASAM", "SegFormer", "DeepLabv3+", "PVTv2"]
    assert all(
        sum(image[:4]) == image[4] for scores in first.values() for image in scores[str(labelled)]
    )
    monkeypatch.setattr(ablation, "score", None)
    capsys.readouterr()
    ablation.main()
    assert capsys.readouterr().out.count("2 of 2 steps are done") == 4
    assert json.loads((tmp_path / "all.json").read_text())["results"] == first


def test_a_star_marks_only_a_difference_that_holds_over_the_images():
    full = [[80, 10, 10, 900, 1000], [50, 25, 25, 900, 1000]] * 4
    worse = [[hit - 10, false, missed + 10, dry, area] for hit, false, missed, dry, area in full]
    assert ablation.cell(worse, full).startswith("0.550") and ablation.cell(worse, full).endswith(
        "*"
    )
    assert not ablation.cell(full[::-1], full).endswith("*")

import colorsys
from math import exp, log

import pytest
import torch

from dasam.model.network import Output
from dasam.training.augment.style import restyle, turn_hue
from dasam.training.losses import disagreement, focal_and_dice, info_nce, losses, pair_shift
from dasam.training.prompting import random_prompts
from dasam.training.schedule import schedule
from dasam.training.settings import Recipe, resolve
from dasam_rt.prompts import sample_prompts

LOGITS = torch.tensor([[[0.8, 0.4], [0.1, 0.99]]]).logit()
LABELS = torch.tensor([[[1, 1], [0, 255]]])
FOCAL = -(0.2**2 * log(0.8) + 0.6**2 * log(0.4) + 0.1**2 * log(0.9)) / 3
DICE = 1 - (2 * 1.2 + 1) / (1.3 + 2 + 1)
PROJECTED = torch.tensor([[[1, 0], [0, 1]], [[1, 0], [0.6, 0.8]]])  # cosines: [[1, 0.6], [0, 0.8]]
NCE = (
    sum(
        log(1 + exp((other - own) / 0.1)) for own, other in ((1, 0.6), (0.8, 0), (1, 0), (0.8, 0.6))
    )
    / 4
)


def test_each_loss_equals_a_hand_calculation():
    assert [term.item() for term in focal_and_dice(LOGITS, LABELS)] == pytest.approx([FOCAL, DICE])
    assert info_nce(PROJECTED, 0.1).item() == pytest.approx(NCE, rel=1e-4)
    total = losses(Output(LOGITS, LOGITS, PROJECTED), LABELS, Recipe())["total"]
    assert total.item() == pytest.approx(2 * (FOCAL + DICE) + 0.5 * NCE)


def test_unlabelled_pixels_cost_nothing():
    assert [term.item() for term in focal_and_dice(LOGITS, torch.full_like(LABELS, 255))] == [0, 0]


def test_hue_turns_as_in_hsv():
    colours = torch.rand(50, 3, generator=torch.Generator().manual_seed(0))
    hsv = [colorsys.rgb_to_hsv(*colour) for colour in colours.tolist()]
    expected = torch.tensor([colorsys.hsv_to_rgb((h - 0.08) % 1, s, v) for h, s, v in hsv])
    torch.testing.assert_close(turn_hue(colours, torch.tensor(-0.08)), expected)


def test_the_synthetic_view_has_the_papers_brightness_range_and_noise():
    torch.manual_seed(0)
    views = restyle(torch.full((300, 16, 16, 3), 128, dtype=torch.uint8)) / 128
    assert [views.mean((1, 2, 3)).min(), views.mean((1, 2, 3)).max()] == pytest.approx(
        [0.6, 1.4], abs=0.03
    )
    assert views.std((1, 2, 3)).mean() == pytest.approx(0.05 * 255 / 128, rel=0.03)


def test_the_papers_schedule():
    steps = schedule(resolve(model={"preset": "paper"}), 1024)
    assert [steps[n].rate for n in (2499, 4999, 16_300, -1)] == pytest.approx(
        [0.5, 1, 0.5, 0], abs=1e-6
    )
    assert {(step.batch, step.crop, step.contrastive, step.coarse_only) for step in steps} == {
        (16, 1024, True, False)
    }


def test_two_crops_disagree_only_about_the_ground_that_they_share():
    shift = pair_shift(64)
    ground = torch.randn(64 + shift, 64 + shift, generator=torch.Generator().manual_seed(0)) * 9
    pair = torch.stack([ground[:64, :64], ground[shift:, shift:]])
    pair[0, :shift] = 9
    assert disagreement(pair) == 0
    assert disagreement(pair * torch.tensor([1, -1])[:, None, None]) > 0.7


def test_random_prompts_follow_the_rules_of_the_fixed_ones():
    coarse = torch.full((20, 1, 40, 50), -6.0)
    coarse[1:, :, 10:30, 5:25] = 6
    draws = torch.rand(20, 5, generator=torch.Generator().manual_seed(0))
    _, points, labels = random_prompts(coarse, draws, wrong=0)
    fixed_points, fixed_labels = sample_prompts(coarse.numpy())
    assert labels.tolist() == fixed_labels.tolist()
    torch.testing.assert_close(
        points[:, 4:], torch.from_numpy(fixed_points[:, 4:]), atol=0.015, rtol=0
    )
    under = coarse[1, 0, (points[1:, :4, 1] * 40).long(), (points[1:, :4, 0] * 50).long()]
    assert (under.sign() == torch.tensor([1, 1, 1, -1])).all() and len(points[:, 0].unique()) > 10

import threading
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dasam_rt import DasamError, Segmenter, open_scene
from dasam_rt.geo.window import Window
from dasam_rt.inference import cutting
from dasam_rt.inference.blending import Patch
from dasam_rt.inference.tiling import Axis, Tiling
from dasam_rt.metrics import Confusion
from dasam_rt.prompts import ABSENT, sample_prompts
from rasters import BlueIsWater, picture, pond

sides = st.integers(1, 150)


def noise(height, width):
    """Colours with no white, and where they are valid."""
    rng = np.random.default_rng(height * width)
    valid = rng.random((height, width)) > 0.1
    valid[height // 3 : height // 2 + 20] = False
    return rng.integers(1, 190, (height, width, 3), np.uint8), valid


@given(st.integers(1, 3000), st.integers(2, 600), st.floats(0, 0.9))
def test_tiles_cover_every_pixel_with_weights_that_sum_to_one(length, tile, share):
    axis, total = Axis.cover(length, tile, overlap := int(tile * share)), np.zeros(length)
    for start, weights in zip(axis.starts, axis.weights, strict=True):
        total[start : start + axis.span] += weights
    np.testing.assert_allclose(total, 1, atol=1e-5)
    assert np.all(np.diff(axis.starts) <= tile - overlap)


@given(st.integers(17, 150), sides, st.integers(0, 20), st.integers(1, 5))
def test_every_pixel_gets_its_own_answer_at_any_size_overlap_and_batch(
    height, width, overlap, batch
):
    rgb, valid = noise(height, width)
    mask = Segmenter(backend=BlueIsWater(Tiling((32,), overlap), batch)).segment(rgb, valid)
    np.testing.assert_array_equal(mask, np.where(valid, rgb[..., 2] > rgb[..., 0], 255))


@given(sides, sides, st.integers(0, 20), st.booleans(), st.integers(9, 99), st.integers(9, 99))
def test_any_window_in_panels_of_any_width_equals_the_whole(
    height, width, overlap, fast, side, panel
):
    rgb, valid = noise(height, width)
    segmenter = Segmenter(backend=BlueIsWater(Tiling((24,), overlap), edge=5), fast=fast)
    whole = segmenter.probability(rgb, valid)
    np.testing.assert_array_equal(np.isnan(whole), ~valid)
    scene = open_scene(np.ma.array(rgb, mask=np.stack([~valid] * 3, axis=2)))
    windows = Window.whole((height, width)).cells(side, 2 * side)
    in_parts = np.full_like(whole, np.nan)
    with patch.object(cutting, "PANEL_WIDTH", panel):
        for event in segmenter.stream(segmenter.job(scene, window) for window in windows):
            if isinstance(event, Patch):
                in_parts[event.window.slices] = event.probability()
    np.testing.assert_allclose(in_parts, whole, atol=1e-6)


def test_a_stream_that_is_left_ends_its_threads():
    segmenter = Segmenter(backend=BlueIsWater(Tiling((32,), 4)))
    events = segmenter.stream([segmenter.job(open_scene(noise(900, 900)[0]))])
    next(events)
    events.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("dasam")]
    assert segmenter.backend.tiles < 200  # of 1,024: the queues are bounded


def test_tiles_that_disagree_leave_no_seam():
    probability = Segmenter(backend=BlueIsWater(Tiling((64,), 24), edge=1)).probability(
        np.full((300, 64, 3), 99, np.uint8)
    )
    assert np.abs(np.diff(probability, axis=0)).max() < 0.02  # unblended, the step would be 0.46


def test_a_shrunk_scene_keeps_its_shore_in_place():
    water = pond(400, 500)
    mask = Segmenter(backend=BlueIsWater(Tiling((64,), 8)), fast=True).segment(
        np.moveaxis(picture(water), 0, -1)
    )
    assert np.mean(mask != water) < 0.002


def test_empty_tiles_are_not_computed_and_hidden_values_do_not_leak():
    rgb, valid = noise(120, 30)[0], np.zeros((120, 30), bool)
    valid[:10] = True
    backend = BlueIsWater(Tiling((32,), 4))
    tiles = []
    backend.run = lambda stream: (
        tiles.append(tile) or np.zeros((32, 32), np.float32) for tile in stream
    )
    for hidden in (0, 255):
        Segmenter(backend=backend).segment(np.where(valid[..., None], rgb, np.uint8(hidden)), valid)
    assert len(tiles) == 2
    np.testing.assert_array_equal(*tiles)


@pytest.mark.parametrize(
    "array", [np.zeros((3, 9, 9), np.uint8), np.zeros((9, 9)), np.zeros((0, 9, 3), np.uint8)]
)
def test_a_wrong_array_is_refused(array):
    with pytest.raises(DasamError, match="Expected numbers"):
        Segmenter(backend=BlueIsWater()).segment(array)


def test_a_model_that_gives_nan_is_not_taken_for_dry_land():
    with pytest.raises(DasamError, match="not numbers"):
        Segmenter(backend=BlueIsWater(edge=np.nan)).segment(np.full((9, 9, 3), 50, np.uint8))


def coarse(water):
    return np.where(water, 6, -6).astype(np.float32)[None, None]


def test_prompts_lie_on_their_own_class_inside_the_box():
    water = np.zeros((40, 50), bool)
    water[10:30, 5:25] = True
    (points,), (labels,) = sample_prompts(coarse(water))
    assert labels.tolist() == [1, 1, 1, 0, 2, 3]
    assert [water[int(y * 40), int(x * 50)] for x, y in points[:4]] == [True, True, True, False]
    np.testing.assert_allclose(points[4:], [[0.1, 0.25], [0.5, 0.75]], atol=0.006)


def test_missing_prompts_become_not_a_point():
    assert sample_prompts(coarse(np.zeros((8, 8), bool)))[1].tolist() == [
        [ABSENT] * 3 + [0] + [ABSENT] * 2
    ]
    assert sample_prompts(coarse(np.ones((8, 8), bool)))[1].tolist() == [[1, 1, 1, ABSENT, 2, 3]]


def test_a_few_flipped_cells_do_not_move_the_prompts():
    water, rng = pond(72, 72), np.random.default_rng(0)
    before = sample_prompts(coarse(water))[0]
    moves = [
        np.abs(sample_prompts(coarse(water ^ (rng.random(water.shape) < 0.001)))[0] - before).max()
        for _ in range(50)
    ]
    assert np.percentile(moves, 90) < 0.02


def test_metrics_equal_a_hand_count():
    counts = Confusion.of(np.array([1, 1, 1, 0, 255, 0, 1]), np.array([1, 1, 0, 1, 1, 0, 255]))
    assert counts == Confusion(hit=2, false=1, missed=2, dry=1)
    assert (counts.iou, counts.f1, counts.recall, counts.precision) == (2 / 5, 4 / 7, 1 / 2, 2 / 3)


@pytest.mark.parametrize(
    ("shape", "tile", "tiles", "zoom"),
    [
        ((20, 64), 256, 1, 4),
        ((500, 512), 512, 1, 1),
        ((600, 600), 640, 1, 1),
        ((1024, 1024), 576, 4, 1),
        ((9000, 9000), 640, 225, 1),
    ],
)
def test_an_image_gets_the_smallest_tile_that_holds_it_or_else_the_cheapest(
    shape, tile, tiles, zoom
):
    grid = Tiling((256, 384, 512, 576, 640), 32).grid(shape)
    assert (grid.tile, len(grid), grid.zoom) == (tile, tiles, zoom)


@pytest.mark.parametrize(("side", "shrink"), [(300, 1), (600, 2), (5000, 4)])
def test_fine_pixels_are_not_averaged_to_less_than_a_tile(side, shrink):
    assert Tiling((256, 576), 48).grid((side, side), shrink=4).shrink == shrink

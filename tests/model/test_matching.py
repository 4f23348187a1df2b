import pytest
import torch

from dasam.model.matching import likeness


def test_a_missed_stream_is_like_the_lake_that_was_found_and_the_land_is_not():
    image, logits = torch.ones(1, 3, 128, 128), torch.full((1, 1, 128, 128), -9.0)
    image[..., :32], logits[..., :32], image[..., 64:66, :] = -1, 9, -1
    compared = likeness(image, logits[..., ::2, ::2])[0]
    in_tile, side = compared[6], compared[8:12]
    assert in_tile[32, 60] > 0.9 and in_tile[10, 60] < 1e-3
    assert (side[:, 32, 20] > 0.7).all() and (side[:, 10, 20] < -0.7).all()


@pytest.mark.parametrize("logit", [-60, 0, 60])
def test_a_tile_of_one_class_and_one_colour_gives_small_numbers(logit):
    assert (
        likeness(torch.full((1, 3, 64, 64), 2.6), torch.full((1, 1, 32, 32), float(logit)))
        .abs()
        .max()
        <= 1
    )

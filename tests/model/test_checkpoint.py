import numpy as np
import pytest
import torch

from dasam.model import checkpoint
from dasam.model.backend import TorchBackend
from dasam_rt import DasamError, Segmenter
from rasters import coast


def test_the_default_checkpoint_is_the_default_bundle(monkeypatch):
    monkeypatch.setenv("DASAM_PRECISION", "fp32")
    rgb = np.moveaxis(np.tile(coast(), (1, 2, 1)), 0, -1)
    expected = Segmenter(
        backend=TorchBackend(checkpoint.load_checkpoint("default"), batch=2)
    ).probability(rgb)
    np.testing.assert_allclose(Segmenter(backend="openvino").probability(rgb), expected, atol=1e-3)


def test_a_checkpoint_comes_back_whole_or_is_refused(paper_run, tmp_path, monkeypatch):
    model, path = checkpoint.load_checkpoint(paper_run), tmp_path / "copy.safetensors"
    checkpoint.save_checkpoint(model, path)
    torch.testing.assert_close(
        checkpoint.load_checkpoint(path).state_dict(), model.state_dict(), atol=0, rtol=0
    )
    with monkeypatch.context() as older, pytest.raises(DasamError, match="newer DASAM"):
        older.setattr(checkpoint, "FORMAT", 0)
        checkpoint.load_checkpoint(path)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(DasamError, match="damaged"):
        checkpoint.load_checkpoint(path)


def test_format_1_opens_and_gives_what_it_gave(tmp_path, monkeypatch):
    tensors, header = checkpoint.read_tensors(checkpoint.find_checkpoint("default"))
    older = {
        name: value
        for name, value in tensors.items()
        if not name.startswith("decoder.detail.match.")
    }
    checkpoint.write_tensors(path := tmp_path / "older.safetensors", older, header | {"format": 1})
    model, pixels = (
        checkpoint.load_checkpoint(path),
        torch.from_numpy(np.moveaxis(coast(), 0, -1)[None, -128:, -128:]),
    )
    torch.testing.assert_close(
        checkpoint.load_checkpoint(path).state_dict(), model.state_dict(), atol=0, rtol=0
    )
    torch.testing.assert_close(
        model.state_dict() | older, model.state_dict(), atol=0, rtol=0, check_dtype=False
    )
    logits = model(pixels).logits
    monkeypatch.setattr(model.decoder.detail.match, "forward", lambda image, features, logits: 0)
    assert torch.equal(model(pixels).logits, logits)
    checkpoint.write_tensors(path, older, header | {"format": 2})
    with pytest.raises(DasamError, match="all of the tensors"):
        checkpoint.load_checkpoint(path)

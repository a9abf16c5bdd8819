import numpy as np
import pytest
import torch

from posefeed import Predictor
from posefeed.geometry.heatmaps import decode_heatmaps
from posefeed.geometry.spaces import to_source
from posefeed.models.building import build_model
from posefeed.models.card import ModelCard
from posefeed.models.forward import encode_window
from tests.marked_videos import HEIGHT, WIDTH, write_marked

SIZE = (32, 48)
ARCHITECTURE = {"_target_": "posefeed.models.heatmap.HeatmapModel", "backbone": "test_resnet", "pretrained": False}
CARD = ModelCard(ARCHITECTURE | {"channels": 16, "recurrent_channels": 8}, list("abcdef"), SIZE)


@pytest.fixture
def model():
    """Its batch statistics are those of real frames, without which an untrained network ignores its input."""
    torch.manual_seed(0)
    model = build_model(CARD)
    with torch.no_grad():
        for _ in range(30):
            model.decode(encode_window(model, torch.randn(5, 2, 3, *SIZE)), None)
    return model.eval()


@torch.no_grad()
def test_the_recurrent_head_sees_two_frames_each_way_and_the_more_confident_head_wins(model):
    features = encode_window(model, torch.randn(7, 1, 3, *SIZE)).detach()
    prediction = model.decode(features, None)
    for changed in range(7):
        other = features.clone()
        other[changed] += 1
        moved = [
            (a - b).flatten(1).any(dim=1).tolist()
            for a, b in zip(prediction.heads, model.decode(other, None).heads, strict=True)
        ]
        assert moved == [[changed == t for t in (2, 3, 4)], [abs(changed - t) <= 2 for t in (2, 3, 4)]]
    confidences = torch.stack([decode_heatmaps(head, stride=4)[1] for head in prediction.heads])
    torch.testing.assert_close(prediction.confidence, confidences.amax(dim=0))
    assert set(confidences.argmax(dim=0).flatten().tolist()) == {0, 1}


@pytest.mark.parametrize("count", [1, 4, 16, 17, 37])
def test_a_video_is_encoded_once_and_each_frame_gets_its_own_five(model, tmp_path, count):
    video, encoded = write_marked(tmp_path / "a.mp4", count), []
    predictor = Predictor(model, CARD, device="cpu", batch_size=3)
    hook = model.backbone.register_forward_hook(lambda _, inputs, __: encoded.append(inputs[0].clone()))
    poses = predictor.predict_video(video)
    hook.remove()
    frames = torch.cat(encoded)
    assert len(frames) == count + 4
    assert torch.equal(frames[0], frames[2])
    assert torch.equal(frames[-1], frames[-3])
    with torch.no_grad():
        alone = [model.decode(encode_window(model, frames[n : n + 5, None]), None) for n in range(count)]
    expected = to_source(torch.cat([p.keypoints for p in alone]), torch.tensor([0.0, 0, HEIGHT, WIDTH]), SIZE)
    np.testing.assert_allclose(poses.keypoints, expected, atol=0.01)
